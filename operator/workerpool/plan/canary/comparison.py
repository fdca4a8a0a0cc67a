"""Whether a canary is worse than the stable revision, from what the endpoint has counted of both.

Each figure gets an interval that holds however often it is looked at. The canary is worse when its whole interval lies
above the stable revision's and the tolerance. It can be promoted when its sample is large enough and every figure, as
measured, is within the tolerance. Between the two the comparison goes on, and in the end doubt counts against it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Comparison, Results
from workerpool.api.serving import Canary, fraction

# The chance that one interval ever misses the truth. There are twenty, which makes 1% for a release.
RISK = 0.0005
MIN_SAMPLE = 20
# Requests that run together share a queue and a batch, so a thousand of them in one second say little more than one.
INDEPENDENT_LATENCIES_PER_SECOND = 2
# Quantiles, because one very long prompt moves a mean. Each is compared once MIN_SAMPLE requests lie above it.
MEDIAN, TAIL = 0.5, 0.9
# At the same load for each cell, the longest waits are longer at one cell than at many among which a router can choose.
QUEUE_ALLOWANCE = 2
# How long clients' traffic is watched before it is found to be too little.
WATCH_SECONDS = 10
# How long after the duration a figure may stay beyond the tolerance without being shown to be so.
OVERTIME_SECONDS = 1800


@dataclass(frozen=True)
class Verdict:
    worse: str
    """In what the canary is worse, if that has been shown."""
    enough: bool
    """Whether there is evidence to promote on."""
    figures: str


@dataclass(frozen=True)
class _Finding:
    text: str
    sample: int
    beyond_tolerance: bool
    certain: bool
    main: bool = True
    """Whether status gives it even when it is within the tolerance."""


def add(comparisons: Iterable[Comparison]) -> Comparison:
    parts = list(comparisons)
    return Comparison(**{name: _sum(*(getattr(part, name) for part in parts)) for name in Comparison.model_fields})


def judge(comparison: Comparison, settings: Canary, elapsed_seconds: float) -> Verdict:
    """`elapsed_seconds` is the time over which the requests were counted."""
    counts, findings = [], list[_Finding]()
    # Probes are shorter than clients' requests, and make up more of the canary's sample than of the other.
    for kind, stable, canary in (
        ("requests", comparison.stable, comparison.canary),
        ("probes", comparison.stable_probes, comparison.canary_probes),
    ):
        if kind == "requests" or stable.requests or canary.requests:
            counts.append(f"{canary.requests} {kind} against {stable.requests}")
        findings += _errors(kind, stable, canary, settings)
        findings += _latencies(kind, stable, canary, settings, elapsed_seconds)
    sample = f"the canary had {' and '.join(counts)} on the old revision"
    doubts = [finding for finding in findings if finding.beyond_tolerance]
    figures = "; ".join([sample, *(finding.text for finding in findings if finding.main or finding in doubts)])
    if shown := [finding.text for finding in doubts if finding.certain]:
        return Verdict("; ".join([sample, *shown]), False, figures)
    if _progress(comparison, settings) < 1:
        return Verdict("", False, f"{figures}; promotion needs {answers_needed(settings)} good answers")
    if overtime := elapsed_seconds >= settings.duration_seconds + OVERTIME_SECONDS:
        # Clients may never send enough to settle a doubt about a handful of their requests.
        doubts = [finding for finding in doubts if finding.sample >= answers_needed(settings)]
    if not doubts:
        return Verdict("", True, figures)
    doubted = "; ".join([sample, *(finding.text for finding in doubts)])
    if overtime:
        return Verdict(f"{doubted}, still beyond the tolerance after {elapsed_seconds / 60:.0f} min", False, figures)
    return Verdict("", False, f"{doubted}, which is beyond the tolerance but may be chance")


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
    stable, canary = (comparison.stable, comparison.stable_probes), (comparison.canary, comparison.canary_probes)
    # A reply that is not streamed has only one of the two times.
    timed = sum(max(sum(each.first_token.values()), sum(each.between_tokens.values())) for each in canary)
    # The stable revision need not succeed, or nothing could replace a broken one. The canary must.
    return min(
        sum(each.requests for each in stable) / MIN_SAMPLE,
        sum(each.requests - each.errors for each in canary) / answers_needed(settings),
        timed / (2 * MIN_SAMPLE),
    )


def _sum(*parts: Results) -> Results:
    return Results(
        requests=sum(part.requests for part in parts),
        errors=sum(part.errors for part in parts),
        first_token=sum((Counter(part.first_token) for part in parts), Counter[int]()),
        between_tokens=sum((Counter(part.between_tokens) for part in parts), Counter[int]()),
    )


def _errors(kind: str, stable: Results, canary: Results, settings: Canary) -> Iterator[_Finding]:
    if not (stable.requests and canary.requests):
        return
    old, new = stable.errors / stable.requests, canary.errors / canary.requests
    tolerance = fraction(settings.error_tolerance)
    # One error among a handful of requests would otherwise hold a good release back for long.
    beyond = canary.errors > 1 and new > old + tolerance
    certain = beyond and _bound(new, canary.requests, towards=0) > _bound(old, stable.requests, towards=1) + tolerance
    text = f"{new:.1%} of {kind} failed against {old:.1%}"
    yield _Finding(text, min(stable.requests, canary.requests), beyond, certain)


def _latencies(
    kind: str, stable: Results, canary: Results, settings: Canary, elapsed_seconds: float
) -> Iterator[_Finding]:
    for name, before, after, quantile, allowance in (
        ("median time to first token", stable.first_token, canary.first_token, MEDIAN, 1),
        ("median time between tokens", stable.between_tokens, canary.between_tokens, MEDIAN, 1),
        ("90th percentile time to first token", stable.first_token, canary.first_token, TAIL, QUEUE_ALLOWANCE),
        ("90th percentile time between tokens", stable.between_tokens, canary.between_tokens, TAIL, 1),
    ):
        sample = min(sum(before.values()), sum(after.values()))
        if sample < round(MIN_SAMPLE / (1 - quantile)):
            continue
        old, new = _quantile(before, quantile), _quantile(after, quantile)
        factor = (1 + fraction(settings.latency_tolerance)) * allowance
        beyond, bounds = new > old * factor, (quantile, elapsed_seconds)
        certain = beyond and _at_least(after, *bounds) > _at_most(before, *bounds) * factor
        text = f"{kind}' {name} was {_duration(new)} against {_duration(old)}"
        yield _Finding(text, sample, beyond, certain, main=quantile == MEDIAN)


def _bound(seen: float, sample: int, towards: float) -> float:
    """The end of the interval of an error rate."""
    possible, ruled_out = seen, towards
    for _ in range(20):
        middle = (possible + ruled_out) / 2
        if 0 < middle < 1 and _plausible(middle, seen, sample):
            possible = middle
        else:
            ruled_out = middle
    return ruled_out


def _quantile(histogram: Mapping[int, int], quantile: float) -> float:
    return next(seconds for seconds, share in _shares_up_to(histogram) if share >= quantile)


def _at_least(histogram: Mapping[int, int], quantile: float, elapsed_seconds: float) -> float:
    """The quantile can be any time that could have that share of all requests below it."""
    sample, times = _independent(histogram, elapsed_seconds), _shares_up_to(histogram)
    return next(seconds for seconds, share in times if share >= quantile or _plausible(quantile, share, sample))


def _at_most(histogram: Mapping[int, int], quantile: float, elapsed_seconds: float) -> float:
    sample, times = _independent(histogram, elapsed_seconds), _shares_up_to(histogram)
    ruled_out = (seconds for seconds, share in times if share >= quantile and not _plausible(quantile, share, sample))
    return next(ruled_out, math.inf)


def _independent(histogram: Mapping[int, int], elapsed_seconds: float) -> float:
    return min(sum(histogram.values()), max(0, elapsed_seconds) * INDEPENDENT_LATENCIES_PER_SECOND)


def _shares_up_to(histogram: Mapping[int, int]) -> Iterator[tuple[float, float]]:
    """Each time, from 0, with the share of the requests that took no longer."""
    total, below = sum(histogram.values()), 0
    yield 0, 0
    for bucket, count in sorted(histogram.items()):
        below += count
        yield 2 ** (bucket / BUCKETS_PER_DOUBLING), below / total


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
