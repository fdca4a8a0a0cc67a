"""Runs one workload at one load through a rule and its engines."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Protocol

import numpy as np

from benchmarks.routing.engine import Engine, Job
from benchmarks.routing.workloads import Request, Workload

ENGINES = 8
TOKEN_SECONDS = 0.1  # The mean over an answer, as in the autoscaling benchmark.
# Requests before the first share fill the caches, and those after the second keep up the load. Neither are scored.
SCORED = (0.25, 0.9)
HOPELESS = 0.75  # A run is given up once its attainment cannot reach this.
FIRST_TURNS_SECONDS = 120  # over which the first conversations begin


@dataclass(eq=False, slots=True)
class Call:
    """One sending of a request."""

    request: Request
    job: Job
    arrived: float
    later_turns: Iterator[Request]
    engine: int = -1
    first_token: float = inf


class Rule(Protocol):
    def arrive(self, call: Call) -> None:
        """Calls `Fleet.send`, now or later."""

    def begin(self, call: Call) -> None: ...

    def end(self, call: Call) -> None: ...


MakeRule = Callable[["Fleet"], Rule]


@dataclass(frozen=True)
class Outcome:
    load: float
    per_second: float
    attainment: float
    """The share of requests that met both latency targets."""
    first_token_median: float = inf
    first_token_p99: float = inf
    first_token_longest: float = inf
    cached_share: float = 0


class Fleet:
    def __init__(self, workload: Workload, make_rule: MakeRule) -> None:
        self.workload = workload
        self.now = 0.0
        self.engines = [Engine(workload.model) for _ in range(ENGINES)]
        self.calls: list[Call] = []
        self._dues = [inf] * ENGINES
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._conversations = itertools.cycle(workload.conversations)
        self._scored = range(*(int(share * workload.requests) for share in SCORED))
        self._ended = 0
        self._late = 0
        self._rule = make_rule(self)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def send(self, call: Call, index: int) -> None:
        call.engine = index
        self.engines[index].take(call.job, self.now)
        self._dues[index] = self.engines[index].due

    def run(self, load: float, hopeless: float = HOPELESS) -> Outcome:
        self._start(load)
        most_late = (1 - hopeless) * len(self._scored)
        while self._ended < len(self._scored):
            if self._late > most_late:
                return Outcome(load, 0, hopeless)
            due = min(self._dues)
            if self._events and self._events[0][0] < due:
                self.now, _, action = heapq.heappop(self._events)
                action()
            else:
                self.now = due
                self._advance(self._dues.index(due))
        return self._outcome(load, self.calls[self._scored.start : self._scored.stop])

    def _start(self, load: float) -> None:
        if self.workload.has_turns:
            for place in range(round(load)):
                self.after(FIRST_TURNS_SECONDS * place / load, partial(self._next_turn, iter(())))
            return

        requests = [turns[0] for turns in self.workload.conversations]
        for request, time in zip(requests, itertools.accumulate(each.pause for each in requests), strict=True):
            self.after(time / load, partial(self._arrive, request, iter(())))

    def _next_turn(self, turns: Iterator[Request]) -> None:
        request = next(turns, None)
        if request is None:
            turns = iter(next(self._conversations))
            request = next(turns)
        self.after(request.pause, partial(self._arrive, request, turns))

    def _arrive(self, request: Request, later_turns: Iterator[Request]) -> None:
        number = len(self.calls)
        own = request.tokens + request.output - sum(stop - start for start, stop in request.spans)
        job = Job(number, [*request.parts, (-1 - number, own)], request.tokens, request.output)
        call = Call(request, job, self.now, later_turns)
        self.calls.append(call)
        self._rule.arrive(call)

    def _advance(self, index: int) -> None:
        begun, ended = self.engines[index].advance()
        self._dues[index] = self.engines[index].due
        for job in begun:
            call = self.calls[job.number]
            call.first_token = self.now
            self._rule.begin(call)
        for job in ended:
            self._end(self.calls[job.number])

    def _end(self, call: Call) -> None:
        self._rule.end(call)
        if self.workload.has_turns:
            self._next_turn(call.later_turns)
        if call.job.number in self._scored:
            began_late = call.first_token - call.arrived > self.workload.first_token_seconds
            was_slow = self.now - call.first_token > call.job.output * TOKEN_SECONDS
            self._late += began_late or was_slow
            self._ended += 1

    def _outcome(self, load: float, calls: Sequence[Call]) -> Outcome:
        per_second = len(calls) / (calls[-1].arrived - calls[0].arrived)
        waits = np.quantile([call.first_token - call.arrived for call in calls], [0.5, 0.99, 1]).tolist()
        cached_share = sum(call.job.cached for call in calls) / sum(call.job.tokens for call in calls)
        return Outcome(load, per_second, 1 - self._late / len(calls), waits[0], waits[1], waits[2], cached_share)
