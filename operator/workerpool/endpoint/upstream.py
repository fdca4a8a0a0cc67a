"""The HTTP client for engines and routers. A reply's bytes go from the socket to their reader with no task between."""

import asyncio
import logging
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import httptools
from multidict import CIMultiDict
from yarl import URL

from workerpool.endpoint import sockets
from workerpool.endpoint.limits import Limits

# A Service chooses a pod once for each connection. Using a connection only this long spreads requests over the
# routers, and takes them off a pod that has left the Service before its preStop delay is over. It is also less than
# the 5 s after which engines close an idle connection.
REUSE_SECONDS = 2
ADDRESS_SECONDS = 10
LONGEST_ANSWER_BYTES = 8 * 2**20

Pieces = Sequence[bytes | memoryview]
"""A body to be sent. Its large pieces are views of the client's, so it takes no memory that the limits do not count."""

log = logging.getLogger(__name__)


class NotConnected(OSError):
    """Nothing was sent."""


class Broken(OSError):
    """The connection ended before the reply did."""


class Response:
    """httptools calls the methods whose names begin with `on`."""

    def __init__(self, connection: "Connection") -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.is_whole = False
        self.on_used_connection = connection.was_used
        self._connection: Connection | None = connection  # None once the reply is over
        self._kept = bytearray()
        self._reader: Callable[[bytes], None] = self._keep
        self._changed = asyncio.Event()
        self._when_over: list[Callable[[], None]] = []

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    async def beginning(self, size: int = 1) -> bytes:
        """Waits for at least so much of the body, or all of it. `pass_to` still gives these bytes."""
        while self._connection and len(self._kept) < size:
            await self._change()
        if len(self._kept) < size and not self.is_whole:
            raise Broken
        return bytes(self._kept)

    async def pass_to(self, reader: Callable[[bytes], None]) -> None:
        """Calls it with each piece of the body as it arrives."""
        self.resume()
        self._reader = reader
        if self._kept:
            reader(bytes(self._kept))
            self._kept.clear()
        while self._connection:
            await self._change()
        if not self.is_whole:
            raise Broken

    async def read(self, most_bytes: int) -> bytes:
        body = bytearray()

        def add(chunk: bytes) -> None:
            body.extend(chunk)
            if len(body) > most_bytes:
                self.close()

        await self.pass_to(add)
        return bytes(body)

    def pause(self) -> None:
        if self._connection:
            self._connection.pause()

    def resume(self) -> None:
        if self._connection:
            self._connection.resume()

    def when_over(self, callback: Callable[[], None]) -> None:
        """Has it called once the other side no longer works on the request, whatever the reason."""
        if self._connection:
            self._when_over.append(callback)
        else:
            callback()

    def close(self) -> None:
        """Before the reply's end this closes the connection, which makes the engine drop the request."""
        if self._connection:
            self._connection.abort()
            self._end()

    def connection_ended(self, cleanly: bool) -> None:
        has_no_framing = "Content-Length" not in self.headers and "Transfer-Encoding" not in self.headers
        self.is_whole = cleanly and bool(self.status) and has_no_framing
        self._end()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.add(name.decode("latin-1"), value.decode("latin-1"))

    def on_headers_complete(self) -> None:
        if self._connection:
            self.status = self._connection.status()

    def on_body(self, chunk: bytes) -> None:
        self._reader(chunk)

    def on_message_complete(self) -> None:
        if self._connection:
            self.is_whole = True
            self._connection.release()
            self._end()

    def _keep(self, chunk: bytes) -> None:
        self._kept += chunk
        self._changed.set()
        if len(self._kept) > sockets.BUFFER_BYTES:
            self.pause()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _end(self) -> None:
        self._connection = None
        self._reader = _ignore
        self._changed.set()
        while self._when_over:
            self._when_over.pop()()


def _ignore(_: bytes) -> None:
    pass


