"""Notices a write that succeeds and yet is needed again and again, because another controller undoes it."""

import time
from typing import NamedTuple

from workerpool.kube.backoff import Backoff

FREE_REPEATS = 10
REPEAT_SECONDS = 1  # A write that comes again within this time is a repeat.


class Repeats(NamedTuple):
    writes: int
    expires: float


class RepeatedWrites:
    def __init__(self) -> None:
        self._repeats: dict[str, Repeats] = {}  # by the key of the write, the latest last

    def delay_after(self, key: str) -> float:
        """Counts a write, and returns the seconds until the same one may be made again."""
        now = time.monotonic()
        earlier = self._repeats.pop(key, None)
        writes = 1
        if earlier and now < earlier.expires:
            writes += earlier.writes

        delay = 0.0
        if writes >= FREE_REPEATS:
            delay = Backoff(first_delay=1, failures=writes - FREE_REPEATS).after()

        self._repeats[key] = Repeats(writes, expires=now + delay + REPEAT_SECONDS)
        self._drop_expired(now)
        return delay

    def _drop_expired(self, now: float) -> None:
        while self._repeats:
            oldest = next(iter(self._repeats))
            if self._repeats[oldest].expires >= now:
                return
            del self._repeats[oldest]
