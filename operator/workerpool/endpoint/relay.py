"""Passes a reply to the client chunk by chunk, reading the next only when the client has room for it."""

import aiohttp
from aiohttp import web

from workerpool.endpoint import usage
from workerpool.endpoint.attempts import Answer
from workerpool.endpoint.metrics import Meter

PASSED_HEADERS = ("Content-Type", "Content-Length", "Retry-After")
# nginx, and the Ingress controllers built on it, would otherwise collect a stream's events into larger pieces.
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def relay(request: web.BaseRequest, answer: Answer, meter: Meter) -> web.StreamResponse:
    reply, renamer, sample = answer.reply, answer.renamer, answer.sample
    source, chunk, reading = reply.response, reply.first_chunk, usage.Reading(reply.can_report_failure)
    # Leaving this block before the reply's end closes the connection, which makes the engine drop the request.
    async with source:
        response = web.StreamResponse(status=source.status, headers=_headers(answer))
        meter.began(source.status, reply.streamed)
        if sample:
            sample.began(reply.streamed)
        try:
            await response.prepare(request)
            while chunk:
                reading.add(chunk)
                if sample:
                    sample.saw(chunk)
                await response.write(renamer.rename(chunk) if renamer else chunk)
                chunk = await source.content.readany()
            reading.end()
            if renamer:
                await response.write(renamer.rest)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport and not request.transport.is_closing():
                meter.error = "reply_cut"
                if sample:
                    sample.failed()
                request.transport.close()  # Without its last chunk, the client knows that the reply is not whole.
            else:
                meter.client_left()
            return response
        finally:
            meter.used(reading.tokens())
            if sample:
                sample.ended(reading)
            if reading.failed and not meter.error:  # Many clients leave as soon as they have read the error.
                meter.error = "engine_error"
    return response


def _headers(answer: Answer) -> dict[str, str]:
    given = answer.reply.response.headers
    headers = {name: given[name] for name in PASSED_HEADERS if name in given}
    if answer.renamer:
        headers.pop("Content-Length", None)
    return headers | (STREAM_HEADERS if answer.reply.streamed else {})
