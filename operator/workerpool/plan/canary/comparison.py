"""Whether a canary is worse than the stable revision, from what the endpoint has counted of both.

Each figure gets an interval that holds however often it is looked at. The canary is worse when its whole interval lies
above the stable revision's and the tolerance. It can be promoted when its sample is large enough and every figure, as
measured, is within the tolerance. Between the two the comparison goes on, and the burden of proof shifts with time:

    until the overtime ends    a figure must be shown to be beyond the tolerance
    after that                 it must be measured beyond the tolerance, and shown to be worse than the stable one
    at the deadline            it must still be in doubt

More data dissolves a doubt that chance has made, so no single look has to tell chance from a fault.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from workerpool.api.endpoint_table import Comparison, LoadSums, Results, Times, sum_of_histograms
from workerpool.api.serving import Canary, fraction
from workerpool.plan.canary import confidence, load
from workerpool.plan.canary.confidence import Histogram

MIN_SAMPLE = 20
# A kind of request is compared once the stable revision has had so many of it.
MIN_OF_A_KIND = 5
# Requests that run together share a queue and a batch, so a thousand of them in one second say little more than one.
INDEPENDENT_LATENCIES_PER_SECOND = 2
INDEPENDENT_ERRORS_PER_SECOND = 10
# The slowest requests come in spells, while a cell works off a burst.
INDEPENDENT_TAILS_PER_SECOND = 0.5
# Quantiles, because one very long prompt moves a mean. Each is compared once MIN_SAMPLE requests lie on either side.
FASTEST, MEDIAN, TAIL = 0.1, 0.5, 0.9
NOTABLE_HANDICAP = 1.02  # Status does not mention a smaller one.
# At the same load for each cell, the longest waits are longer at one cell than at many among which a router can choose.
QUEUE_ALLOWANCE = 2
BATCH_ALLOWANCE = 1.4  # Its largest batches are larger too.
# Filling its cache slows all of a canary's requests at first. Proof needs twice the limit after this long, a tenth more
# than the limit after ten times as long, and so on.
SETTLING_SECONDS = 15
# The conversations that a canary takes over must all be prefilled again, so its first queue can be of any length.
FIRST_QUEUE_SECONDS = 120
# Promotion waits for these odds that the canary fails about as often as the stable revision, not two tolerances more.
PROMOTION_ODDS = 100
# Clients that send less than this would give the canary next to nothing, however long it waited.
FEWEST_REQUESTS_PER_SECOND = 1 / 60
# How long clients' traffic is watched before it is found to be too little.
WATCH_SECONDS = 10
# How long after the duration a rollback needs proof that the tolerance is exceeded.
OVERTIME_SECONDS = 1800
# Promotion waits no longer than that to rule out errors in clients' requests, nor longer than so many more durations.
MORE_DURATIONS = 6
# A doubt may last so many times as long, and so may the wait for clients' times.
OVERTIMES_TO_DEADLINE = 4
# In a small sample one error is beyond the tolerance. Errors are a doubt at these odds against chance.
DOUBT_ODDS = 20
# So is failing this much more of the requests, however few they were.
GROSS_ERRORS = 0.5


class _Evidence(IntEnum):
    """What speaks against the canary in one figure. From CHANCE on, the figure is measured beyond the tolerance."""

    NONE = 0
    CHANCE = 1
    """Chance often does as much."""
    DOUBT = 2
    WORSE = 3
    """It is shown to be worse than the stable revision's."""
    TOO_BAD = 4
    """It is shown to be worse by more than the tolerance."""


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
    evidence: _Evidence
    main: bool = True
    """Whether status gives it even when it is within the tolerance."""


@dataclass(frozen=True)
class _Alike:
    """Both revisions' times, as if they had had the same requests."""

    stable: Histogram
    canary: Histogram
    stable_sample: int
    canary_sample: int
    stable_handicap: float = 1
    """How many times slower it is for having more load than the other."""
    canary_handicap: float = 1

    @property
    def sample(self) -> int:
        return min(self.stable_sample, self.canary_sample)


