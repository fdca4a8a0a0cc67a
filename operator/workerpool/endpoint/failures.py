"""Tells a router's failure to get an answer from an engine's own answer, by what each of them writes."""

import re
import time
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from workerpool.api.endpoint_table import Wording
from workerpool.api.guard import DOWN_HEADER

# How the Envoy of a service mesh begins a 503 of its own.
MESH_HAS_NO_POD = ("no healthy upstream", "upstream connect error")
FROM_A_GUARD = b'"type": "guard"'
# A router's HTTP client names the engine, but does not say whether it refused the connection or died over the request.
ENGINE_URL = re.compile(rb"error sending request for url \((https?://[^/)]+)")
# A router's health checks take less than this to find a dead engine.
DEAD_ENGINE_SECONDS = 30


class AttemptFailure(Enum):
    UNAVAILABLE = auto()  # No engine took the request, so it can be sent any number of times.
    LACKS_ADAPTER = auto()  # The same, from an engine that is well. Dispatch passes it on as UNAVAILABLE.
    BROKEN = auto()  # An engine may have begun it, and the request itself may be what broke the engine.
    DEAD_ENGINE = auto()  # The router chose an engine that had failed before the request was sent.
    TIMED_OUT = auto()  # It outlasted the router's time limit, and would do so again.


def of_reply(status: int, headers: Mapping[str, str], beginning: bytes, wording: Wording) -> AttemptFailure | None:
    """None for an engine's own answer, whatever its status."""
    if status < 500:
        return None
    if DOWN_HEADER in headers:
        return AttemptFailure.UNAVAILABLE
    code = _routers_code(headers, wording)
    if code in wording.wrapping_codes:
        return None

    text = beginning.decode(errors="replace")
    if status == 503 and (code or text.startswith(MESH_HAS_NO_POD) or _has_any(text, wording.unavailable)):
        return AttemptFailure.UNAVAILABLE
    if status == 504:
        return AttemptFailure.TIMED_OUT
    if status == 502:
        return AttemptFailure.BROKEN
    # A router that gives no code writes its own 500 in plain text, and engines write JSON.
    if status == 500 and (code or not text.startswith("{") or _has_any(text, wording.broken)):
        return AttemptFailure.BROKEN
    return None


def of_engines_reply(
    status: int, headers: Mapping[str, str], beginning: bytes, wording: Wording
) -> AttemptFailure | None:
    """The same with no router in between."""
    # The address has passed to another pool's engine, or this pool's key is being replaced.
    if status == 401 and FROM_A_GUARD in beginning:
        return AttemptFailure.UNAVAILABLE
    if status < 500:
        return None
    text = beginning.decode(errors="replace")
    if DOWN_HEADER in headers:
        return AttemptFailure.UNAVAILABLE
    if status == 503 and (text.startswith(MESH_HAS_NO_POD) or _has_any(text, wording.unavailable)):
        return AttemptFailure.UNAVAILABLE
    if status == 500 and _has_any(text, wording.broken):
        return AttemptFailure.BROKEN
    return None


def _routers_code(headers: Mapping[str, str], wording: Wording) -> str | None:
    for name in wording.error_headers:
        if name in headers:
            return headers[name]
    return None


def _has_any(text: str, patterns: Iterable[re.Pattern[str]]) -> bool:
    return any(pattern.search(text) for pattern in patterns)


class DeadEngines:
    """The engines that a router has lately failed to reach. It goes on choosing them until a health check fails."""

    def __init__(self) -> None:
        self._since: dict[bytes, float] = {}

    def record(self, error: bytes, sent_at: float) -> AttemptFailure:
        """Notes the engine that a router's error names, and tells whether this request can have broken it."""
        named = ENGINE_URL.search(error)
        if not named:
            return AttemptFailure.BROKEN
        now = time.monotonic()
        self._since = {url: since for url, since in self._since.items() if now - since < DEAD_ENGINE_SECONDS}
        if self._since.setdefault(named[1], now) <= sent_at:
            return AttemptFailure.DEAD_ENGINE
        return AttemptFailure.BROKEN
