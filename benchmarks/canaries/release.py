"""One release. The endpoint's own code splits, retries and counts the requests, and the operator's judges."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Literal, cast

from benchmarks.canaries import clients
from benchmarks.canaries.clients import Conversation, Request, Text, Workload
from benchmarks.canaries.engines import Fault, Revision, Served
from workerpool.api.endpoint_table import CanaryRoute, Comparison, Route, Table
from workerpool.api.serving import Canary, fraction
from workerpool.endpoint import probes
from workerpool.endpoint.attempts import Answer, Attempts
from workerpool.endpoint.engines.dispatch import Destination
from workerpool.endpoint.inference import Inference
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.releases import Release, Releases
from workerpool.endpoint.results import Sample
from workerpool.endpoint.sending import Reply
from workerpool.endpoint.usage import Reading
from workerpool.plan.canary import comparison

SETTINGS = Canary()
REPLICAS = 2
REQUESTS_PER_CELL_SECOND = 3
# Clients begin so long before the release, which finds conversations under way and the old caches warm.
LEAD_SECONDS = 150
# The operator sees new counts every second at first, and less often than this after 100 s.
LOOK_SECONDS = 5
GIVE_UP_SECONDS = 3 * 3600
# Something that both revisions need fails half of the requests for a while, now and then.
OUTAGE_SECONDS, SECONDS_BETWEEN_OUTAGES = 5, 600

TOKEN = b'data: {"choices":[{"finish_reason":null}]}\n\n'
ERROR = b'data: {"error":{"code":500}}\n\n'
# A stream's first event, its last, and the error that may come instead.
EVENTS = {
    clients.CHAT: (TOKEN, b"data: [DONE]\n\n", ERROR),
    clients.COMPLETIONS: (TOKEN, b"data: [DONE]\n\n", ERROR),
    clients.MESSAGES: (b"event: message_start\n\n", b"event: message_stop\n\n", b"event: error\n\n"),
    clients.RESPONSES: (
        b"event: response.created\n\n",
        b"event: response.completed\n\n",
        b"event: response.failed\n\n",
    ),
}
ABORTED = b'{"choices":[{"finish_reason":"abort"}]}'
PROBE = Workload()

End = Literal["promoted", "rolled back", "undecided"]


@dataclass(frozen=True)
class Outcome:
    end: End
    seconds: int
    met_fault: float
    """The clients' requests that met the fault, over those of the whole duration, or up to the end if that is later."""
    cause: str