def add(comparisons: Iterable[Comparison]) -> Comparison:
    """The sum of what the replicas have counted."""
    given = list(comparisons)
    parts = [part for part in given if part.seconds is not None]
    if not parts:
        # Replicas from before an upgrade miss failures and split conversations. Only the errors that they saw are true.
        return Comparison(stable=_counts([old.stable for old in given]), canary=_counts([old.canary for old in given]))
    return Comparison(
        stable=_sum([part.stable for part in parts]),
        canary=_sum([part.canary for part in parts]),
        stable_probes=_sum([part.stable_probes for part in parts]),
        canary_probes=_sum([part.canary_probes for part in parts]),
        seconds=max(part.seconds or 0 for part in parts),
    )


def judge(comparison: Comparison, settings: Canary, elapsed_seconds: float) -> Verdict:
    """`elapsed_seconds` is the time since the comparison began. Replicas that restarted have counted for less."""
    seconds = _counted_seconds(comparison, elapsed_seconds)
    sample = _sample_text(comparison)
    findings = list(_findings(comparison, settings, seconds))
    figures = _join(sample, [finding for finding in findings if finding.main or finding.evidence])
    to_hold, to_roll_back = _evidence_needed(settings, seconds)

    if shown := _with_evidence(findings, _Evidence.TOO_BAD):
        return Verdict(_join(sample, shown), False, figures)
    if lasting := _with_evidence(findings, to_roll_back):
        cause = f"{_join(sample, lasting)}, still beyond the tolerance after {seconds / 60:.0f} min"
        return Verdict(cause, False, figures)

    if _progress(comparison, settings) < 1:
        return Verdict("", False, f"{figures}; promotion needs {answers_needed(settings)} good answers")
    if doubts := _with_evidence(findings, to_hold):
        return Verdict("", False, f"{_join(sample, doubts)}, which is beyond the tolerance but may be chance")
    if awaited := _awaited(comparison, settings, seconds):
        return Verdict("", False, f"{figures}; promotion waits for {awaited}")
    return Verdict("", True, figures)


def needs_probes(comparison: Comparison, settings: Canary, elapsed_seconds: float) -> bool:
    """Whether the sample, growing as it has so far, will be too small when the duration is over."""
    seconds = _counted_seconds(comparison, elapsed_seconds)
    if seconds < min(WATCH_SECONDS, settings.duration_seconds / 5):
        return False
    # Few of the first requests are timed, however many come. Probes would add to the load of a canary that is busy.
    due = min(1, seconds / settings.duration_seconds)
    if due < 0.5:
        return _progress_of_answers(comparison, settings) < due
    return _progress(comparison, settings) < due


def answers_needed(settings: Canary) -> int:
    """The rule of three: 3/p requests without an error show, with 95% confidence, that fewer than p fail."""
    return max(3 * MIN_SAMPLE, math.ceil(3 / _least_tolerance(settings)))


def _evidence_needed(settings: Canary, seconds: float) -> tuple[_Evidence, _Evidence]:
    """What holds a promotion back by now, and what rolls the release back."""
    overtime = seconds - settings.duration_seconds
    if overtime < OVERTIME_SECONDS:
        return _Evidence.CHANCE, _Evidence.TOO_BAD
    if overtime < OVERTIMES_TO_DEADLINE * OVERTIME_SECONDS:
        return _Evidence.DOUBT, _Evidence.WORSE
    return _Evidence.DOUBT, _Evidence.DOUBT


def _with_evidence(findings: Iterable[_Finding], least: _Evidence) -> list[_Finding]:
    return [finding for finding in findings if finding.evidence >= least]


def _least_tolerance(settings: Canary) -> float:
    """No sample could show that a tolerance of 0% is met."""
    return max(fraction(settings.error_tolerance), 0.001)


