"""Tests a learned capacity again.

A group that is sized by too low a capacity never gives a cell more than that, so nothing would ever correct it. The
capacity is therefore raised step by step, and the group shrinks with it, until a cell has a queue again. If the limit
was true, that costs a queue for one cold start, so each test that finds a limit doubles the wait for the next.
"""

from typing import NamedTuple

FIRST_WAIT_SECONDS = 900.0
FIRST_WAIT_COLD_STARTS = 10
MOST_DOUBLINGS = 4
STEP = 1.25  # It is beyond the tolerance of capacity.py, so that a queue at the old limit takes the step back.
STEP_SECONDS = 180.0


class Retest(NamedTuple):
    since: float | None = None
    """When a queue last showed the limit or, during a test, when the capacity was last raised."""
    tested: float | None = None
    """During a test, the capacity before it."""
    doublings: int = 0


def limit_found(last: Retest, now: float) -> Retest:
    if last.tested is None:
        return Retest(now, None, last.doublings)
    return Retest(now, None, min(last.doublings + 1, MOST_DOUBLINGS))


def raise_when_due(capacity: float, last: Retest, now: float, cold_start: float, most: float) -> tuple[float, Retest]:
    """`most` is the engine's own limit, which needs no test."""
    if last.since is None:
        return capacity, last._replace(since=now)
    wait = STEP_SECONDS
    if last.tested is None:
        wait = max(FIRST_WAIT_SECONDS, FIRST_WAIT_COLD_STARTS * cold_start) * 2**last.doublings
    if now < last.since + wait or capacity >= most:
        return capacity, last
    return min(capacity * STEP, most), Retest(now, last.tested or capacity, last.doublings)
