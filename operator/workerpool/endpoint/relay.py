"""Passes a reply to the client chunk by chunk, reading the next only when the client has room for it."""

import asyncio
import re
from collections.abc import Sequence
from typing import Protocol, cast

from aiohttp import web

from workerpool.endpoint.attempts import Answer
from workerpool.endpoint.connections import Connection
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.usage import Reading, UsageRemover

PASSED_HEADERS = ("Content-Type", "Content-Length", "Retry-After")
# nginx, and the Ingress controllers built on it, would otherwise collect a stream's events into larger pieces.
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
# The events that hold a token and nothing else that we read: of chat and completions, and of Messages and Responses.
UNFINISHED_CHOICE = re.compile(rb'"finish_reason": ?null')
NAMED_DELTA = re.compile(rb"event: ?(?:content_block_delta|response\.\w+\.delta)\n")


class Filter(Protocol):
    rest: bytes

    def filter(self, chunk: bytes) -> bytes: ...


async def relay(
    request: web.BaseRequest, answer: Answer, meter: Meter, removes_usage: bool = False
) -> web.StreamResponse:
    reply, sample = answer.reply, answer.sample
    source = reply.response
    filters: list[Filter] = []
    if removes_usage and reply.streamed:
        filters.append(UsageRemover())
    if answer.renamer:
        filters.append(answer.renamer)

    response = web.StreamResponse(status=source.status, headers=_headers(answer, keeps_length=not filters))
    reading = Reading(reply.can_report_failure)
    meter.began(source.status, reading)
    if reply.streamed and source.status < 400:
        meter.began_stream()
    if sample:
        sample.began(reply.streamed)
    try:
        await response.prepare(request)
        await request.writer.drain()  # The client may not have read all of its last reply.
        if not request.transport:
            raise ConnectionResetError
        passage = Passage(request.transport, "Transfer-Encoding" in response.headers, answer, filters, reading)
        with cast(Connection, request.protocol).pacing(source):
            await source.pass_to(passage.pass_on)
        passage.end()
    except (OSError, RuntimeError):  # uvloop raises the second for a write to a client that has just left.
        if request.transport and not request.transport.is_closing():
            meter.error = "reply_cut"
            if sample:
                sample.failed()
            request.transport.close()  # Without its last chunk, the client knows that the reply is not whole.
        else:
            meter.client_left()
    finally:
        source.close()
        if sample:
            sample.ended(reading)
        if reading.failed and not meter.error:  # Many clients leave as soon as they have read the error.
            meter.error = "engine_error"
    return response


class Passage:
    """Writes to the client's socket itself. Nearly all chunks are one token, and those take the short way."""

    __slots__ = ("_between_events", "_chunked", "_filters", "_is_plain", "_is_token", "_reading", "_sample", "_write")

    def __init__(
        self, transport: asyncio.Transport, chunked: bool, answer: Answer, filters: Sequence[Filter], reading: Reading
    ) -> None:
        self._write = transport.write
        self._chunked = chunked
        self._filters = filters
        self._reading = reading
        self._sample = answer.sample
        self._is_token = UNFINISHED_CHOICE.search
        if answer.reply.first_chunk.startswith(b"event:"):
            self._is_token = NAMED_DELTA.match
        self._is_plain = chunked and answer.reply.streamed and not answer.sample and not answer.renamer
        self._between_events = False

    def pass_on(self, chunk: bytes) -> None:
        size = len(chunk)
        if self._between_events and chunk.find(b"\n\n") == size - 2 and self._is_token(chunk):
            self._reading.events += 1
            self._write(b"%x\r\n%b\r\n" % (size, chunk))
            return

        self._reading.add(chunk)
        if self._sample:
            self._sample.saw(chunk)
        self._between_events = self._is_plain and chunk.endswith(b"\n\n")
        for each in self._filters:
            chunk = each.filter(chunk)
        self._send(chunk)

    def end(self) -> None:
        self._reading.end()
        rest = b""
        for each in self._filters:
            rest = each.filter(rest) + each.rest
        self._send(rest)

    def _send(self, data: bytes) -> None:
        if data:  # An empty chunk would end the reply.
            self._write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)


def _headers(answer: Answer, keeps_length: bool) -> dict[str, str]:
    given = answer.reply.response.headers
    headers = {name: given[name] for name in PASSED_HEADERS if name in given}
    if not keeps_length:
        headers.pop("Content-Length", None)
    return headers | (STREAM_HEADERS if answer.reply.streamed else {})