def _counted_seconds(comparison: Comparison, elapsed_seconds: float) -> float:
    if comparison.seconds is None:
        return elapsed_seconds
    return min(elapsed_seconds, comparison.seconds)


def _progress(comparison: Comparison, settings: Canary) -> float:
    """The share that has been counted of the sample that promotion needs."""
    timed = _timed(comparison.canary) + _timed(comparison.canary_probes)
    return min(_progress_of_answers(comparison, settings), timed / _sample_needed(MEDIAN))


def _progress_of_answers(comparison: Comparison, settings: Canary) -> float:
    stable, canary = (comparison.stable, comparison.stable_probes), (comparison.canary, comparison.canary_probes)
    # The stable revision need not succeed, or nothing could replace a broken one. The canary must.
    return min(
        sum(each.requests for each in stable) / MIN_SAMPLE,
        sum(each.requests - each.errors for each in canary) / answers_needed(settings),
    )


def _timed(results: Results) -> int:
    """A reply that is not streamed has only one of the two times."""
    return max(sum(results.first_token.values()), sum(results.between_tokens.values()))


def _sample_needed(quantile: float) -> int:
    return round(MIN_SAMPLE / min(quantile, 1 - quantile))


def _awaited(comparison: Comparison, settings: Canary, seconds: float) -> str:
    """What must still be counted. While there are clients, probes cannot stand in for them."""
    stable, canary = comparison.stable, comparison.canary
    overtime = seconds - settings.duration_seconds
    patience = min(OVERTIME_SECONDS, MORE_DURATIONS * settings.duration_seconds)

    if stable.requests + canary.requests <= FEWEST_REQUESTS_PER_SECOND * seconds:
        if overtime < patience and _may_fail_too_often(comparison.stable_probes, comparison.canary_probes, settings):
            return "more probes"
        return ""
    if overtime < patience and _may_fail_too_often(stable, canary, settings):
        return "more of the clients' requests"
    if overtime < OVERTIMES_TO_DEADLINE * patience and _lacks_times(stable, canary):
        return f"the times of {_sample_needed(MEDIAN)} of the clients' requests"
    return ""


def _may_fail_too_often(stable: Results, canary: Results, settings: Canary) -> bool:
    old = stable.errors / max(1, stable.requests)
    tolerance = _least_tolerance(settings)
    as_many, too_many = old + tolerance / 4, old + 2 * tolerance
    if too_many >= 1:
        return False
    return confidence.log_odds(canary.errors, canary.requests, as_many, too_many) < math.log(PROMOTION_ODDS)


def _lacks_times(stable: Results, canary: Results) -> bool:
    """Probes are too short to show a slow prefill or a lost cache. A broken revision has no times to wait for."""
    needed = _sample_needed(MEDIAN)
    if _timed(stable) < needed:
        return False
    return all(_alike(stable, canary, figure).sample < needed for figure in ("first_token", "between_tokens"))


def _findings(comparison: Comparison, settings: Canary, seconds: float) -> Iterator[_Finding]:
    # Probes are shorter than clients' requests, and make up more of the canary's sample than of the other.
    stable, canary, latencies = comparison.stable, comparison.canary, []
    if stable.requests and canary.requests:
        yield _errors("requests", stable, canary, settings, seconds)
        latencies = list(_latencies("requests", stable, canary, settings, seconds))
        yield from latencies
    stable, canary = comparison.stable_probes, comparison.canary_probes
    if stable.requests and canary.requests:
        yield _errors("probes", stable, canary, settings, seconds)
        # Probes load a canary's few cells more than the others, so their times give way once clients' have a tail.
        if all(finding.main for finding in latencies):
            yield from _latencies("probes", stable, canary, settings, seconds)


