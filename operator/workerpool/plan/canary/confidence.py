"""What a sample shows about a share or a quantile. A histogram is one of the endpoint's, of times."""

import math
from collections.abc import Callable, Iterator, Mapping

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING

# The chance that one interval ever misses the truth. A release has some twenty, and they rarely come near that.
RISK = 0.0005

Histogram = Mapping[int, float]


def is_plausible(chance: float, seen: float, sample: float) -> bool:
    """Whether something with this chance could have happened in the share `seen` of a sample.

    This is Robbins's confidence sequence: (n + 1) times the binomial probability of what was seen ever falls to RISK,
    at any n, with a probability of at most RISK.
    """
    hits, misses = seen * sample, (1 - seen) * sample
    ways = math.lgamma(sample + 2) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
    return ways + hits * math.log(chance) + misses * math.log1p(-chance) > math.log(RISK)


def share_bound(seen: float, sample: float, towards: float) -> float:
    """One end of a share's interval."""
    return _boundary(seen, towards, lambda chance: is_plausible(chance, seen, sample))


def log_odds(hits: float, sample: float, chance: float, other_chance: float) -> float:
    """How much more likely the hits are at `chance` than at the other, as in Wald's sequential test."""
    odds = hits * math.log(chance / other_chance)
    if hits < sample:
        odds += (sample - hits) * math.log((1 - chance) / (1 - other_chance))
    return odds


def quantile_bucket(histogram: Histogram, quantile: float) -> int:
    return next(bucket for bucket, share in _shares_up_to(histogram) if share >= quantile)


def quantile_seconds(histogram: Histogram, quantile: float) -> float:
    """A bucket is 9% wide, which is a third of the default tolerance. So its times are taken to be spread evenly."""
    below = 0.0
    for bucket, share in _shares_up_to(histogram):
        if share >= quantile:
            return seconds_of(bucket - 0.5 + (quantile - below) / (share - below))
        below = share
    return math.inf


def quantile_at_least(histogram: Histogram, quantile: float, sample: float) -> float:
    """The quantile can be any time that could have that share of all requests below it."""
    if is_plausible(quantile, 0, sample):
        return 0
    return quantile_seconds(histogram, _furthest_seen(quantile, sample, towards=0))


def quantile_at_most(histogram: Histogram, quantile: float, sample: float) -> float:
    if is_plausible(quantile, 1, sample):
        return math.inf
    return quantile_seconds(histogram, _furthest_seen(quantile, sample, towards=1))


def _furthest_seen(chance: float, sample: float, towards: float) -> float:
    """One end of the shares of a sample in which something with this chance could happen."""
    return _boundary(chance, towards, lambda seen: is_plausible(chance, seen, sample))


def _boundary(possible: float, ruled_out: float, is_possible: Callable[[float], bool]) -> float:
    for _ in range(20):
        middle = (possible + ruled_out) / 2
        if 0 < middle < 1 and is_possible(middle):
            possible = middle
        else:
            ruled_out = middle
    return ruled_out


def seconds_of(bucket: float) -> float:
    """A bucket holds the times within half a step of its own."""
    return math.pow(2, bucket / BUCKETS_PER_DOUBLING)


def _shares_up_to(histogram: Histogram) -> Iterator[tuple[int, float]]:
    """Each bucket, with the share of the requests that took no longer."""
    total, below = sum(histogram.values()), 0.0
    for bucket, count in sorted(histogram.items()):
        below += count
        yield bucket, min(1, below / total)
