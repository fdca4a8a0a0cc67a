"""Whether a canary is worse than the stable revision, from what the endpoint has counted of both.

Each figure gets an interval that holds however often it is looked at. The canary is worse when its whole interval lies
above the stable revision's and the tolerance. It can be promoted when its sample is large enough and every figure, as
measured, is within the tolerance. Between the two, the comparison goes on.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Comparison, Results
from workerpool.api.serving import Canary, fraction

# The chance that one interval ever misses the truth. There are ten, which makes 1% for a release.
RISK = 0.001
# Below this many requests of a revision, its figures are not compared.
MIN_SAMPLE = 20
# Requests that run together share a queue and a batch, so a thousand of them in one second say little more than one.
INDEPENDENT_LATENCIES_PER_SECOND = 2
# Quantiles, because one very long prompt moves a mean.
QUANTILES = {"median": 0.5, "90th percentile": 0.9}
# How long clients' traffic is watched before it is found to be too little.
WATCH_SECONDS = 10


@dataclass(frozen=True)
class Verdict:
    worse: str
    """In what the canary is worse, if that has been shown."""
    enough: bool
    """Whether there is evidence to promote on."""
    figures: str


@dataclass(frozen=True)
class _Estimate:
    low: float
    measured: float
    high: float


@dataclass(frozen=True)
class _Finding:
    text: str
    beyond_tolerance: bool
    certain: bool


def add(comparisons: Iterable[Comparison]) -> Comparison:
    parts = list(comparisons)
    return Comparison(stable=_sum([part.stable for part in parts]), canary=_sum([part.canary for part in parts]))


def judge(comparison: Comparison, settings: Canary, elapsed_seconds: float = math.inf) -> Verdict:
    """Without `elapsed_seconds`, the time over which the requests were counted, their latencies pass as independent."""
    stable, canary = comparison.stable, comparison.canary
    findings = [*_errors(comparison, settings), *_latencies(comparison, settings, elapsed_seconds)]
    doubts = [finding for finding in findings if finding.beyond_tolerance]
    sampled = _progress(comparison, settings) >= 1
    figures = [
        f"{canary.requests} requests ({canary.probes} probes) against {stable.requests} ({stable.probes} probes)",
        *(finding.text for finding in findings if finding.beyond_tolerance or "percentile" not in finding.text),
    ]
    if not sampled:
        figures.append(f"promotion needs {answers_needed(settings)} answers from the canary")
    elif doubts:
        figures.append("beyond the tolerance, which may still be chance")
    worse = "; ".join(finding.text for finding in doubts if finding.certain)
    return Verdict(worse, sampled and not doubts, "; ".join(figures[:-1] if worse else figures))


def needs_probes(comparison: Comparison, settings: Canary, elapsed_seconds: float) -> bool:
    """Whether the sample, growing as it has so far, will be too small when the duration is over."""
    if elapsed_seconds < min(WATCH_SECONDS, settings.duration_seconds / 5):
        return False
    return _progress(comparison, settings) < min(1, elapsed_seconds / settings.duration_seconds)


def answers_needed(settings: Canary) -> int:
    """The rule of three: 3/p requests without an error show, with 95% confidence, that fewer than p fail."""
    return max(3 * MIN_SAMPLE, math.ceil(3 / max(fraction(settings.error_tolerance), 0.001)))


def _progress(comparison: Comparison, settings: Canary) -> float:
    """The share that has been counted of the sample that promotion needs."""
    stable, canary = comparison.stable, comparison.canary
    # The stable revision need not succeed, or nothing could replace a broken one. The canary must.
    return min(
        stable.requests / MIN_SAMPLE,
        (canary.requests - canary.errors) / answers_needed(settings),
        sum(canary.first_token.values()) / MIN_SAMPLE,
    )


def _sum(parts: list[Results]) -> Results:
    return Results(
        requests=sum(part.requests for part in parts),
        probes=sum(part.probes for part in parts),
        errors=sum(part.errors for part in parts),
        first_token=sum((Counter(part.first_token) for part in parts), Counter[int]()),
        between_tokens=sum((Counter(part.between_tokens) for part in parts), Counter[int]()),
    )


def _errors(comparison: Comparison, settings: Canary) -> Iterator[_Finding]:
    if min(comparison.stable.requests, comparison.canary.requests) < MIN_SAMPLE:
        return
    old, new = _error_rate(comparison.stable), _error_rate(comparison.canary)
    tolerance = fraction(settings.error_tolerance)
    yield _Finding(
        f"{new.measured:.1%} of requests failed against {old.measured:.1%}",
        beyond_tolerance=new.measured > old.measured + tolerance,
        certain=new.low > old.high + tolerance,
    )


def _latencies(comparison: Comparison, settings: Canary, elapsed_seconds: float) -> Iterator[_Finding]:
    factor = 1 + fraction(settings.latency_tolerance)
    for name, stable, canary in (
        ("time to first token", comparison.stable.first_token, comparison.canary.first_token),
        ("time between tokens", comparison.stable.between_tokens, comparison.canary.between_tokens),
    ):
        if min(sum(stable.values()), sum(canary.values())) < MIN_SAMPLE:
            continue
        for label, quantile in QUANTILES.items():
            old, new = _quantile(stable, quantile, elapsed_seconds), _quantile(canary, quantile, elapsed_seconds)
            yield _Finding(
                f"{label} {name} {_duration(new.measured)} against {_duration(old.measured)}",
                beyond_tolerance=new.measured > old.measured * factor,
                certain=new.low > old.high * factor,
            )


def _error_rate(results: Results) -> _Estimate:
    measured = min(1, results.errors / results.requests)

    def furthest(ruled_out: float) -> float:
        possible = measured
        for _ in range(20):
            middle = (possible + ruled_out) / 2
            if 0 < middle < 1 and _plausible(middle, measured, results.requests):
                possible = middle
            else:
                ruled_out = middle
        return ruled_out

    return _Estimate(furthest(0), measured, furthest(1))


def _quantile(histogram: Mapping[int, int], quantile: float, elapsed_seconds: float) -> _Estimate:
    """The quantile can be any time that could have that share of all requests below it."""
    total = sum(histogram.values())
    sample = min(total, max(0, elapsed_seconds) * INDEPENDENT_LATENCIES_PER_SECOND)
    low = 0 if _plausible(quantile, 0, sample) else math.inf
    measured, below = math.inf, 0
    for bucket, count in sorted(histogram.items()):
        seconds, below = 2 ** (bucket / BUCKETS_PER_DOUBLING), below + count
        plausible = _plausible(quantile, below / total, sample)
        if below / total >= quantile:
            low, measured = min(low, seconds), min(measured, seconds)
            if not plausible:
                return _Estimate(low, measured, seconds)
        elif plausible:
            low = min(low, seconds)
    return _Estimate(low, measured, math.inf)


def _plausible(chance: float, seen: float, sample: float) -> bool:
    """Whether something with this chance could have happened in the share `seen` of a sample.

    This is Robbins's confidence sequence: (n + 1) times the binomial probability of what was seen ever falls to RISK,
    at any n, with a probability of at most RISK.
    """
    hits, misses = seen * sample, (1 - seen) * sample
    ways = math.lgamma(sample + 2) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
    return ways + hits * math.log(chance) + misses * math.log1p(-chance) > math.log(RISK)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