def _errors(what: str, stable: Results, canary: Results, settings: Canary, seconds: float) -> _Finding:
    old, new = stable.errors / stable.requests, canary.errors / canary.requests
    tolerance = fraction(settings.error_tolerance)
    text = f"{new:.1%} of {what} failed against {old:.1%}"
    if new <= old + tolerance:
        return _Finding(text, _Evidence.NONE)

    most = seconds * INDEPENDENT_ERRORS_PER_SECOND
    new_at_least = confidence.share_bound(new, min(canary.requests, most), towards=0)
    old_at_most = confidence.share_bound(old, min(stable.requests, most), towards=1)
    if new_at_least > old_at_most + tolerance:
        return _Finding(text, _Evidence.TOO_BAD)

    evidence = _evidence_of_more_errors(stable, canary)
    if new - old >= GROSS_ERRORS:
        evidence = max(evidence, _Evidence.DOUBT)
    return _Finding(text, evidence)


def _evidence_of_more_errors(stable: Results, canary: Results) -> _Evidence:
    """If the revisions are alike, the canary has the same share of the errors as of the requests.

    That holds through an outage of both too. A burst at the canary may have one cause, and weighs as one error.
    """
    errors = stable.errors + canary.errors
    expected = canary.requests / (stable.requests + canary.requests)
    seen = canary.errors / errors
    sample = (canary.bursts or canary.errors) / seen

    if not confidence.is_plausible(expected, seen, sample):
        return _Evidence.WORSE
    if confidence.log_odds(seen * sample, sample, seen, expected) >= math.log(DOUBT_ODDS):
        return _Evidence.DOUBT
    return _Evidence.CHANCE


def _latencies(what: str, stable: Results, canary: Results, settings: Canary, seconds: float) -> Iterator[_Finding]:
    first_token = _alike(stable, canary, "first_token")
    uncrowded = _alike(stable, _without_crowded(canary), "first_token")
    between_tokens = _alike(stable, canary, "between_tokens")
    with_load = replace(
        between_tokens,
        stable_handicap=load.handicap(stable.loads, between_tokens.stable),
        canary_handicap=load.handicap(canary.loads, between_tokens.canary),
    )
    for name, times, quantile, allowance in (
        ("median time to first token", first_token, MEDIAN, 1),
        ("median time between tokens", with_load, MEDIAN, 1),
        # Less load can hide a slower engine from the median. The fastest requests met little load on either side.
        ("10th percentile time to first token", first_token, FASTEST, 1),
        ("10th percentile time between tokens", between_tokens, FASTEST, 1),
        ("90th percentile time to first token", uncrowded, TAIL, QUEUE_ALLOWANCE),
        ("90th percentile time between tokens", between_tokens, TAIL, BATCH_ALLOWANCE),
    ):
        if times.sample < _sample_needed(quantile):
            continue
        factor = (1 + fraction(settings.latency_tolerance)) * allowance
        finding = _latency(f"{what}' {name}", times, quantile, factor, seconds)
        if name.endswith("first token") and seconds < FIRST_QUEUE_SECONDS:
            finding = replace(finding, evidence=min(finding.evidence, _Evidence.DOUBT))
        yield finding


def _latency(name: str, times: _Alike, quantile: float, factor: float, seconds: float) -> _Finding:
    old = confidence.quantile_seconds(times.stable, quantile)
    new = confidence.quantile_seconds(times.canary, quantile)
    text, main = f"{name} was {_duration(new)} against {_duration(old)}", quantile == MEDIAN
    old /= times.stable_handicap
    if times.stable_handicap >= NOTABLE_HANDICAP:
        text += f", or {_duration(old)} at the canary's load"
    if new <= old * factor:
        return _Finding(text, _Evidence.NONE, main)

    per_second = INDEPENDENT_LATENCIES_PER_SECOND if quantile == MEDIAN else INDEPENDENT_TAILS_PER_SECOND
    most = max(1, seconds * per_second)
    new_at_least = confidence.quantile_at_least(times.canary, quantile, min(times.canary_sample, most))
    old_at_most = confidence.quantile_at_most(times.stable, quantile, min(times.stable_sample, most))
    old_at_most /= times.stable_handicap
    # A slower engine has more in flight for being slower. So its load can put a rollback off, but earns no promotion.
    if new_at_least / times.canary_handicap > old_at_most * factor * (1 + SETTLING_SECONDS / max(1, seconds)):
        return _Finding(text, _Evidence.TOO_BAD, main)
    if new_at_least > old_at_most:
        return _Finding(text, _Evidence.WORSE, main)
    return _Finding(text, _Evidence.DOUBT, main)


