"""One attempt to get a reply from a model's Service, as far as the reply's first byte."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from workerpool.endpoint import adapters, sockets

CONNECT_SECONDS = 2
# A Service chooses a pod once for each connection. Using a connection only this long spreads requests over the
# routers, and takes them off a pod that has left the Service before its preStop delay is over.
REUSE_SECONDS = 2
ERROR_BYTES = 4096  # So much of an error is read to learn its cause.


@dataclass(frozen=True)
class Reply:
    response: aiohttp.ClientResponse
    first_chunk: bytes

    @property
    def streamed(self) -> bool:
        return self.response.content_type == "text/event-stream"

    @property
    def is_our_fault(self) -> bool:
        """Whether it is an error that the client did not cause. A 401 is about the endpoint's own key."""
        status = self.response.status
        return status >= 500 or status == 401


class Failure(Enum):
    UNAVAILABLE = auto()  # No engine took the request, so it can be sent any number of times.
    BROKEN = auto()  # An engine may have begun it, and the request itself may be what broke the engine.


class Routers:
    def __init__(self) -> None:
        options: dict[str, Any] = {"limit": 0, "socket_factory": sockets.to_router}
        self._pooled = _session(_BrieflyReused(keepalive_timeout=REUSE_SECONDS, **options))
        self._fresh = _session(aiohttp.TCPConnector(force_close=True, **options))

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def send(
        self, url: str, headers: Mapping[str, str], body: bytes | bytearray, fresh: bool, adapter: str | None = None
    ) -> Reply | Failure:
        """With `fresh` it opens a new connection, so that the Service chooses a pod again."""
        session = self._fresh if fresh else self._pooled
        try:
            response = await session.post(url, headers=headers, data=body, allow_redirects=False)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return Failure.UNAVAILABLE
        except aiohttp.ClientError:
            return Failure.BROKEN
        try:
            reply = Reply(response, await _beginning(response, whole_error=bool(adapter)))
        except aiohttp.ClientError:
            response.close()
            return Failure.BROKEN
        except asyncio.CancelledError:
            response.close()
            raise
        if failure := _failure(reply, adapter):
            response.close()
        return failure or reply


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


async def _beginning(response: aiohttp.ClientResponse, whole_error: bool) -> bytes:
    data = await response.content.readany()
    while whole_error and response.status >= 400 and len(data) < ERROR_BYTES and not response.content.at_eof():
        data += await response.content.readany()
    return data


def _failure(reply: Reply, adapter: str | None) -> Failure | None:
    status = reply.response.status
    # An engine that lacks the adapter has just restarted, or has a newer version than the table that we went by.
    if status == 503 or (adapter and adapters.is_unknown(adapter, status, reply.first_chunk)):
        return Failure.UNAVAILABLE
    # The routers answer 500 when they cannot reach an engine: sglang-router with this header, the others in plain text.
    # An engine's own 500 is its answer. The router has tried it again already, and more would open its circuit breaker.
    from_router = "X-SMG-Error-Code" in reply.response.headers or not reply.first_chunk.startswith(b"{")
    return Failure.BROKEN if status in (502, 504) or (status == 500 and from_router) else None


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
