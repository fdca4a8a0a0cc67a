"""Whether requests wait for a group that cannot grow. The status says so, and must not flicker with each burst."""

from typing import NamedTuple

from workerpool.plan.autoscaling.load import LoadSample, PolicySettings

STEADY_SECONDS = 5  # for which the samples must agree before the answer changes


class Overload(NamedTuple):
    holds: bool = False
    in_doubt_since: float | None = None


def next_overload(last: Overload, sample: LoadSample, settings: PolicySettings) -> Overload:
    is_at_maximum = len(sample.cells) >= settings.max
    seen = is_at_maximum and sum(cell.waiting for cell in sample.cells) > 0
    if seen == last.holds:
        return Overload(seen)
    since = sample.time if last.in_doubt_since is None else last.in_doubt_since
    if sample.time - since >= STEADY_SECONDS:
        return Overload(seen)
    return Overload(last.holds, since)
