"""One caller's connection: each request is read, judged by the port's gate, and passed on or refused.

Either side is read only as fast as the other takes the bytes, so a body or an answer of any size costs the same memory.
"""

import asyncio
import json
import logging
import socket
import struct
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

from workerpool.api.guard import DOWN_HEADER
from workerpool.guard.access import REFRESH_SECONDS
from workerpool.guard.gates import IF_DOWN, Gate, Passed, Refused
from workerpool.guard.requests import READ_BYTES, BadRequest, Head, Requests
from workerpool.guard.upstream import Upstream, notice_dead_peer

HEAD_SECONDS = 60  # for a connection's first request. After that, the program decides how long it may be idle.
POLICY_SECONDS = 15  # A new pod's address reaches the policy by way of its kubelet, the operator and our kubelet.
LINGER_SECONDS = 2
MAX_UNJUDGED = 2048
MAX_AWAITING_POLICY = 256
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

log = logging.getLogger(__name__)


@dataclass
class Connections:
    """All of a guard's connections, and what they share."""

    open: set["Connection"] = field(default_factory=set)
    unjudged: dict["Connection", None] = field(default_factory=dict)  # the oldest first
    awaiting_policy: int = 0
    refusal_logged_at: float = 0


class Connection(asyncio.Protocol):
    def __init__(self, gate: Gate, connections: Connections) -> None:
        self._gate = gate
        self._connections = connections
        self._upstream: Upstream | None = None
        self._closing = False

    async def _serve(self) -> None:
        try:
            await self._relay_requests()
        except BadRequest as error:
            self._refuse(Refused(400, f"The request cannot be read: {error}."))
        except TimeoutError:
            self._finish()
        except EOFError:
            self._pass_on_eof()

    async def _relay_requests(self) -> None:
        requests = Requests(self._reader)
        async with asyncio.timeout(HEAD_SECONDS):
            head = await requests.next_head()
        self._connections.unjudged.pop(self, None)

        while await self._relay(head, requests):
            head = await requests.next_head()

        # The answer may be on its way, and a caller that leaves must still cancel it.
        while not self._closing and await self._reader.read(READ_BYTES):
            pass
        self._pass_on_eof()

    async def _relay(self, head: Head, requests: Requests) -> bool:
        """Returns whether another request may follow."""
        verdict = await self._judge(head)
        if isinstance(verdict, Refused):
            self._log_refusal(head)
            self._refuse(verdict)
            return False

        try:
            upstream = await self._upstream_to(verdict.address)
        except OSError:
            self._report_down(head)
            return False

        if head.opens_websocket:
            if await upstream.switches_protocol(verdict.head.encode()):
                async for data in requests.rest():
                    await upstream.send(data)
            return False

        await upstream.send(verdict.head.encode())
        async for data in requests.body(head):
            await upstream.send(data)
        return not verdict.last

    async def _judge(self, head: Head) -> Passed | Refused:
        verdict = self._gate.judge(head, self._caller)
        connections = self._connections
        if not _may_change(verdict) or connections.awaiting_policy >= MAX_AWAITING_POLICY:
            return verdict

        deadline = time.monotonic() + POLICY_SECONDS
        connections.awaiting_policy += 1
        try:
            while _may_change(verdict) and time.monotonic() < deadline:
                await asyncio.sleep(REFRESH_SECONDS)
                verdict = self._gate.judge(head, self._caller)
        finally:
            connections.awaiting_policy -= 1
        return verdict

    async def _upstream_to(self, address: tuple[str, int]) -> Upstream:
        if self._upstream and self._upstream.address == address:
            return self._upstream
        self._abandon_upstream()
        upstream = Upstream(self._transport, address, self._finish)
        await upstream.connect()
        self._upstream = upstream
        return upstream

    def _pass_on_eof(self) -> None:
        """A caller that only has no more to send still gets its answer, if the program would give it one."""
        if self._upstream:
            self._upstream.transport.write_eof()
        else:
            self._finish()

    def _report_down(self, head: Head) -> None:
        if head.get(IF_DOWN):
            self._refuse(Refused(503, "The program behind this guard is not listening.", as_if_down=True))
        else:
            self._reset()

    def _refuse(self, refusal: Refused) -> None:
        extra_header = f"{DOWN_HEADER}: true\r\n" if refusal.as_if_down else ""
        error = {"message": refusal.message, "type": "guard", "code": refusal.status}
        body = json.dumps({"error": error})
        head = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}\r\n{extra_header}"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        self._transport.write((head + body).encode())
        self._finish()

    def _log_refusal(self, head: Head) -> None:
        """At most one a second, so that a stranger cannot fill the node's disk."""
        now = time.monotonic()
        if now - self._connections.refusal_logged_at >= 1:
            self._connections.refusal_logged_at = now
            log.info("refused %a from %s", (head.method + b" " + head.path[:200]).decode("latin-1"), self._caller)

    def _finish(self) -> None:
        """Closing a socket with unread bytes resets it, which can cost the caller the answer. So they are read."""
        if self._closing:
            return
        self._stop()
        if self._caller_ended:
            self._transport.close()
            return
        self._transport.write_eof()
        self._transport.resume_reading()
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._transport.close)

    def _reset(self) -> None:
        if self._closing:
            return
        self._stop()
        self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self._transport.abort()

    def _stop(self) -> None:
        self._closing = True
        self._task.cancel()
        self._abandon_upstream()
        self._connections.unjudged.pop(self, None)

    def _abandon_upstream(self) -> None:
        if self._upstream:
            self._upstream.abandon()
        self._upstream = None

    # The event loop calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._caller: str = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]  # It may have gone already.
        self._caller_ended = False
        self._reader = asyncio.StreamReader(READ_BYTES)
        self._reader.set_transport(transport)
        self._task = asyncio.create_task(self._serve())
        notice_dead_peer(self._transport)

        connections = self._connections
        connections.open.add(self)
        connections.unjudged[self] = None
        if len(connections.unjudged) > MAX_UNJUDGED:  # Silent connections must not keep a real caller out.
            next(iter(connections.unjudged))._reset()

    def data_received(self, data: bytes) -> None:
        if not self._closing:
            self._reader.feed_data(data)

    def eof_received(self) -> bool:
        """Returns whether the connection stays open for an answer."""
        self._caller_ended = True
        self._reader.feed_eof()
        return not self._closing

    def connection_lost(self, error: Exception | None) -> None:
        self._stop()
        self._connections.open.discard(self)

    def pause_writing(self) -> None:
        if self._upstream:
            self._upstream.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._upstream:
            self._upstream.transport.resume_reading()


def _may_change(verdict: Passed | Refused) -> bool:
    return isinstance(verdict, Refused) and verdict.may_change
