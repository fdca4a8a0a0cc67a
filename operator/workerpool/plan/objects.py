"""The pool's objects other than pods. Each is created if it is missing, and repaired if someone has changed it."""

from collections.abc import Iterator

from workerpool.api.schema import Json
from workerpool.manifests import disruption, history, service
from workerpool.manifests.attempt import companions
from workerpool.manifests.metadata import owned_by_pod
from workerpool.plan.actions import Apply, DeleteObject
from workerpool.plan.observed import drift
from workerpool.plan.observed.cells import Cells, staying
from workerpool.plan.observed.snapshot import Owned, Snapshot
from workerpool.plan.ray.engine_list import engine_list
from workerpool.plan.result import Deadline, Output, after_refusal
from workerpool.plan.serving.endpoint import EndpointPlan
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.gangs import GANG_KINDS
from workerpool.specs.worker import SecretRef

# Kubernetes recounts and writes a budget for each change in one of its pods. So a group gets its budget when it is
# ready, or this long after its first pod.
BUDGET_DELAY_SECONDS = 60


def keep_objects(blueprint: Blueprint, cells: Cells, endpoint: EndpointPlan, seen: Snapshot) -> Iterator[Output]:
    """Keeps the Services, the disruption budgets, and the objects of the cells and the endpoint. Deletes the others."""
    left_alone = (*endpoint.frozen_kinds, history.KIND)
    existing = {(found.kind, found.name): found for found in seen.objects if found.kind not in left_alone}
    manifests = [*service.services(blueprint), *_of_cells(blueprint, cells, seen), *endpoint.objects]
    manifests += engine_list(blueprint, cells)
    for group in blueprint.groups.values():
        budget, its = disruption.budget(blueprint.pool, group), cells.get(group.name, {}).values()
        if (budget["kind"], budget["metadata"]["name"]) in existing or sum(c.ready for c in its) >= group.cells:
            manifests.append(budget)
        elif its:
            due = min(cell.first.created for cell in its) + BUDGET_DELAY_SECONDS
            yield Deadline(due)
            manifests += [budget] if seen.now >= due else []
    for manifest in manifests:
        found = existing.pop((manifest["kind"], manifest["metadata"]["name"]), None)
        if found and drift.matches(found, manifest):
            continue
        # Secrets are not cached, so the only sign that they may be orphans is that another object is one.
        apply = Apply(manifest, found, _generated_secrets(blueprint) if found and found.orphaned else ())
        yield from after_refusal(apply.key, seen)
        if seen.may_write(apply.key):
            yield apply
    yield from (DeleteObject(found) for found in existing.values() if _is_left_over(found, seen))


def _is_left_over(found: Owned, seen: Snapshot) -> bool:
    """Judges an object that no manifest asks for."""
    if not found.owner and not found.orphaned:
        return False  # What a cell's leader owns goes with that pod.
    if found.kind not in GANG_KINDS:
        return True
    # It is made before its pods, which may still be on their way.
    if any(refusal.under_way for refusal in seen.refusals.values()):
        return False
    return all(worker.cell_id != found.name for worker in seen.workers)


def _of_cells(blueprint: Blueprint, cells: Cells, seen: Snapshot) -> Iterator[Json]:
    """What was created together with each cell. The spec does not say what belongs to a cell of an earlier revision."""
    being_created = {name for name, refusal in seen.refusals.items() if refusal.under_way}
    for group in blueprint.groups.values():
        if group.name in being_created:  # The same objects are being written.
            continue
        for cell in staying(cells, group.name) if group.cell_size > 1 or group.settings.group.gang else ():
            if cell.whole and cell.is_current(group):
                for manifest in companions(blueprint.pool, group, cell.first.cell_id):
                    yield owned_by_pod(manifest, cell.first.name, cell.first.uid)


def _generated_secrets(blueprint: Blueprint) -> frozenset[SecretRef]:
    return frozenset(
        secret for group in blueprint.groups.values() for secret in group.program.secrets if secret.generated
    )
