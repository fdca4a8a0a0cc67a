"""Reads the requests on a connection, and writes each again in one spelling.

The program never sees a caller's own framing, so it cannot find a request's end anywhere but where the guard did.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, replace

import httptools

MAX_HEAD_BYTES = 64 * 1024
READ_BYTES = 64 * 1024

Header = tuple[bytes, bytes]


class BadRequest(Exception):
    """The bytes are not a request that every server would read in the same way."""


@dataclass(frozen=True, slots=True)
class Head:
    method: bytes
    target: bytes
    version: bytes
    headers: tuple[Header, ...]  # with names in lower case

    def get(self, name: bytes) -> bytes:
        """The values of a header, joined as HTTP joins them."""
        return b",".join([value for each, value in self.headers if each == name])

    def without(self, names: Collection[bytes]) -> "Head":
        return replace(self, headers=tuple(header for header in self.headers if header[0] not in names))

    def with_header(self, name: bytes, value: bytes) -> "Head":
        others = [header for header in self.headers if header[0] != name]
        return replace(self, headers=(*others, (name, value)))

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0]

    @property
    def chunked(self) -> bool:
        return bool(self.get(b"transfer-encoding"))

    @property
    def has_body(self) -> bool:
        return self.chunked or self.get(b"content-length") not in (b"", b"0")

    @property
    def opens_websocket(self) -> bool:
        return self.method == b"GET" and self.get(b"upgrade").lower() == b"websocket" and not self.has_body

    def encode(self) -> bytes:
        lines = [b"%b %b HTTP/%b" % (self.method, self.target, self.version)]
        lines += [b"%b: %b" % header for header in self.headers]
        return b"\r\n".join(lines) + b"\r\n\r\n"


class Requests:
    """After each `next_head`, either `body` is read to its end or the connection is given up."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._parser = httptools.HttpRequestParser(self)
        self._parsed: deque[Head | bytes | BadRequest | None] = deque()  # None is the end of a request.
        self._target = b""
        self._headers: list[Header] = []
        self._bytes_without_progress = 0
        self._after_upgrade = b""

    async def next_head(self) -> Head:
        """Raises EOFError when the caller has no more to send."""
        head = await self._next()
        assert isinstance(head, Head)
        return head

    async def body(self, head: Head) -> AsyncIterator[bytes]:
        """The bytes to send after the head. Trailers and chunk extensions are dropped."""
        chunked = head.chunked
        while (piece := await self._next()) is not None:
            assert isinstance(piece, bytes)
            yield b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece
        if chunked:
            yield b"0\r\n\r\n"

    async def rest(self) -> AsyncIterator[bytes]:
        """All that follows the request for a WebSocket, unparsed."""
        yield self._after_upgrade
        while data := await self._reader.read(READ_BYTES):
            yield data

    async def _next(self) -> Head | bytes | None:
        while not self._parsed:
            data = await self._reader.read(READ_BYTES)
            if not data:
                raise EOFError
            self._feed(data)
        found = self._parsed.popleft()
        if isinstance(found, BadRequest):
            raise found
        return found

    def _feed(self, data: bytes) -> None:
        self._bytes_without_progress += len(data)
        while data:
            data = self._parse(data)
        if self._bytes_without_progress > MAX_HEAD_BYTES:
            self._parsed.append(BadRequest(f"its head has more than {MAX_HEAD_BYTES} bytes"))

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed anew."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._after_offer_to_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._parsed.append(BadRequest(str(error.__context__ or error)))
        return b""

    def _after_offer_to_upgrade(self, rest: bytes) -> bytes:
        """The parser stops after such a head, and skips its body. Java offers HTTP/2 so with every plain request."""
        head = self._parsed[-2]
        assert isinstance(head, Head)
        if head.opens_websocket:
            self._after_upgrade = rest
            return b""
        self._parsed.pop()
        self._parsed.pop()
        self._parser = httptools.HttpRequestParser(self)
        return head.without((b"upgrade", b"http2-settings", b"connection")).encode() + rest

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers = []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.strip(b" \t")))

    def on_headers_complete(self) -> None:
        version = self._parser.get_http_version().encode()
        head = Head(self._parser.get_method(), self._target, version, tuple(self._headers))
        if not self._parser.should_upgrade():
            head = head.without((b"upgrade",))
        self._parsed.append(_in_one_spelling(head))
        self._bytes_without_progress = 0

    def on_body(self, piece: bytes) -> None:
        if piece:
            self._parsed.append(piece)
            self._bytes_without_progress = 0

    def on_message_complete(self) -> None:
        self._parsed.append(None)


def _in_one_spelling(head: Head) -> Head:
    if head.version not in (b"1.0", b"1.1") or head.method == b"CONNECT":
        raise BadRequest("only plain requests of HTTP/1.0 and HTTP/1.1 are served")
    names = {name for name, _ in head.headers}
    if b"transfer-encoding" in names:
        if head.get(b"transfer-encoding").lower() != b"chunked" or head.version != b"1.1":
            raise BadRequest("Transfer-Encoding can only be chunked, with HTTP/1.1")
        return head.without((b"content-length",)).with_header(b"transfer-encoding", b"chunked")
    if b"content-length" in names:
        return head.with_header(b"content-length", b"%d" % int(head.get(b"content-length")))
    return head
