"""The connection on which a caller's requests are passed on. What comes back goes to the caller unread."""

import asyncio
import socket
from collections.abc import Callable
from typing import cast

CONNECT_SECONDS = 10
PROBE_SECONDS = 10
SWITCHED = b"HTTP/1.1 101"


class Upstream(asyncio.Protocol):
    def __init__(self, caller: asyncio.Transport, address: tuple[str, int], ended: Callable[[], None]) -> None:
        self.address = address
        self._caller = caller
        self._ended: Callable[[], None] | None = ended
        self._room: asyncio.Future[None] | None = None
        self._status_line: asyncio.Future[bytes] | None = None

    async def connect(self) -> None:
        """Raises OSError if nothing listens."""
        async with asyncio.timeout(CONNECT_SECONDS):
            await asyncio.get_running_loop().create_connection(lambda: self, *self.address)

    async def send(self, data: bytes) -> None:
        self.transport.write(data)
        if self._room:
            await self._room

    async def switches_protocol(self, request: bytes) -> bool:
        """Sends a request for an upgrade, and tells whether it was granted."""
        self._status_line = asyncio.get_running_loop().create_future()
        answer = self._status_line
        self.transport.write(request)
        return (await answer).startswith(SWITCHED)

    def abandon(self) -> None:
        """A program cancels a request when its connection closes."""
        self._ended = None
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        notice_dead_peer(self.transport)

    def data_received(self, data: bytes) -> None:
        self._caller.write(data)
        if self._status_line:
            if not self._status_line.done():
                self._status_line.set_result(data)
            self._status_line = None

    def eof_received(self) -> None:
        """The answer is whole, even if the other side has not taken all of the request."""
        self._end()

    def connection_lost(self, error: Exception | None) -> None:
        self._end()

    def pause_writing(self) -> None:
        self._room = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        if self._room and not self._room.done():
            self._room.set_result(None)
        self._room = None

    def _end(self) -> None:
        if self._ended:
            self._ended()


def notice_dead_peer(transport: asyncio.Transport) -> None:
    """Has the kernel end a silent connection whose other side has gone, as with its node."""
    sock = transport.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
