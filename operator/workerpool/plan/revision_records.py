"""What is recorded on a pool's revisions, and how a pool that has lost its status gets it back from there.

A status is lost with `kubectl delete --cascade=orphan` and in a restore from a backup. Most of it follows from the pods
and the spec. What does not, and would change what runs, is recorded: verdicts, resolved weights, the adapters that
serve, and how the job ended.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import AdapterStatus, CanaryStatus, PoolStatus, WeightsStatus
from workerpool.plan.canary.groups import release_of
from workerpool.plan.core.history import Revision, has_served, stored_revisions
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.effective import with_weights
from workerpool.specs.blueprint import Blueprint


def restore_status(snapshot: Snapshot) -> Snapshot:
    """Adds to the status what only the revisions know. Where the status has an entry, that one stands."""
    records = [revision.record for revision in stored_revisions(snapshot.objects) if revision.has_stored_record]
    if not records:
        return snapshot
    return replace(snapshot, status=_restored(snapshot.status, records), stored=_restored(snapshot.stored, records))


def update_records(
    history: Sequence[Revision], current: Blueprint, cells: Cells, memory: Memory, snapshot: Snapshot
) -> list[Revision]:
    """Returns the revisions with the records that they should have. `current` is what the last of them makes."""
    stable_specs = {status.stable_spec for status in memory.canaries.values()}
    updated = []
    for revision in history:
        update: dict[str, object] = {"weights": _weights_of(revision, snapshot.stored)}
        if revision is history[-1]:
            update |= _outcomes(memory)
            update["served"] = _served(revision, current, history, cells, memory, snapshot)
        elif revision.digest in stable_specs or not revision.has_stored_record:
            update["served"] = _served(revision, revision.blueprint(current), history, cells, memory, snapshot)
        updated.append(replace(revision, record=revision.record.model_copy(update=update)))
    return updated


def _restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> PoolStatus:
    newest = records[-1]
    canaries = {entry.model: entry for entry in status.canaries or ()}
    for canary in newest.canaries:
        canaries.setdefault(canary.model, canary)

    adapters = {(entry.model, entry.name): entry for entry in status.adapters or ()}
    for adapter in newest.adapters:
        adapters.setdefault((adapter.model, adapter.name), adapter)

    weights = {(entry.path, entry.refresh_id): entry for entry in status.weights or ()}
    for record in reversed(records):
        for resolved in record.weights:
            weights.setdefault((resolved.path, resolved.refresh_id), resolved)

    update = {
        "canaries": list(canaries.values()) or None,
        "adapters": list(adapters.values()) or None,
        "weights": list(weights.values()) or None,
        "job": status.job or newest.job,
    }
    return status.model_copy(update=update)


def _weights_of(revision: Revision, stored: PoolStatus) -> list[WeightsStatus]:
    found = []
    for entry in stored.weights or ():
        texts = filter(None, (entry.path, entry.refresh_id))
        if all(json.dumps(text) in revision.source for text in texts):
            found.append(entry.model_copy(update={"nodes": [], "progress": None}))
    return found


def _outcomes(memory: Memory) -> dict[str, object]:
    """Progress is left out, since each change in a record is a write."""
    job = None
    if memory.job and memory.job.finished:
        job = memory.job.model_copy(update={"log_tail": None})
    return {
        "canaries": [_verdict(status) for status in memory.canaries.values()],
        "adapters": [_serving_version(status) for status in memory.adapters if status.path],
        "job": job,
    }


def _verdict(status: CanaryStatus) -> CanaryStatus:
    if status.state in ("Starting", "Comparing"):
        return CanaryStatus(
            model=status.model, stable_spec=status.stable_spec, release=status.release, state="Starting"
        )
    return status


def _serving_version(status: AdapterStatus) -> AdapterStatus:
    return status.model_copy(update={"state": "Loading", "message": ""})


def _served(
    revision: Revision,
    blueprint: Blueprint | None,
    history: Sequence[Revision],
    cells: Cells,
    memory: Memory,
    snapshot: Snapshot,
) -> dict[str, str]:
    served = dict(revision.record.served)
    if not blueprint or all(model.name in served for model in blueprint.spec.models):
        return served
    blueprint = with_weights(blueprint, snapshot.stored)
    for model in (model.name for model in blueprint.spec.models if model.name not in served):
        release = release_of(blueprint, model)
        known = has_served(history, model, release) or _served_before_it_had_a_record(revision, model, memory)
        if known or _serves(blueprint, model, cells):
            served[model] = release
    return served


def _served_before_it_had_a_record(revision: Revision, model: str, memory: Memory) -> bool:
    """Its cells may be asleep or dead by now, so the status has to tell."""
    if revision.has_stored_record or not memory.has_served(model):
        return False
    if not revision.stored:
        return revision.number == 1  # The pool has had no other spec.
    return model in memory.canaries and memory.canaries[model].stable_spec == revision.digest


def _serves(blueprint: Blueprint, model: str, cells: Cells) -> bool:
    roles = []
    for group in blueprint.engines(model):
        running = {cell.leader.revision for cell in staying(cells, group.name) if cell.serving}
        if group.revision in running or (running and not running.isdisjoint(group.same_revisions)):
            roles.append(group.role)
    return can_serve(roles)
