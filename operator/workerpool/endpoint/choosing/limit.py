"""How many requests are let through to an engine, or to a router. The others wait in the queue.

The limit is what the engine runs when it is full, which is what the autoscaler calls its capacity, and a few more to
keep it busy. It follows the engine's gauges, since the lengths of the requests decide how many fit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

FIRST_LIMIT = 64  # for an engine of which nothing is known
NO_LIMIT = 10**6
# Short requests spend much of their time on the way. So the requests of this long are let through beyond a sure limit.
TRAVEL_SECONDS = 0.05
# A queue within an engine is harmless if it is worked off in this time, or is this short.
WAITING_SECONDS = 0.5
FEW_WAITING = 2
WAITING_SHARE = 1 / 8


class Reading(NamedTuple):
    """One engine's gauges."""

    running: float
    waiting: float
    max_running: int | None = None
    role: str = "regular"

    @property
    def is_at_its_most(self) -> bool:
        return self.max_running is not None and self.running >= self.max_running

    @property
    def is_full(self) -> bool:
        return self.waiting > 0 or self.is_at_its_most

    @property
    def unused(self) -> float:
        """How many more it may be able to run. Where that is unknown, as many again."""
        if self.is_full:
            return 0
        as_many_again = self.running + FEW_WAITING
        if self.max_running is None:
            return as_many_again
        return min(as_many_again, self.max_running - self.running)


def first_limit(max_running: int | None, capacity: int | None) -> int:
    return min(capacity or FIRST_LIMIT, max_running or NO_LIMIT)


def next_limit(limit: int, requests: int, per_second: float, readings: Sequence[Reading], has_router: bool) -> int:
    """`requests` are those that have been let through and have not ended, and `per_second` how fast they come."""
    most = _most(readings, per_second)
    if all(reading.is_at_its_most for reading in readings):
        return most
    if has_router:  # It may leave an engine idle until another has a long queue, so that must be allowed to form.
        most = NO_LIMIT

    running = sum(reading.running for reading in readings)
    waiting = sum(reading.waiting for reading in readings)
    harmless = max(FEW_WAITING * len(readings), running * WAITING_SHARE, per_second * WAITING_SECONDS)
    if _is_a_role_full(readings):
        enough = math.ceil(running + harmless)
        return min(most, enough if waiting > harmless else max(limit, enough))

    if requests < limit:
        return min(most, limit)
    return min(most, limit + math.ceil(sum(reading.unused for reading in readings)))


def _most(readings: Sequence[Reading], per_second: float) -> int:
    if any(reading.max_running is None for reading in readings):
        return NO_LIMIT
    return sum(reading.max_running or 0 for reading in readings) + int(per_second * TRAVEL_SECONDS)


def _is_a_role_full(readings: Sequence[Reading]) -> bool:
    roles = {reading.role for reading in readings}
    return any(all(reading.is_full for reading in readings if reading.role == role) for role in roles)
