"""Decides what becomes of a request. Each port that the guard listens on has one kind of gate."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

from workerpool.api import guard
from workerpool.guard.access import MountedAccess
from workerpool.guard.requests import Head
from workerpool.guard.routes import Routes

KEY = guard.KEY_HEADER.lower().encode()
IF_DOWN = guard.IF_DOWN_HEADER.lower().encode()
MODEL = guard.MODEL_HEADER.lower().encode()
# Some frameworks take a request's path from a URL that they put together with this header.
PLAIN_HOST = re.compile(rb"[A-Za-z0-9_.:\[\]-]*")
ABSOLUTE_URL = re.compile(rb"http://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+)(?::([0-9]{1,5}))?(/.*)")
IN_CLUSTER = re.compile(rb"[0-9.]+|\[.*\]|.*\.svc")  # the ways in which the operator names a pod or a Service


@dataclass(frozen=True, slots=True)
class Passed:
    head: Head  # as it is to be sent
    address: tuple[str, int]
    last: bool = False  # whether nothing more is taken from this connection


@dataclass(frozen=True, slots=True)
class Refused:
    status: int
    message: str
    may_change: bool = False  # whether the caller may be a pod whose address the policy is about to get
    as_if_down: bool = False  # whether the caller should take its request elsewhere


class Gate(Protocol):
    def judge(self, head: Head, caller: str) -> Passed | Refused: ...


@dataclass(frozen=True)
class ApiGate:
    """In front of the program's HTTP API."""

    access: MountedAccess
    port: int
    health: Routes
    inference: Routes
    admin_key: bytes = b""  # what the program itself asks for on its admin routes, and trainers do not send
    model: bytes = b""

    def judge(self, head: Head, caller: str) -> Passed | Refused:
        access = self.access
        access.refresh()
        shown = head.get(KEY)
        if shown and not access.is_key(shown):  # The request may be meant for a pod that has lost this address.
            return Refused(401, f"{guard.KEY_HEADER} is not the key of this pod's pool.")

        meant = head.get(MODEL)
        if meant and self.model and meant != self.model:
            return Refused(503, "This address has passed to a pod of another model.", as_if_down=True)

        head = head.without((KEY, IF_DOWN, MODEL))
        if shown or caller in access.trusted:
            return Passed(self._with_admin_key(head), (guard.LOOPBACK, self.port))

        is_inference = self.inference.include(head.method, head.path)
        is_open = is_inference and access.policy.anonymous_inference
        if is_open or self.health.include(head.method, head.path):
            return self._for_anyone(head)

        if is_inference:
            message = "This pool has keys, which only its endpoint takes. Call the endpoint."
        else:
            message = "This route is open only to the pool's own pods."
        message += f" For a trainer outside the pool, add {caller} to spec.access.from."
        return Refused(401, message, may_change=access.policy.expects_trusted)

    def _with_admin_key(self, head: Head) -> Head:
        if not self.admin_key or head.get(b"authorization") or self.inference.include(head.method, head.path):
            return head
        return head.with_header(b"authorization", b"Bearer " + self.admin_key)

    def _for_anyone(self, head: Head) -> Passed | Refused:
        """A server that answers without reading a body may take it for the next request, so it is told to take none."""
        if head.has_body and head.method != b"POST":
            return Refused(400, "Only a POST can have a body.")
        if not PLAIN_HOST.fullmatch(head.get(b"host")):
            return Refused(400, "The Host header is not one host name.")
        connection = b"upgrade" if head.opens_websocket else b"close"
        return Passed(head.with_header(b"connection", connection), (guard.LOOPBACK, self.port), last=True)


@dataclass(frozen=True)
class PeerGate:
    """In front of a port on which only the model's other engines call, and they send no key."""

    access: MountedAccess
    port: int
    own_address: str

    def judge(self, head: Head, caller: str) -> Passed | Refused:
        access = self.access
        access.refresh()
        if caller == self.own_address or caller in access.peers or caller in access.trusted:
            return Passed(head, (guard.LOOPBACK, self.port))
        return Refused(401, f"This port is open only to the pool's own pods, and {caller} is none.", may_change=True)


@dataclass(frozen=True)
class OutboundGate:
    """The program's HTTP proxy. No router can be told to send a header of ours, and all of them obey `http_proxy`."""

    access: MountedAccess

    def judge(self, head: Head, caller: str) -> Passed | Refused:
        url = ABSOLUTE_URL.fullmatch(head.target)
        if not url or int(url[2] or 80) > 65535:
            return Refused(400, "This address is an HTTP proxy, and takes only whole http:// URLs.")
        host, port, target = url.groups()

        self.access.refresh()
        head = replace(head, target=target).without((KEY, IF_DOWN))
        if IN_CLUSTER.fullmatch(host):
            head = head.with_header(KEY, self.access.key)
        return Passed(head, (host.strip(b"[]").decode(), int(port or 80)))
