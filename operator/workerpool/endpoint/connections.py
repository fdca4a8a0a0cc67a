"""Limits what a connection can cost before a request on it has shown a key. aiohttp limits only one header's size."""

import asyncio
import contextlib
import json
from collections import OrderedDict
from collections.abc import Iterator
from http import HTTPStatus

from aiohttp import StreamReader, web
from aiohttp.streams import EMPTY_PAYLOAD

from workerpool.endpoint import request_log, sockets
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.upstream import Response

# Longer than load balancers keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_SECONDS = 620
# Requests that were sent without waiting for a reply. aiohttp would keep the heads of 32.
MAX_PIPELINED = 4


class Connections:
    """The open connections of one port, in the order in which they were last seen to be in use."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: OrderedDict[Connection, None] = OrderedDict()

    def add(self, connection: "Connection") -> None:
        """Past the limit the longest idle one is closed, so that idle connections keep no client out."""
        self._open[connection] = None
        while len(self._open) > self._limit:
            oldest, _ = self._open.popitem(last=False)
            if oldest.has_request:
                self._open[oldest] = None
            else:
                oldest.force_close()

    def used(self, connection: "Connection") -> None:
        if connection in self._open:
            self._open.move_to_end(connection)

    def remove(self, connection: "Connection") -> None:
        self._open.pop(connection, None)


class Connection(web.RequestHandler):
    """A head is a request's first line and its headers."""

    def __init__(self, server: web.Server, connections: Connections, limits: Limits) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            read_bufsize=sockets.BUFFER_BYTES,
        )
        self._connections = connections
        self._limits = limits
        self._newest_body: StreamReader = EMPTY_PAYLOAD
        self._head_bytes = 0
        self._head_timer: asyncio.TimerHandle | None = None
        self._source: Response | None = None

    @property
    def has_request(self) -> bool:
        return self._request_in_progress or bool(self._messages)

    @contextlib.contextmanager
    def pacing(self, source: Response) -> Iterator[None]:
        """Has this reply read only while the client takes what is written."""
        self._source = source
        try:
            yield
        finally:
            self._source = None

    def pause_writing(self) -> None:
        super().pause_writing()
        if self._source:
            self._source.pause()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._source:
            self._source.resume()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._await_head()
        self._connections.add(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._end_head()
        self._connections.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not data:  # aiohttp calls this itself, to go on parsing after a pause.
            self._parse(data)
        while data and self._newest_body.is_eof():
            room = self._limits.max_head_bytes - self._head_bytes
            if not room:
                message = f"The request's headers are over {self._limits.max_head_bytes} bytes."
                self._refuse(Refusal(431, "headers_too_large", message))
                return
            self._await_head()
            self._head_bytes += min(room, len(data))
            self._parse(data[:room])
            data = data[room:]
        if data:
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        queued = len(self._messages)
        super().data_received(data)
        if len(self._messages) == queued:
            return
        _, self._newest_body = self._messages[-1]
        self._end_head()
        self._connections.used(self)
        if len(self._messages) > MAX_PIPELINED:
            self.close()

    def _await_head(self) -> None:
        if self._head_timer is None:
            self._head_timer = self._loop.call_later(self._limits.stall_seconds, self._time_out)

    def _end_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer = None
        self._head_bytes = 0

    def _time_out(self) -> None:
        if not self._head_bytes:  # A load balancer opens connections ahead of need, and expects no reply on them.
            self.force_close()
            return
        message = f"The request's headers did not arrive within {self._limits.stall_seconds} seconds."
        self._refuse(Refusal(408, "request_timeout", message))

    def _refuse(self, refusal: Refusal) -> None:
        if self.has_request:  # That one is answered first.
            self.close()
            return
        if self.transport:
            self.transport.write(_as_last_reply(refusal))
        self.force_close()


def _as_last_reply(refusal: Refusal) -> bytes:
    """aiohttp can send a reply only to a request that it has parsed."""
    body = json.dumps(refusal.body())
    lines = [
        f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        f"{request_log.HEADER}: {request_log.new_id()}",
        "Connection: close",
        "",
        body,
    ]
    return "\r\n".join(lines).encode()
