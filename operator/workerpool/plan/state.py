"""Where the features keep what they must remember: in the pool's status, and in the records on its revisions.

A status is lost with `kubectl delete --cascade=orphan` and in a restore from a backup. Most of it follows from the pods
and the spec. What does not, and would change what runs, is recorded too. Each feature's state.py says what that is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import AdapterStatus, JobStatus, Placement, PoolStatus, Start, WeightsStatus
from workerpool.plan.adapters import state as adapters
from workerpool.plan.autoscaling import state as autoscaling
from workerpool.plan.autoscaling.state import AutoscalingState
from workerpool.plan.canary import state as canary
from workerpool.plan.canary.state import Canaries
from workerpool.plan.core.history import Revision, stored_revisions
from workerpool.plan.core.memory import recall
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.job import state as job
from workerpool.plan.weights import state as weights


@dataclass(frozen=True)
class FeatureState:
    """What the features' steps end a pass with."""

    canaries: Canaries
    autoscaling: AutoscalingState
    adapters: Sequence[AdapterStatus]
    job: JobStatus | None
    placement: Placement | None
    weights: Sequence[WeightsStatus]
    starts: Sequence[Start]


def with_state(status: PoolStatus, state: FeatureState) -> PoolStatus:
    fields = canary.status_fields(state.canaries)
    fields |= autoscaling.status_fields(state.autoscaling)
    fields |= adapters.status_fields(state.adapters)
    fields |= job.status_fields(state.job)
    fields["placement"] = state.placement
    fields |= weights.status_fields(state.weights)
    fields["starts"] = list(state.starts) or None
    return status.model_copy(update=fields)


def with_records(history: Sequence[Revision], state: FeatureState, stored: PoolStatus) -> list[Revision]:
    """An earlier revision keeps saying how things stood when it was last the pool's spec."""
    recorded = []
    for revision in history:
        fields = weights.record_fields(revision, stored)
        if revision is history[-1]:
            fields |= canary.record_fields(state.canaries)
            fields |= adapters.record_fields(state.adapters)
            fields |= job.record_fields(state.job)
        record = revision.record.model_copy(update=fields)
        recorded.append(replace(revision, record=record))
    return recorded


def restore_status(snapshot: Snapshot) -> Snapshot:
    """Adds to the status what only the revisions know. Where the status has an entry, that one stands."""
    records = [revision.record for revision in stored_revisions(snapshot.objects) if revision.has_stored_record]
    if not records:
        return snapshot
    status = _restored(snapshot.status, records)
    stored = _restored(snapshot.stored, records)
    return replace(snapshot, status=status, stored=stored)


def urgent(status: PoolStatus) -> object:
    """What a restart of the operator must not lose. A change in it is written at once."""
    return (
        recall(status),
        canary.urgent(status),
        autoscaling.urgent(status),
        adapters.urgent(status),
        job.urgent(status),
        status.placement,
        weights.urgent(status),
    )


def awaited(status: PoolStatus) -> object:
    """What some step acts on only once the API server has it. Storing a change in it wakes the pool."""
    return canary.awaited(status), job.awaited(status), weights.awaited(status)


def _restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> PoolStatus:
    fields = canary.restored(status, records)
    fields |= adapters.restored(status, records)
    fields |= job.restored(status, records)
    fields |= weights.restored(status, records)
    return status.model_copy(update=fields)
