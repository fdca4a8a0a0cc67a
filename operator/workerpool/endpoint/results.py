"""Measures what a revision does with its requests, in the same way for the stable revision and the canary."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Results, Times, sum_of_histograms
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


class Tally:
    """The results of one revision in one release."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.clock = clock
        self.requests = self.errors = self.bursts = 0
        self.first_token: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by kind of request
        self.between_tokens: defaultdict[str, Counter[int]] = defaultdict(Counter)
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

    def results(self) -> Results:
        kinds = {}
        for kind in sorted(self.first_token.keys() | self.between_tokens.keys()):
            kinds[kind] = Times(first_token=self.first_token[kind], between_tokens=self.between_tokens[kind])
        return Results(
            requests=self.requests,
            errors=self.errors,
            bursts=self.bursts,
            first_token=sum_of_histograms(self.first_token.values()),
            between_tokens=sum_of_histograms(self.between_tokens.values()),
            kinds=kinds,
        )


class Sample:
    """One request at the revision whose share it is. Its first outcome counts, however often it is tried."""

    def __init__(self, tally: Tally, path: str, kind: str | None = "") -> None:
        """A request of no `kind` is not timed."""
        self._tally, self._generates, self._kind = tally, path in GENERATING_PATHS, kind
        self._clock = tally.clock
        self._counted = self._warm = self._streamed = False
        self._sent = self._began = self._last_chunk = 0.0
        self._events = 0

    def sending(self) -> None:
        """Times run from the last attempt, which leaves out the time that the request was held."""
        self._sent = self._clock()

    def began(self, streamed: bool) -> None:
        self._began, self._streamed = self._clock(), streamed
        self._tally.replied(self._began)
        self._warm = self._tally.was_warm(self._sent)

    def saw(self, chunk: bytes) -> None:
        self._last_chunk = self._clock() if self._last_chunk else self._began
        self._events += chunk.count(b"\n\n")

    def failed(self) -> None:
        if self._count():
            self._tally.failed(self._clock())

    def leave_out(self) -> None:
        """What became of the request says nothing about the revision."""
        self._counted = True

    def abandoned(self) -> None:
        """The client left before the reply began."""
        if self._clock() - self._sent >= GIVEN_UP_SECONDS:
            self.failed()

    def ended(self, reading: Reading) -> None:
        """The reply ended, or its client left while it was under way."""
        silence = self._clock() - max(self._began, self._last_chunk)
        if reading.failed or (self._streamed and silence >= GIVEN_UP_SECONDS):
            self.failed()
        elif self._count() and self._warm and self._kind is not None:
            self._record_times(self._kind, reading.tokens().get("completion"))

    def _record_times(self, kind: str, tokens: int | None) -> None:
        tally, waited = self._tally, self._began - self._sent
        if self._streamed:
            tally.first_token[kind][_bucket(waited)] += 1
            gaps = (tokens or self._events) - 1  # Without `usage`, an event stands for a token.
            if gaps > 0 and self._last_chunk > self._began:
                tally.between_tokens[kind][_bucket((self._last_chunk - self._began) / gaps)] += 1
        elif not self._generates or tokens == 1:
            tally.first_token[f"{kind} whole"][_bucket(waited)] += 1
        elif tokens:
            # For each token, or a revision that writes longer answers would look slower. The prompt's time is in it,
            # and weighs more in a short answer.
            tally.between_tokens[f"{kind} whole {tokens.bit_length() // 2}"][_bucket(waited / tokens)] += 1

    def _count(self) -> bool:
        if self._counted:
            return False
        self._counted = True
        self._tally.requests += 1
        return True


def _bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(seconds))
