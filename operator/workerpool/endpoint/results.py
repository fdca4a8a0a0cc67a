"""Measures what a revision does with its requests, in the same way for the stable revision and the canary."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, LoadSums, Results, Times, sum_of_histograms
from workerpool.endpoint.usage import Reading

# A revision's latency counts once it has begun this many replies, the first of them this long ago.
WARM_UP_REPLIES = 3
WARM_UP_SECONDS = 2
# A client that leaves after this long without a byte was failed. Otherwise a hung revision would have no errors.
GIVEN_UP_SECONDS = 10
# Errors that come within this long of the first may have one cause.
BURST_SECONDS = 5
# The other routes answer in one step, so the time to their reply is their time to the first token.
GENERATING_PATHS = frozenset({"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"})

Clock = Callable[[], float]


@dataclass(frozen=True)
class Company:
    """The requests that a replica has in flight when it sends one more."""

    own: int  # at the revision that it goes to
    other: float  # at the other, scaled to as many cells


class Tally:
    """The results of one revision in one release."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.clock = clock
        self.requests = self.errors = self.bursts = 0
        self.first_token: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by kind of request
        self.between_tokens: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self.crowded: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self.in_flight: set[Sample] = set()
        self._load_sums: defaultdict[str, float] = defaultdict(int)  # by the field of LoadSums
        self._replies, self._first_replied = 0, math.inf
        self._burst_began = -math.inf

    def failed(self, now: float) -> None:
        self.errors += 1
        if now >= self._burst_began + BURST_SECONDS:
            self.bursts += 1
            self._burst_began = now

    def replied(self, now: float) -> None:
        self._replies += 1
        self._first_replied = min(self._first_replied, now)

    def was_warm(self, sent: float) -> bool:
        return self._replies > WARM_UP_REPLIES and sent >= self._first_replied + WARM_UP_SECONDS

    def add_first_token(self, kind: str, seconds: float, company: Company | None) -> None:
        bucket = _bucket(seconds)
        self.first_token[kind][bucket] += 1
        if company and company.own > company.other:
            self.crowded[kind][bucket] += 1

    def add_between_tokens(self, kind: str, seconds: float, company: Company | None) -> None:
        bucket = _bucket(seconds)
        self.between_tokens[kind][bucket] += 1
        if not company:
            return

        load = _load(company.own)
        sums = self._load_sums
        sums["replicas"] = 1
        sums["replies"] += 1
        sums["load"] += load
        sums["load_squared"] += load**2
        sums["time"] += bucket
        sums["time_squared"] += bucket**2
        sums["load_by_time"] += load * bucket
        sums["other_load"] += _load(company.other)

    def results(self) -> Results:
        kinds = {}
        for kind in sorted(self.first_token.keys() | self.between_tokens.keys()):
            kinds[kind] = Times(
                first_token=self.first_token[kind], between_tokens=self.between_tokens[kind], crowded=self.crowded[kind]
            )
        return Results(
            requests=self.requests,
            errors=self.errors,
            bursts=self.bursts,
            first_token=sum_of_histograms(self.first_token.values()),
            between_tokens=sum_of_histograms(self.between_tokens.values()),
            crowded=sum_of_histograms(self.crowded.values()),
            kinds=kinds,
            loads=LoadSums.model_validate(self._load_sums),
        )


class Sample:
    """One request at the revision whose share it is. Its first outcome counts, however often it is tried."""

    def __init__(self, tally: Tally, path: str, kind: str | None = "", company: Company | None = None) -> None:
        """A request of no `kind` is not timed."""
        self._tally, self._generates, self._kind = tally, path in GENERATING_PATHS, kind
        self._company = company
        self._clock = tally.clock
        self._counted = self._warm = self._streamed = False
        self._sent = self._began = self._last_chunk = 0.0
        self._events = 0

    def sending(self) -> None:
        """Times run from the last attempt, which leaves out the time that the request was held."""
        self._sent = self._clock()
        self._tally.in_flight.add(self)

    def close(self) -> None:
        """The revision no longer works on the request."""
        self._tally.in_flight.discard(self)

    def began(self, streamed: bool) -> None:
        self._began, self._streamed = self._clock(), streamed
        self._tally.replied(self._began)
        self._warm = self._tally.was_warm(self._sent)

    def saw(self, chunk: bytes) -> None:
        self._last_chunk = self._clock() if self._last_chunk else self._began
        self._events += chunk.count(b"\n\n")

    def failed(self) -> None:
        self.close()
        if self._count():
            self._tally.failed(self._clock())

    def leave_out(self) -> None:
        """What became of the request says nothing about the revision."""
        self._counted = True

    def abandoned(self) -> None:
        """The client left before the reply began."""
        self.close()
        if self._clock() - self._sent >= GIVEN_UP_SECONDS:
            self.failed()

    def ended(self, reading: Reading) -> None:
        """The reply ended, or its client left while it was under way."""
        self.close()
        silence = self._clock() - max(self._began, self._last_chunk)
        if reading.failed or (self._streamed and silence >= GIVEN_UP_SECONDS):
            self.failed()
        elif self._count() and self._warm and self._kind is not None:
            self._record_times(self._kind, reading.tokens().get("completion"))

    def _record_times(self, kind: str, tokens: int | None) -> None:
        tally, waited = self._tally, self._began - self._sent
        if self._streamed:
            tally.add_first_token(kind, waited, self._company)
            gaps = (tokens or self._events) - 1  # Without `usage`, an event stands for a token.
            if gaps > 0 and self._last_chunk > self._began:
                tally.add_between_tokens(kind, (self._last_chunk - self._began) / gaps, self._company)
        elif not self._generates or tokens == 1:
            tally.add_first_token(f"{kind} whole", waited, self._company)
        elif tokens:
            # For each token, or a revision that writes longer answers would look slower. The prompt's time is in it,
            # and weighs more in a short answer.
            tally.add_between_tokens(f"{kind} whole {tokens.bit_length() // 2}", waited / tokens, self._company)

    def _count(self) -> bool:
        if self._counted:
            return False
        self._counted = True
        self._tally.requests += 1
        return True


def _load(in_flight: float) -> float:
    """The root keeps a spell of overload, which adds to a queue and not to the batch, from outweighing the rest."""
    return math.sqrt(in_flight + 3 / 8)


def _bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(seconds))