class Simulation:
    """It is also the configuration and the dispatch that `Attempts` is given."""

    def __init__(self, seed: str, workload: Workload, rate: float, fault: Fault) -> None:
        random.seed(seed)  # The endpoint splits by chance what belongs to no conversation.
        self._chance, self._workload, self._rate, self._name = random.Random(seed), workload, rate, seed
        self._now = float(-LEAD_SECONDS)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

        share = fraction(SETTINGS.traffic)
        cells = max(1, math.ceil(rate / REQUESTS_PER_CELL_SECOND))
        new = max(1, math.ceil(cells * share))
        old = max(1, cells - new)
        self._stable = Revision(self._chance, old, Fault())
        self._stable.warm(workload)
        self._canary = Revision(self._chance, new, fault)
        canary = CanaryRoute(release=seed, url="canary", share=share, part_of_cells=new / (new + old))
        self._route = Route(model="m", url="stable", canary=canary)
        self._replicas = [Releases(lambda: self._now) for _ in range(REPLICAS)]

        self._burst, self._outage_until, self._probing = 1.0, -math.inf, False
        self._sent = self._met_fault = 0
        self._reports: list[Comparison] = []
        self._request: Request
        self._served: dict[int, Served] = {}  # by the id of its reply

    def run(self) -> Outcome:
        for second in range(-LEAD_SECONDS, GIVE_UP_SECONDS):
            if second == 0:
                table = Table(namespace="", pool="", uid="", version=1, hold_seconds=0, routes={"m": self._route})
                for replica in self._replicas:
                    replica.follow(table)
            if second > 0 and second % LOOK_SECONDS == 0 and (outcome := self._look(second)):
                return outcome
            self._plan(second)
            while self._events and self._events[0][0] < second + 1:
                self._now, _, happen = heapq.heappop(self._events)
                happen()
            self._now = second + 1
        return self._outcome("undecided", GIVE_UP_SECONDS, "")

    def _look(self, second: int) -> Outcome | None:
        reports = [replica.report()[self._name] for replica in self._replicas]
        if reports == self._reports and second != SETTINGS.duration_seconds:
            return None  # The same reports get the same verdict.
        self._reports = reports

        counted = comparison.add(reports)
        verdict = comparison.judge(counted, SETTINGS, second)
        if verdict.worse:
            return self._outcome("rolled back", second, verdict.worse)
        if verdict.enough and second >= SETTINGS.duration_seconds:
            return self._outcome("promoted", second, verdict.figures)
        if not self._probing and comparison.needs_probes(counted, SETTINGS, second):
            self._probing = True
            for replica in self._replicas:
                self._at(second + self._chance.random(), partial(self._probe, replica[self._name]))
        return None

    def _outcome(self, end: End, second: int, cause: str) -> Outcome:
        period = self._sent + self._rate * max(0, SETTINGS.duration_seconds - second)
        return Outcome(end, second, self._met_fault / period if period else 0, cause)

    def _plan(self, second: int) -> None:
        """What begins in this second."""
        chance, workload = self._chance, self._workload
        if second % 10 == 0:
            self._burst = chance.lognormvariate(-0.08, 0.4)
        if chance.random() < 1 / SECONDS_BETWEEN_OUTAGES:
            self._outage_until = second + OUTAGE_SECONDS
        self._stable.stall_now_and_then(second)
        self._canary.stall_now_and_then(second)
        rate = self._rate * self._burst
        self._arrive(second, rate / (sum(workload.turns) / 2), lambda: self._take_turn(Conversation(chance, workload)))
        if second >= 0:
            self._arrive(second, rate * workload.bad_share, self._send_bad_request)

    def _arrive(self, second: int, rate: float, happen: Callable[[], None]) -> None:
        moment = float(second)
        while rate and (moment := moment + self._chance.expovariate(rate)) < second + 1:
            self._at(moment, happen)

    def _at(self, moment: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (moment, next(self._order), happen))

    def _take_turn(self, conversation: Conversation) -> None:
        request = conversation.next_request()
        if self._now < 0:
            ends_at = self._stable.serve(self._now, request, 0).ends_at
        else:
            self._sent += 1
            ends_at = self._through_endpoint(request)
        if conversation.turns_left:
            self._at(ends_at + conversation.pause_seconds(), partial(self._take_turn, conversation))

    def _send_bad_request(self) -> None:
        self._through_endpoint(clients.bad_request(self._chance))

    def _through_endpoint(self, request: Request) -> float:
        """Returns when the reply ends."""
        workload, replica = self._workload, self._chance.choice(self._replicas)
        self._request, self._served = request, {}
        inference = Inference(workload.path, "m", {}, request.body(workload))
        attempts = Attempts(cast(Any, self), cast(Any, self), replica, inference, Meter("", "", ""))
        answer = _result(attempts.next())
        assert isinstance(answer, Answer)
        served = self._served[id(answer.reply)]
        self._met_fault += any(each.met_fault for each in self._served.values())
        if answer.sample:
            self._at(served.ends_at, partial(self._relay, answer.sample, served, request, workload))
        return served.ends_at

    def _probe(self, release: Release) -> None:
        request = Request([Text(None, b"user", b"%x" % self._chance.getrandbits(64), 20)], probes.MAX_TOKENS)
        for revision, tally in ((self._stable, release.stable_probes), (self._canary, release.canary_probes)):
            sample = release.sample(tally, clients.CHAT)
            sample.sending()
            served = revision.serve(self._now, request, self._chance_of_error())
            if served.status == 200:
                self._at(served.ends_at, partial(self._relay, sample, served, request, PROBE))
            else:
                sample.failed()
        pause = probes.interval_seconds(release) * (0.5 + self._chance.random())
        self._at(self._now + pause, partial(self._probe, release))

    def _relay(self, sample: Sample, served: Served, request: Request, workload: Workload) -> None:
        """Tells the sample of the reply's first chunk and of its last, each at its time."""
        chunks, reading = _reply(workload.path, workload.streamed, request.answer_tokens, served.has_error_event)
        if workload.streamed:
            self._now = served.first_token_at
            sample.began(streamed=True)
            sample.saw(chunks[0])
            self._now = served.ends_at
        else:
            sample.began(streamed=False)
        sample.saw(chunks[-1])
        sample.ended(reading)

    def _chance_of_error(self) -> float:
        return 0.5 if self._now < self._outage_until else self._workload.errors

    def route(self, _name: str) -> Route:
        return self._route

    async def send(self, _inference: Inference, destination: Destination, _meter: Meter) -> tuple[Reply, None]:
        revision = self._canary if destination.url == "canary" else self._stable
        served = revision.serve(self._now, self._request, self._chance_of_error())
        reply = Reply(cast(Any, SimpleNamespace(status=served.status, close=lambda: None)), b"")
        self._served[id(reply)] = served
        return reply, None


@cache
def _reply(path: str, streamed: bool, tokens: int, has_error_event: bool) -> tuple[list[bytes], Reading]:
    """A reply's chunks, and what the endpoint reads from them. Equal replies are read once."""
    first, last, error = EVENTS[path]
    used = b'{"usage":{"completion_tokens":%d}}' % tokens
    if streamed:
        chunks = [first, b"data: %b\n\n%b" % (used, error if has_error_event else last)]
    else:
        chunks = [ABORTED if has_error_event else used]

    reading = Reading()
    for chunk in chunks:
        reading.add(chunk)
    reading.end()
    return chunks, cast(Reading, SimpleNamespace(failed=reading.failed, tokens=reading.tokens().copy))


def _result(coroutine: Coroutine[Any, Any, object]) -> object:
    """The made-up routers never wait, so no event loop is needed."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("the attempt waited for something")


def releases(number: int, workload: str, rate: float, fault: Fault, seed: int) -> list[Outcome]:
    seeds = (f"{seed} {workload} {rate} {fault} {index}" for index in range(number))
    return [Simulation(each, clients.WORKLOADS[workload], rate, fault).run() for each in seeds]
