"""The other rules. Each sends a request on at once, and is told its true tokens and what every engine has cached."""

import bisect
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NamedTuple

from benchmarks.routing.fleet import ENGINES, Call, Fleet, MakeRule

INDEXES = range(ENGINES)
RING = sorted((zlib.crc32(f"{index}/{copy**3}".encode()), index) for index in INDEXES for copy in range(256))


class View(NamedTuple):
    """What a rule decides by. The lists have an entry for each engine."""

    call: Call
    fleet: Fleet
    new: Sequence[int]
    requests: Sequence[int]
    unread: Sequence[int]
    context: Sequence[int]

    def holding(self, share: float) -> list[int]:
        return [index for index in INDEXES if self.new[index] <= (1 - share) * self.call.job.tokens]

    def least(self, cost: Callable[[int], float], among: Sequence[int] = INDEXES) -> int:
        """Among equals, it is the one with the fewest requests, and then each in turn."""
        turn = self.call.job.number
        return min(among, key=lambda index: (cost(index), self.requests[index], (index - turn) % ENGINES))


def round_robin(view: View) -> int:
    return view.call.job.number % ENGINES


def lmetric(view: View) -> int:
    return view.least(lambda index: (view.unread[index] + view.new[index]) * (view.requests[index] + 1))


def llm_d(share: float, seconds: float, view: View) -> int:
    def pending(index: int) -> int:
        return view.unread[index] + view.new[index]

    warm = view.holding(share)
    cold = [index for index in INDEXES if index not in warm]
    if not warm or not cold:
        return view.least(pending)
    behind = min(view.unread[index] for index in warm) - min(view.unread[index] for index in cold)
    if behind * view.fleet.workload.model.prompt_seconds > seconds:
        return view.least(pending)
    return view.least(pending, warm)


def dynamo(weight: float, view: View) -> int:
    return view.least(lambda index: weight * (view.unread[index] + view.new[index]) + view.context[index])


def sglang_router(share: float, ahead: float, view: View) -> int:
    is_balanced = max(view.requests) - min(view.requests) <= ahead
    if is_balanced and view.holding(share):
        return view.least(view.new.__getitem__)
    return view.least(view.requests.__getitem__)


def kubeai(factor: float, view: View) -> int:
    most = ceil(factor * (sum(view.requests) + 1) / ENGINES)
    place = bisect.bisect(RING, (zlib.crc32(str(view.call.request.topic**3).encode()), 0))
    while view.requests[RING[place % len(RING)][1]] >= most:
        place += 1
    return RING[place % len(RING)][1]


@dataclass
class Peer:
    choose: Callable[[View], int]
    fleet: Fleet

    def __post_init__(self) -> None:
        self._requests = [0] * ENGINES
        self._unread = [0] * ENGINES
        self._context = [0] * ENGINES
        self._new: dict[Call, int] = {}

    def arrive(self, call: Call) -> None:
        job = call.job
        new = [job.tokens - engine.memory.cached_tokens(job.parts) for engine in self.fleet.engines]
        index = self.choose(View(call, self.fleet, new, self._requests, self._unread, self._context))
        self._new[call] = new[index]
        self._requests[index] += 1
        self._unread[index] += new[index]
        self._context[index] += job.tokens
        self.fleet.send(call, index)

    def begin(self, call: Call) -> None:
        self._unread[call.engine] -= self._new.pop(call)

    def end(self, call: Call) -> None:
        self._requests[call.engine] -= 1
        self._context[call.engine] -= call.job.tokens


def _settings(choose: Callable[..., int], *settings: tuple[float, ...]) -> dict[tuple[float, ...], MakeRule]:
    return {setting: partial(Peer, partial(choose, *setting)) for setting in settings}


# The first setting is the rule's default.
PEERS = {
    "Round robin": _settings(round_robin, ()),
    "LMetric": _settings(lmetric, ()),
    "llm-d": _settings(llm_d, (0.8, 18), (0.8, 4), (0.8, 1), (0.4, 18), (0.4, 4), (0.4, 60)),
    "Dynamo": _settings(dynamo, (1,), (4,), (16,), (64,), (256,), (1024,)),
    "sglang-router": _settings(sglang_router, (0.3, 64), (0.3, 16), (0.3, 4), (0.7, 64), (0.7, 16), (0.1, 64)),
    "KubeAI": _settings(kubeai, (1.25,), (1,), (1.1,), (2,), (4,), (8,)),
}
