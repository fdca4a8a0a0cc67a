"""Measures what a revision does with its requests, in the same way for the stable revision and the canary."""

import math
import time
from collections import Counter

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Results
from workerpool.endpoint import usage

# A revision's latency counts once it has begun this many replies, the first of them this long ago.
WARM_UP_REPLIES = 3
WARM_UP_SECONDS = 2
# A client that leaves after this long without a byte was failed. Otherwise a hung revision would have no errors.
GIVEN_UP_SECONDS = 10
# The other routes answer in one step, so the time to their reply is their time to the first token.
GENERATING_PATHS = frozenset({"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"})


class Tally:
    """The results of one revision in one release."""

    def __init__(self) -> None:
        self.requests = self.errors = 0
        self.first_token: Counter[int] = Counter()
        self.between_tokens: Counter[int] = Counter()
        self._replies, self._first_replied = 0, math.inf

    def replied(self, now: float) -> None:
        self._replies += 1
        self._first_replied = min(self._first_replied, now)

    def was_warm(self, sent: float) -> bool:
        return self._replies > WARM_UP_REPLIES and sent >= self._first_replied + WARM_UP_SECONDS

    def results(self) -> Results:
        return Results(
            requests=self.requests,
            errors=self.errors,
            first_token=self.first_token,
            between_tokens=self.between_tokens,
        )


class Sample:
    """One request at one revision. Its first outcome counts, since the stable revision is tried more often."""

    def __init__(self, tally: Tally, path: str) -> None:
        self._tally, self._generates = tally, path in GENERATING_PATHS
        self._counted = self._warm = self._streamed = False
        self._sent = self._began = self._last_chunk = 0.0
        self._events = 0

    def sending(self) -> None:
        """Times run from the last attempt, which leaves out the time that the request was held."""
        self._sent = time.monotonic()

    def began(self, streamed: bool) -> None:
        self._began, self._streamed = time.monotonic(), streamed
        self._tally.replied(self._began)
        self._warm = self._tally.was_warm(self._sent)

    def saw(self, chunk: bytes) -> None:
        self._last_chunk = time.monotonic() if self._last_chunk else self._began
        self._events += chunk.count(b"\n\n")

    def failed(self) -> None:
        if self._count():
            self._tally.errors += 1

    def abandoned(self) -> None:
        """The client left before the reply began."""
        if time.monotonic() - self._sent >= GIVEN_UP_SECONDS:
            self.failed()

    def ended(self, tail: bytes) -> None:
        """The reply ended, or its client left while it was under way."""
        stalled = time.monotonic() - max(self._began, self._last_chunk) >= GIVEN_UP_SECONDS
        if self._streamed and (stalled or usage.has_error_event(tail)):
            self.failed()
        elif self._count() and self._warm:
            self._record_times(usage.tokens(tail).get("completion"))

    def _record_times(self, tokens: int | None) -> None:
        tally, waited = self._tally, self._began - self._sent
        if self._streamed:
            tally.first_token[_bucket(waited)] += 1
            gaps = (tokens or self._events) - 1  # Without `usage`, an event stands for a token.
            if gaps > 0 and self._last_chunk > self._began:
                tally.between_tokens[_bucket((self._last_chunk - self._began) / gaps)] += 1
        elif not self._generates or tokens == 1:
            tally.first_token[_bucket(waited)] += 1
        elif tokens:  # For each token, or a revision that writes longer answers would look slower.
            tally.between_tokens[_bucket(waited / tokens)] += 1

    def _count(self) -> bool:
        if self._counted:
            return False
        self._counted = True
        self._tally.requests += 1
        return True


def _bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(seconds))
