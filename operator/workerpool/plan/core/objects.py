"""The pool's objects other than pods. Each is created if it is missing, and repaired if someone has changed it."""

from collections.abc import Iterable, Iterator

from workerpool.api.schema import Json
from workerpool.manifests import disruption, history, service
from workerpool.manifests.attempt import companions
from workerpool.manifests.metadata import owned_by_pod
from workerpool.plan.core.actions import Apply, DeleteObject
from workerpool.plan.core.observed import drift
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Owned, Snapshot
from workerpool.plan.core.result import Deadline, Output, after_refusal
from workerpool.plan.core.routing.endpoint import EndpointPlan
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.gangs import GANG_KINDS
from workerpool.specs.group import SecretRef

# Kubernetes recounts and writes a budget for each change in one of its pods. So a group gets its budget when it is
# ready, or this long after its first pod.
BUDGET_DELAY_SECONDS = 60


def keep_objects(
    blueprint: Blueprint, cells: Cells, endpoint: EndpointPlan, extra: Iterable[Json], snapshot: Snapshot
) -> Iterator[Output]:
    """Keeps the Services, the budgets, the objects of the cells and the endpoint, and `extra`. Deletes the rest."""
    left_alone = (*endpoint.frozen_kinds, history.KIND)
    existing = {(found.kind, found.name): found for found in snapshot.objects if found.kind not in left_alone}
    manifests = [*service.services(blueprint), *_of_cells(blueprint, cells, snapshot), *endpoint.objects, *extra]
    for group in blueprint.groups.values():
        budget, its = disruption.budget(blueprint.pool, group), cells.get(group.name, {}).values()
        if (budget["kind"], budget["metadata"]["name"]) in existing or sum(c.ready for c in its) >= group.cells:
            manifests.append(budget)
        elif its:
            due = min(cell.leader.created for cell in its) + BUDGET_DELAY_SECONDS
            yield Deadline(due)
            manifests += [budget] if snapshot.now >= due else []
    for manifest in manifests:
        found = existing.pop((manifest["kind"], manifest["metadata"]["name"]), None)
        if found and drift.matches(found, manifest):
            continue
        # Secrets are not cached, so the only sign that they may be orphans is that another object is one.
        apply = Apply(manifest, found, _generated_secrets(blueprint) if found and found.orphaned else ())
        yield from after_refusal(apply.key, snapshot)
        if snapshot.may_write(apply.key):
            yield apply
    yield from (DeleteObject(found) for found in existing.values() if _is_left_over(found, snapshot))


def _is_left_over(found: Owned, snapshot: Snapshot) -> bool:
    """Judges an object that no manifest asks for."""
    if not found.owner and not found.orphaned:
        return False  # What a cell's leader owns goes with that pod.
    if found.kind not in GANG_KINDS:
        return True
    # It is made before its pods, which may still be on their way.
    if any(refusal.under_way for refusal in snapshot.refusals.values()):
        return False
    return all(worker.cell_id != found.name for worker in snapshot.workers)


def _of_cells(blueprint: Blueprint, cells: Cells, snapshot: Snapshot) -> Iterator[Json]:
    """What was created together with each cell. The spec does not say what belongs to a cell of an earlier revision."""
    being_created = {name for name, refusal in snapshot.refusals.items() if refusal.under_way}
    for group in blueprint.groups.values():
        if group.name in being_created:  # The same objects are being written.
            continue
        for cell in staying(cells, group.name) if group.cell_size > 1 or group.settings.group.gang else ():
            if cell.whole and cell.is_current(group):
                for manifest in companions(blueprint.pool, group, cell.leader.cell_id):
                    yield owned_by_pod(manifest, cell.leader.name, cell.leader.uid)


def _generated_secrets(blueprint: Blueprint) -> frozenset[SecretRef]:
    return frozenset(
        secret for group in blueprint.groups.values() for secret in group.program.secrets if secret.generated
    )
