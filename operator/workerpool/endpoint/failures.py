"""Tells a router's failure to get an answer from an engine's own answer, by what each of them writes."""

import re
import time
from collections.abc import Mapping
from enum import Enum, auto

# sglang-router marks its own errors with this header. With prefill/decode it also wraps an engine's answer in one.
ERROR_CODE = "X-SMG-Error-Code"
WRAPPED = re.compile(r"(prefill|decode)_(unavailable|internal_error)")
# How vllm-router, or the Envoy of a service mesh, begins a 503 of its own.
NO_ENGINE = re.compile(rb"No (available|eligible|prefill|routers|models) |no healthy upstream|upstream connect error")
# What llama.cpp answers while it starts, and vLLM while it exits. Neither is about the request.
ENGINE_IS_LOADING = re.compile(rb'"message": ?"Loading model"')
ENGINE_IS_DYING = re.compile(rb'"message": ?"EngineCore encountered an issue')
# Both routers name the engine, but neither says whether it refused the connection or died over the request.
ENGINE_URL = re.compile(rb"error sending request for url \((https?://[^/)]+)")
# A router's health checks take less than this to find a dead engine.
DEAD_ENGINE_SECONDS = 30


class AttemptFailure(Enum):
    UNAVAILABLE = auto()  # No engine took the request, so it can be sent any number of times.
    BROKEN = auto()  # An engine may have begun it, and the request itself may be what broke the engine.
    DEAD_ENGINE = auto()  # The router chose an engine that had failed before the request was sent.
    TIMED_OUT = auto()  # It outlasted the router's time limit, and would do so again.


def of_reply(status: int, headers: Mapping[str, str], beginning: bytes) -> AttemptFailure | None:
    """None for an engine's own answer, whatever its status."""
    code = headers.get(ERROR_CODE)
    if status < 500 or (code and WRAPPED.fullmatch(code)):
        return None
    if status == 503 and (code or NO_ENGINE.match(beginning) or ENGINE_IS_LOADING.search(beginning)):
        return AttemptFailure.UNAVAILABLE
    if status == 504:
        return AttemptFailure.TIMED_OUT
    if status == 502:
        return AttemptFailure.BROKEN
    # vllm-router and Miles' router write their own 500 in plain text, and engines write JSON.
    if status == 500 and (code or not beginning.startswith(b"{") or ENGINE_IS_DYING.search(beginning)):
        return AttemptFailure.BROKEN
    return None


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
