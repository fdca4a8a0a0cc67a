"""The course of each model's release is in the status. Its verdict is also on the pool's revision."""

from collections.abc import Mapping, Sequence

from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import CanaryStatus, PoolStatus

UNDECIDED = ("Starting", "Comparing")

Canaries = Mapping[str, CanaryStatus]  # by model


def recall(status: PoolStatus) -> dict[str, CanaryStatus]:
    return {canary.model: canary for canary in status.canaries or ()}


def stable_specs(canaries: Canaries) -> dict[str, str]:
    """For each model, the digest of the revision that its stable track is made from."""
    return {model: canary.stable_spec for model, canary in canaries.items()}


def status_fields(canaries: Canaries) -> dict[str, object]:
    return {"canaries": list(canaries.values()) or None}


def record_fields(canaries: Canaries) -> dict[str, object]:
    return {"canaries": [_verdict(canary) for canary in canaries.values()]}


def restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> dict[str, object]:
    canaries = recall(status)
    for canary in records[-1].canaries:
        canaries.setdefault(canary.model, canary)
    return status_fields(canaries)


def urgent(status: PoolStatus) -> object:
    return recall(status)


def awaited(status: PoolStatus) -> object:
    """A promoted release is rolled out only once the API server knows of the promotion."""
    return [canary.state for canary in status.canaries or ()]


def _verdict(canary: CanaryStatus) -> CanaryStatus:
    """Progress is left out, since each change in a record is a write."""
    if canary.state not in UNDECIDED:
        return canary
    return CanaryStatus(model=canary.model, stable_spec=canary.stable_spec, release=canary.release, state="Starting")
