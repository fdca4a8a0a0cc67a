"""Estimates how many cells the arriving requests would keep fully busy, and how far that figure swings."""

from math import exp
from typing import NamedTuple

# How far back each moving average looks. The first two are shorter for cells that start within seconds.
NOW_SECONDS = 15.0
LEVEL_SECONDS = 90.0
COST_SECONDS = 300.0
USUAL_SECONDS = 1800.0
EARLIER_COLD_STARTS = 2
DRAIN_SECONDS = 60.0  # A queue is worked off in this time, or in a cold start if that is shorter.
NONE = 1e-9  # An average that has faded below this is too small to divide by.


class Usage(NamedTuple):
    """One sample, summed over the cells."""

    busy: float
    """In cells."""
    running: float
    queued: float
    arrivals: float
    """A second."""
    limit: float
    """The requests that one cell runs at once."""


class Cost(NamedTuple):
    """Averages that say what a request costs: a share of a cell, for as long as it runs."""

    busy: float = 0.0
    running: float = 0.0
    arrivals: float = 0.0

    def cells(self, requests: float, within: float, limit: float) -> float:
        """The cells that take on so many more requests within that time."""
        if self.running < NONE:
            return requests / limit
        # By Little's law a request lasts running / arrivals. Without arrivals, as when clients bypass the endpoint,
        # it seems to last for ever, which errs toward more cells.
        return requests * self.busy / max(self.running, self.arrivals * within)


class DemandEstimate(NamedTuple):
    """In cells, but for the last two."""

    now: float
    level: float
    earlier: float
    """About what was known when a cell that is ready now had to be started."""
    usual: float
    variance: float
    """Of `now` around `earlier`."""
    falls: float
    """The part of that variance in which demand fell. One step up has none, and bursts have much."""
    with_queue: float
    """The busy cells, and those that would work off their queue."""
    busy: float
    in_flight: float
    cost: Cost


def next_demand(
    last: DemandEstimate | None, usage: Usage, seconds: float, complete: bool, cold_start: float
) -> DemandEstimate:
    def average(mean: float, value: float, over: float) -> float:
        return value + (mean - value) * exp(-seconds / over)

    busy, running, queued, arrivals, limit = usage
    in_flight = running + queued
    if last is None:
        last = _first_demand(busy, in_flight)

    cost = last.cost
    if complete:
        cost = Cost(
            average(cost.busy, busy, COST_SECONDS),
            average(cost.running, running, COST_SECONDS),
            average(cost.arrivals, arrivals, COST_SECONDS),
        )
    else:  # A lower bound can only raise an average.
        busy = max(busy, last.busy)
        in_flight = max(in_flight, last.in_flight)

    # Full cells cannot show more work, so what they fail to do is read from the growth of the requests in flight.
    short = max(2.0, min(NOW_SECONDS, cold_start))
    mean_busy = average(last.busy, busy, short)
    mean_in_flight = average(last.in_flight, in_flight, short)
    now = max(0.0, mean_busy + cost.cells(in_flight - mean_in_flight, short, limit))

    with_queue = max(mean_busy, min(busy, running / limit))
    with_queue += cost.cells(queued, min(DRAIN_SECONDS, cold_start), limit)

    level = average(last.level, now, min(LEVEL_SECONDS, 5 * max(short, cold_start)))
    earlier = average(last.earlier, now, 60 + EARLIER_COLD_STARTS * cold_start)
    usual = average(last.usual, now, USUAL_SECONDS)

    swing = now - earlier
    variance = average(last.variance, swing**2, USUAL_SECONDS)
    falls = average(last.falls, min(0.0, swing) ** 2, USUAL_SECONDS)
    return DemandEstimate(now, level, earlier, usual, variance, falls, with_queue, mean_busy, mean_in_flight, cost)


def _first_demand(busy: float, in_flight: float) -> DemandEstimate:
    """As if the load had always been that of the first sample."""
    return DemandEstimate(
        now=busy,
        level=busy,
        earlier=busy,
        usual=busy,
        variance=0.0,
        falls=0.0,
        with_queue=busy,
        busy=busy,
        in_flight=in_flight,
        cost=Cost(),
    )
