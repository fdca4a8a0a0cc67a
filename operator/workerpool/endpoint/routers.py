"""One attempt to get a reply from a model's Service, as far as the reply's first byte."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from workerpool.api.endpoint_table import Wording
from workerpool.endpoint import adapters, failures, sockets
from workerpool.endpoint.body import Pieces
from workerpool.endpoint.config import Config
from workerpool.endpoint.failures import AttemptFailure, DeadEngines

CONNECT_SECONDS = 2
# A Service chooses a pod once for each connection. Using a connection only this long spreads requests over the
# routers, and takes them off a pod that has left the Service before its preStop delay is over.
REUSE_SECONDS = 2
ERROR_BYTES = 4096  # So much of an error is read to learn its cause.
WRITE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Reply:
    response: aiohttp.ClientResponse
    first_chunk: bytes

    @property
    def streamed(self) -> bool:
        return self.response.content_type == "text/event-stream"

    @property
    def can_report_failure(self) -> bool:
        """A whole reply of Messages cannot. It has the model's tool calls as plain JSON, which may read like one."""
        return self.streamed or self.response.url.path != "/v1/messages"


class Routers:
    def __init__(self, config: Config) -> None:
        self._config = config
        options: dict[str, Any] = {"limit": 0, "socket_factory": sockets.to_router}
        self._pooled = _session(_BrieflyReused(keepalive_timeout=REUSE_SECONDS, **options))
        self._fresh = _session(aiohttp.TCPConnector(force_close=True, **options))
        self._dead_engines = DeadEngines()

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def send(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Pieces,
        fresh: bool,
        adapter: str | None = None,
        timeout_seconds: int | None = None,
    ) -> Reply | AttemptFailure:
        """With `fresh` it opens a new connection, so that the Service chooses a pod again.

        A router reports its own time limit, `timeout_seconds`, in the same words as a dead engine.
        """
        sent_at = time.monotonic()
        reply = await _post(self._fresh if fresh else self._pooled, url, headers, body, adapter)
        failure = _failure(reply, adapter, self._config.wording) if isinstance(reply, Reply) else reply
        if failure is None:
            return reply
        error = b""
        if isinstance(reply, Reply):
            error = reply.first_chunk
            reply.response.close()
        if failure is not AttemptFailure.BROKEN:
            return failure
        if timeout_seconds and time.monotonic() - sent_at >= timeout_seconds:
            return AttemptFailure.TIMED_OUT
        return self._dead_engines.record(error, sent_at)


async def accepts_connections(url: str) -> bool:
    """A Service refuses connections until one of its pods is ready, and a router is ready when it has an engine."""
    address = URL(url)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(address.host, address.port)
    except OSError:
        return False
    writer.close()
    return True


async def _post(
    session: aiohttp.ClientSession, url: str, headers: Mapping[str, str], body: bytes | Pieces, adapter: str | None
) -> Reply | AttemptFailure:
    pieces = [body] if isinstance(body, bytes) else body
    size = sum(map(len, pieces))
    data = b"".join(pieces) if size <= WRITE_BYTES else _slices(pieces)
    headers = {**headers, "Content-Length": str(size)}
    try:
        response = await session.post(url, headers=headers, data=data, allow_redirects=False)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        return AttemptFailure.UNAVAILABLE
    except aiohttp.ClientError:
        return AttemptFailure.BROKEN
    try:
        return Reply(response, await _beginning(response, adapter))
    except aiohttp.ClientError:
        response.close()
        return AttemptFailure.BROKEN
    except asyncio.CancelledError:
        response.close()
        raise


async def _slices(pieces: Pieces) -> AsyncIterator[bytes]:
    """aiohttp copies whatever it is given to write, so it gets a large body a little at a time."""
    for piece in pieces:
        for start in range(0, len(piece), WRITE_BYTES):
            yield bytes(piece[start : start + WRITE_BYTES])


async def _beginning(response: aiohttp.ClientResponse, adapter: str | None) -> bytes:
    data = await response.content.readany()
    needs_cause = response.status >= (400 if adapter else 500)
    while needs_cause and len(data) < ERROR_BYTES and not response.content.at_eof():
        data += await response.content.readany()
    return data


def _failure(reply: Reply, adapter: str | None, wording: Wording) -> AttemptFailure | None:
    status = reply.response.status
    # An engine that lacks the adapter has just restarted, or has a newer version than the table that we went by.
    if adapter and adapters.is_unknown(adapter, status, reply.first_chunk, wording):
        return AttemptFailure.UNAVAILABLE
    return failures.of_reply(status, reply.response.headers, reply.first_chunk, wording)


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
        auto_decompress=False,
        read_bufsize=sockets.BUFFER_BYTES // 2,
    )


class _BrieflyReused(aiohttp.TCPConnector):
    """aiohttp limits only how long a connection is idle, so a busy one would stay with its pod for ever."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._opened_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        while True:
            connection = await super().connect(*args, **kwargs)
            now = time.monotonic()
            if now - self._opened_at.setdefault(connection.protocol, now) < REUSE_SECONDS:
                return connection
            connection.close()
