"""The pool's objects other than pods. Each is created if it is missing, and repaired if someone has changed it."""

from collections.abc import Collection, Iterable

from workerpool.api.schema import Json
from workerpool.manifests import disruption, guard, history, service
from workerpool.manifests.attempt import companions
from workerpool.manifests.metadata import owned_by_pod
from workerpool.plan.core.actions import Apply, DeleteObject
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed import drift
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Owned, Snapshot
from workerpool.plan.core.result import Result, after_refusal
from workerpool.plan.core.routing.endpoint import EndpointPlan
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.gangs import GANG_KINDS
from workerpool.specs.group import SecretRef

# Kubernetes recounts and writes a budget for each change in one of its pods. So a group gets its budget when it is
# ready, or this long after its first pod.
BUDGET_DELAY_SECONDS = 60


def keep_objects(
    desired: Desired,
    cells: Cells,
    routed: Collection[str],
    endpoint: EndpointPlan,
    extra: Iterable[Json],
    snapshot: Snapshot,
) -> Result:
    """Keeps the Services, the budgets, the objects of the cells and the endpoint, and `extra`. Deletes the rest."""
    blueprint = desired.blueprint
    result = Result()
    left_alone = (*endpoint.frozen_kinds, history.KIND)
    existing = {(found.kind, found.name): found for found in snapshot.objects if found.kind not in left_alone}

    manifests = [*service.services(blueprint, routed), *_of_cells(blueprint, cells, snapshot)]
    manifests += [*endpoint.objects, *extra]
    for group in blueprint.groups.values():
        budget = disruption.budget(blueprint.pool, group, group.name in desired.in_use)
        members = cells.get(group.name, {}).values()
        if _key(budget) in existing or _count_ready(members) >= group.cells:
            manifests.append(budget)
        elif members:
            due = min(cell.leader.created for cell in members) + BUDGET_DELAY_SECONDS
            result.deadlines.append(due)
            if snapshot.now >= due:
                manifests.append(budget)

    for manifest in manifests:
        found = existing.pop(_key(manifest), None)
        if not found or not drift.matches(found, manifest):
            result.add(_write(manifest, found, blueprint, snapshot))

    for found in existing.values():
        if _is_left_over(found, snapshot):
            result.actions.append(DeleteObject(found))
    return result


def _key(manifest: Json) -> tuple[str, str]:
    return manifest["kind"], manifest["metadata"]["name"]


def _count_ready(cells: Collection[Cell]) -> int:
    return sum(cell.ready for cell in cells)


def _write(manifest: Json, found: Owned | None, blueprint: Blueprint, snapshot: Snapshot) -> Result:
    # Secrets are not cached, so the only sign that they may be orphans is that another object is one.
    if found and found.orphaned:
        apply = Apply(manifest, found, _generated_secrets(blueprint))
    else:
        apply = Apply(manifest, found)

    result = after_refusal(apply.key, snapshot)
    if snapshot.may_write(apply.key):
        result.actions.append(apply)
    return result


def _is_left_over(found: Owned, snapshot: Snapshot) -> bool:
    """Judges an object that no manifest asks for."""
    if not found.owner and not found.orphaned:
        return False  # What a cell's leader owns goes with that pod.
    if found.kind not in GANG_KINDS:
        return True
    # It is made before its pods, which may still be on their way.
    if any(refusal.under_way for refusal in snapshot.refusals.values()):
        return False
    return all(found.name not in (worker.cell_id, worker.record.admission) for worker in snapshot.workers)


def _of_cells(blueprint: Blueprint, cells: Cells, snapshot: Snapshot) -> list[Json]:
    """What was created together with each cell. The spec does not say what belongs to a cell of an earlier revision."""
    being_created = {name for name, refusal in snapshot.refusals.items() if refusal.under_way}
    manifests = []
    for group in blueprint.groups.values():
        if group.name in being_created:  # The same objects are being written.
            continue
        if group.cell_size == 1 and not group.settings.group.gang:
            continue

        for cell in staying(cells, group.name):
            if not cell.whole or not cell.is_current(group):
                continue
            leader = cell.leader
            for manifest in companions(blueprint.pool, group, leader.cell_id, not leader.record.admission):
                manifests.append(owned_by_pod(manifest, leader.name, leader.uid))
    return manifests


def _generated_secrets(blueprint: Blueprint) -> frozenset[SecretRef]:
    secrets = [guard.key(blueprint.pool)] if blueprint.spec.models else []
    for group in blueprint.groups.values():
        secrets += group.generated_secrets
    return frozenset(secrets)