def _alike(stable: Results, canary: Results, figure: str) -> _Alike:
    """Measures each time against the stable revision's median for its kind, and weighs kinds as the canary had them.

    The canary gets whole conversations, so by chance it may have far longer prompts than the stable revision.
    """
    old_times, new_times = defaultdict[int, float](float), defaultdict[int, float](float)
    medians = Counter[int]()
    old_kinds, old_sample = _kinds(stable), 0
    for kind, times in _kinds(canary).items():
        if kind not in old_kinds:
            continue
        old, new = getattr(old_kinds[kind], figure), getattr(times, figure)
        old_count, new_count = sum(old.values()), sum(new.values())
        if old_count < MIN_OF_A_KIND or not new_count:
            continue
        median = confidence.quantile_bucket(old, MEDIAN)
        medians[median] += new_count
        old_sample += old_count
        for bucket, count in old.items():
            old_times[bucket - median] += count * new_count / old_count
        for bucket, count in new.items():
            new_times[bucket - median] += count
    # Status gives them as the times of a typical request.
    typical = confidence.quantile_bucket(medians, MEDIAN) if medians else 0
    return _Alike(_shifted(old_times, typical), _shifted(new_times, typical), old_sample, medians.total())


def _without_crowded(canary: Results) -> Results:
    """A single cell fills up in bursts that many cells would spread. The queue that it has then is not its fault."""
    kinds = {}
    for kind, times in _kinds(canary).items():
        kinds[kind] = Times(first_token=Counter(times.first_token) - Counter(times.crowded))
    return Results(kinds=kinds)


def _kinds(results: Results) -> Mapping[str, Times]:
    return results.kinds or {"": results}


def _shifted(histogram: Histogram, buckets: int) -> Histogram:
    return {bucket + buckets: count for bucket, count in histogram.items()}


def _counts(parts: Sequence[Results]) -> Results:
    return Results(
        requests=sum(part.requests for part in parts),
        errors=sum(part.errors for part in parts),
        bursts=sum(part.bursts for part in parts),
    )


def _sum(parts: Sequence[Results]) -> Results:
    by_kind = defaultdict[str, list[Times]](list)
    for part in parts:
        for kind, times in part.kinds.items():
            by_kind[kind].append(times)
    kinds = {kind: Times(**_sum_of_times(times)) for kind, times in by_kind.items()}
    loads = sum((part.loads for part in parts), LoadSums())
    return _counts(parts).model_copy(update={"kinds": kinds, "loads": loads, **_sum_of_times(parts)})


def _sum_of_times(parts: Sequence[Times]) -> dict[str, Any]:
    return {
        "first_token": sum_of_histograms(part.first_token for part in parts),
        "between_tokens": sum_of_histograms(part.between_tokens for part in parts),
        "crowded": sum_of_histograms(part.crowded for part in parts),
    }


def _sample_text(comparison: Comparison) -> str:
    counts = f"{comparison.canary.requests} requests against {comparison.stable.requests}"
    if comparison.stable_probes.requests or comparison.canary_probes.requests:
        counts += f" and {comparison.canary_probes.requests} probes against {comparison.stable_probes.requests}"
    return f"the canary had {counts} on the old revision"


def _join(sample: str, findings: Iterable[_Finding]) -> str:
    return "; ".join([sample, *(finding.text for finding in findings)])


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
