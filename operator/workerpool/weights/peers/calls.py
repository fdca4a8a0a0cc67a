"""A call to a peer, and the proofs that caller and peer both have the peer's key."""

import contextlib
import hmac
import http.client
import socket
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from workerpool.api.downloads import Peer

PREFIX = "/peer/"  # What follows is one of the routes below, and `entry=NAME` in the query.
OFFER, LISTING, FILE = "offer", "listing", "file"  # of a model
MACHINE, COMPILED = "machine", "compiled"  # of a compile cache
SIGNATURE = "X-Signature"
MAX_ANSWER_BYTES = 32 * 2**20
FAILURES = (OSError, http.client.HTTPException, ValueError, msgspec.DecodeError)


class Busy(OSError):
    """The peer is sending as much as it will at once."""


class _HurriedSocket(socket.socket):
    """A timeout for each read would let a peer that trickles keep a call open for ever."""

    deadline = 0.0

    def recv_into(self, *arguments: Any, **named: Any) -> int:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("it was too slow")
        self.settimeout(left)
        return super().recv_into(*arguments, **named)


def authorization(key: str) -> str:
    """The key itself is never sent, so a process that has taken over a dead peer's port cannot sign as that peer."""
    return f"Bearer {hmac.new(key.encode(), b'caller', 'sha256').hexdigest()}"


def signer(key: str) -> hmac.HMAC:
    return hmac.new(key.encode(), b"answer", "sha256")


def signature(key: str, body: bytes) -> str:
    signed = signer(key)
    signed.update(body)
    return signed.hexdigest()


@contextlib.contextmanager
def call(peer: Peer, route: str, seconds: float, **query: str | int) -> Iterator[http.client.HTTPResponse]:
    """The whole answer must come within these seconds. No proxy is used. Raises one of FAILURES."""
    address = urlsplit(peer.url)
    deadline = time.monotonic() + seconds
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=seconds)) as connection:
        connection.connect()
        hurried = _HurriedSocket(fileno=connection.sock.detach())
        hurried.deadline = deadline
        hurried.settimeout(seconds)
        connection.sock = hurried
        headers = {"Authorization": authorization(peer.key)}
        connection.request("GET", f"{PREFIX}{route}?{urlencode(query)}", headers=headers)
        with connection.getresponse() as response:
            if response.status == 503:
                raise Busy("it is busy")
            if response.status != 200:
                raise ValueError(f"it answered {response.status}")
            yield response


def read_signed(peer: Peer, route: str, seconds: float, entry: str) -> bytes:
    with call(peer, route, seconds, entry=entry) as response:
        body = response.read(MAX_ANSWER_BYTES)
        given = response.headers.get(SIGNATURE, "")
    if not hmac.compare_digest(given.encode(), signature(peer.key, body).encode()):
        raise ValueError("its signature is wrong")
    return body
