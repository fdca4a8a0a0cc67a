"""Sends a request to one engine or Service, and waits for the reply's first byte."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import Wording
from workerpool.endpoint import adapters, failures
from workerpool.endpoint.config import Config
from workerpool.endpoint.failures import AttemptFailure, DeadEngines
from workerpool.endpoint.upstream import Broken, NotConnected, Pieces, Response, Upstreams

ERROR_BYTES = 4096  # So much of an error is read to learn its cause.


@dataclass(frozen=True)
class Outgoing:
    url: str
    path: str
    headers: Mapping[str, str]
    body: Pieces = ()
    method: str = "POST"
    to_engine: bool = False  # and not to a Service, behind which may be a router
    adapter: str | None = None  # the name by which the engines know the one that it asks for
    router_timeout_seconds: int | None = None


@dataclass(frozen=True)
class Reply:
    response: Response
    first_chunk: bytes
    path: str = ""

    @property
    def streamed(self) -> bool:
        return self.response.content_type == "text/event-stream"

    @property
    def can_report_failure(self) -> bool:
        """A whole reply of Messages cannot. It has the model's tool calls as plain JSON, which may read like one."""
        return self.streamed or self.path != "/v1/messages"


class Sender:
    def __init__(self, config: Config, upstreams: Upstreams) -> None:
        self._config = config
        self._upstreams = upstreams
        self._dead_engines = DeadEngines()

    async def send(self, outgoing: Outgoing, fresh: bool = False) -> Reply | AttemptFailure:
        sent_at = time.monotonic()
        reply = await self._begin(outgoing, fresh)
        failure = _failure(reply, outgoing, self._config.wording) if isinstance(reply, Reply) else reply
        if failure is None:
            return reply

        error = b""
        if isinstance(reply, Reply):
            error = reply.first_chunk
            reply.response.close()
        if failure is not AttemptFailure.BROKEN or outgoing.to_engine:
            return failure

        # A router reports its own time limit in the same words as a dead engine.
        limit = outgoing.router_timeout_seconds
        if limit and time.monotonic() - sent_at >= limit:
            return AttemptFailure.TIMED_OUT
        return self._dead_engines.record(error, sent_at)

    async def accepts_connections(self, url: str) -> bool:
        """A Service refuses connections until one of its pods is ready, and a router is ready when it has an engine."""
        try:
            connection = await self._upstreams.connect(url)
        except NotConnected:
            return False
        connection.abort()
        return True

    async def _begin(self, outgoing: Outgoing, fresh: bool) -> Reply | AttemptFailure:
        try:
            response = await self._upstreams.request(
                outgoing.method, outgoing.url, outgoing.path, outgoing.headers, outgoing.body, fresh
            )
        except NotConnected:
            return AttemptFailure.UNAVAILABLE

        try:
            return Reply(response, await _beginning(response, outgoing.adapter), outgoing.path)
        except asyncio.CancelledError:
            response.close()
            raise
        except Broken:
            # llama.cpp closes its connection after a stream without saying so, which a busy client notices too late.
            if outgoing.to_engine and response.on_used_connection and not response.status:
                return await self._begin(outgoing, fresh=True)
            return AttemptFailure.BROKEN


async def _beginning(response: Response, adapter: str | None) -> bytes:
    data = await response.beginning()
    if response.status >= 500 or response.status == 401 or (adapter and response.status >= 400):
        return await response.beginning(ERROR_BYTES)
    return data


def _failure(reply: Reply, outgoing: Outgoing, wording: Wording) -> AttemptFailure | None:
    response = reply.response
    # An engine that lacks the adapter has just restarted, or has a newer version than the table that we went by.
    if outgoing.adapter and adapters.is_unknown(outgoing.adapter, response.status, reply.first_chunk, wording):
        return AttemptFailure.LACKS_ADAPTER
    if outgoing.to_engine:
        return failures.of_engines_reply(response.status, response.headers, reply.first_chunk, wording)
    return failures.of_reply(response.status, response.headers, reply.first_chunk, wording)