class Connection(asyncio.Protocol):
    def __init__(self, idle: list["Connection"]) -> None:
        self.was_used = False
        self._idle = idle
        self._opened = time.monotonic()
        self._response: Response | None = None
        self._parser: httptools.HttpResponseParser | None = None
        self._paused = False

    @property
    def is_reusable(self) -> bool:
        return time.monotonic() - self._opened < REUSE_SECONDS and not self._transport.is_closing()

    def send(self, pieces: Pieces) -> Response:
        response = Response(self)
        if self._transport.is_closing():
            response.connection_ended(cleanly=False)
            return response
        self._response = response
        self._parser = httptools.HttpResponseParser(response)
        self._transport.writelines(pieces)
        return response

    def status(self) -> int:
        assert self._parser
        return self._parser.get_status_code()

    def pause(self) -> None:
        if not self._paused and not self._transport.is_closing():
            self._paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self._paused and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()

    def release(self) -> None:
        """The reply is whole. A server may answer before it has read all of the request."""
        assert self._parser
        if not self._parser.should_keep_alive() or not self.is_reusable or self._transport.get_write_buffer_size():
            self.abort()
            return
        self._response = self._parser = None
        self.resume()
        self._idle.append(self)
        if not self.was_used:
            asyncio.get_running_loop().call_later(REUSE_SECONDS, self._close_if_idle)
        self.was_used = True

    def abort(self) -> None:
        self._response = self._parser = None
        self._transport.abort()

    def _close_if_idle(self) -> None:
        if not self._response:
            self.abort()

    # The event loop calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        sockets.set_upstream_options(transport.get_extra_info("socket"))

    def data_received(self, data: bytes) -> None:
        parser = self._parser
        if not parser:
            self.abort()
            return
        try:
            parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            # uvloop raises RuntimeError for a write to a client that has just left.
            if error.__context__ and not isinstance(error.__context__, RuntimeError):
                log.exception("a reply could not be passed on")
            if self._response:
                self._response.close()

    def connection_lost(self, error: Exception | None) -> None:
        response, self._response, self._parser = self._response, None, None
        if self in self._idle:
            self._idle.remove(self)
        if response:
            response.connection_ended(cleanly=error is None)


class Upstreams:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._idle: defaultdict[str, list[Connection]] = defaultdict(list)  # by URL
        self._addresses: dict[str, tuple[float, asyncio.Task[str | None]]] = {}  # by host, with when it was asked for

    async def request(
        self, method: str, url: str, target: str, headers: Mapping[str, str], body: Pieces = (), fresh: bool = False
    ) -> Response:
        """Returns as soon as it is sent. With `fresh` it opens a new connection, so that a Service chooses again."""
        connection = None if fresh else self._reusable(url)
        if not connection:
            connection = await self.connect(url)

        lines = [f"{method} {target} HTTP/1.1", f"Host: {url.removeprefix('http://')}", "Accept-Encoding: identity"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        if method == "POST":
            lines.append(f"Content-Length: {sum(map(len, body))}")
        head = "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
        return connection.send([head, *body])

    async def get(
        self, url: str, target: str, headers: Mapping[str, str], reads_body: bool = True
    ) -> tuple[int, bytes]:
        """The status and the body. It raises OSError if they do not come in time."""
        async with asyncio.timeout(self._limits.answer_seconds):
            response = await self.request("GET", url, target, headers, fresh=True)
            try:
                body = await (response.read(LONGEST_ANSWER_BYTES) if reads_body else response.beginning())
            finally:
                response.close()
        return response.status, body

    async def connect(self, url: str) -> Connection:
        parts = URL(url)
        assert parts.host and parts.port
        loop = asyncio.get_running_loop()
        try:
            address = await self._address_of(parts.host)
            async with asyncio.timeout(self._limits.connect_seconds):
                _, connection = await loop.create_connection(lambda: Connection(self._idle[url]), address, parts.port)
        except OSError as error:
            raise NotConnected from error
        return connection

    def _reusable(self, url: str) -> Connection | None:
        idle = self._idle[url]
        while idle:
            connection = idle.pop()
            if connection.is_reusable:
                return connection
            connection.abort()
        return None

    async def _address_of(self, host: str) -> str:
        """A burst of connections shares one question to the DNS."""
        if ":" in host or host.replace(".", "").isdigit():
            return host
        now = time.monotonic()
        if host not in self._addresses or now - self._addresses[host][0] > ADDRESS_SECONDS:
            self._addresses[host] = now, asyncio.create_task(_resolve(host))
        address = await asyncio.shield(self._addresses[host][1])
        if not address:
            self._addresses.pop(host, None)
            raise OSError(f"{host} has no address")
        return address


async def addresses_of(host: str) -> list[str]:
    """Raises OSError if the DNS has none."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


async def _resolve(host: str) -> str | None:
    try:
        return (await addresses_of(host))[0]
    except OSError:
        return None
