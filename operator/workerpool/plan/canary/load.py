"""How much of a revision's time between tokens comes from having more load than the other.

Beside one busy cell, a canary with a tenth of the requests has far smaller batches, which can hide a slower engine.
Beside many cells, its one can be swamped for minutes. A revision's own replies show how its pace depends on its load,
and a line through them leads to the other's load.
"""

import math

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, LoadSums
from workerpool.plan.canary import confidence
from workerpool.plan.canary.confidence import Histogram

FEWEST_REPLIES = 40
# The line is taken to be flatter than it was measured by so many standard errors, so that noise gives it no slope.
STANDARD_ERRORS = 2
# The variance of the square root of a count of chance arrivals, whatever their number.
COUNTING_VARIANCE = 1 / 4
# Wherever the line leads, a revision is not taken to be faster than this quantile of its own times.
BEST_SEEN = 0.01


def handicap(sums: LoadSums, times: Histogram) -> float:
    """How many times slower a revision's median is than at the other's load. It is 1 if the other has more."""
    if sums.replies < FEWEST_REPLIES or not times:
        return 1
    more_load = (sums.load - sums.other_load) / sums.replies
    if more_load <= 0:
        return 1

    by_line = math.pow(2, _slope(sums) * more_load / BUCKETS_PER_DOUBLING)
    most = confidence.quantile_seconds(times, 0.5) / confidence.quantile_seconds(times, BEST_SEEN)
    return min(by_line, most)


def _slope(sums: LoadSums) -> float:
    """The time that a unit of load adds at least, by least squares."""
    mean_load = sums.load / sums.replies
    mean_time = sums.time / sums.replies
    load_variance = sums.load_squared / sums.replies - mean_load**2
    time_variance = sums.time_squared / sums.replies - mean_time**2
    covariance = sums.load_by_time / sums.replies - mean_load * mean_time
    if load_variance < COUNTING_VARIANCE / 100:  # The load has been steady, so nothing shows what it does.
        return 0

    unexplained = max(0, time_variance - covariance**2 / load_variance)
    standard_error = math.sqrt(unexplained * load_variance / sums.replies)
    least_covariance = max(0, covariance - STANDARD_ERRORS * standard_error)
    return least_covariance / _shared_variance(load_variance, sums.replicas)


def _shared_variance(variance: float, replicas: int) -> float:
    """A replica's load also varies by which replica a request happens to reach. The engines feel none of that."""
    by_chance = COUNTING_VARIANCE * (1 - 1 / replicas)
    return max(variance - by_chance, variance / replicas)
