"""What an edit would do to the cells that run and to the endpoint. Each feature's diff.py adds its own lines."""

from collections.abc import Collection, Iterator, Sequence

from workerpool.api import names
from workerpool.api.status import PoolStatus
from workerpool.manifests import endpoint
from workerpool.plan.adapters import diff as adapters
from workerpool.plan.autoscaling import diff as autoscaling
from workerpool.plan.canary import diff as canary
from workerpool.plan.causes import why
from workerpool.plan.core.change import Change
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.history import Revision
from workerpool.plan.core.observed.cells import CellKey, Cells, by_group, every, staying
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.desired import foresee
from workerpool.plan.hash_migration import find_renames
from workerpool.plan.job import diff as job
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def changes(
    running: Blueprint | None,
    edited: Blueprint,
    cells: Cells,
    status: PoolStatus | None = None,
    history: Sequence[Revision] = (),
) -> list[Change]:
    status = status or PoolStatus()

    # The operator may not have stamped the pods yet, and the edit may return to a spec that it does not know.
    workers = [worker for cell in every(cells) for worker in cell.workers]
    renames = find_renames([edited, running or edited], history, workers, status)
    cells = by_group(renames.worker(worker) for worker in workers)
    status = renames.status(status)
    history = renames.history(history)

    desired = foresee(edited, cells, status)
    after = desired.blueprint
    before = foresee(running, cells, status).blueprint if running else None

    found = _cell_changes(before, desired, cells)
    if not edited.spec.suspend:
        for model in after.spec.models:
            found = canary.with_canary(model, found, before, after, status, history)
        found += _interruptions(after, cells, found, status)
        found += adapters.changes(before, after)
    found += job.changes(before, after, status)
    found += _endpoint_changes(before, after)
    return found


def interruptions(written: Blueprint, cells: Cells, found: Sequence[Change], status: PoolStatus) -> list[Change]:
    """What stops serving while these changes are made."""
    return _interruptions(foresee(written, cells, status).blueprint, cells, found, status)


def _interruptions(blueprint: Blueprint, cells: Cells, found: Sequence[Change], status: PoolStatus) -> list[Change]:
    restarted: set[CellKey] = set()
    for change in found:
        if change.action == "restart":
            restarted.update((change.group, index) for index in change.cells)

    outages = []
    tried_first = canary.tried_first(found)
    for model in blueprint.spec.models:
        if model.name not in tried_first:
            outages += _outage(model.name, blueprint, cells, restarted)
    return outages + job.interruptions(restarted, status)


def _outage(model: str, blueprint: Blueprint, cells: Cells, restarted: Collection[CellKey]) -> list[Change]:
    serving = [group for group in blueprint.engines(model) if _serving(group, cells)]
    if not can_serve(group.role for group in serving):
        return []
    if not can_serve(group.role for group in blueprint.engines(model) if group.cells):
        return [Change(model, "no engine", [], "it is scaled to zero")]

    down = [group for group in serving if _goes_down(group, cells, restarted)]
    if not can_serve(group.role for group in serving if group not in down):
        return [Change(model, "no engine", [], _until_replaced(down))]

    routers = blueprint.routers(model)
    if routers and _goes_down(routers, cells, restarted):
        return [Change(model, "no router", [], _until_replaced([routers]))]
    return []


def _serving(group: GroupSpec, cells: Cells) -> list[int]:
    return [index for index, cell in cells.get(group.name, {}).items() if cell.serving]


def _goes_down(group: GroupSpec, cells: Cells, restarted: Collection[CellKey]) -> bool:
    """Whether all of its cells that serve are restarted at once."""
    kept = [index for index in _serving(group, cells) if index in group.indexes or group.policy.interchangeable]
    if not kept or group.max_unavailable < group.cells:
        return False
    return all((group.name, index) in restarted for index in kept)


def _until_replaced(groups: Sequence[GroupSpec]) -> str:
    advice = "a lower maxUnavailable" if all(group.max_surge for group in groups) else "rollout.maxSurge: 1"
    return f"until a new cell of {' and '.join(group.name for group in groups)} is ready; {advice} avoids that"


def _cell_changes(before: Blueprint | None, desired: Desired, cells: Cells) -> list[Change]:
    earlier = before.groups if before else {}
    note = desired.stopped.note if desired.stopped else ""
    found = []
    for name in {**desired.groups, **cells}:
        group = desired.groups.get(name)
        wanted = group.indexes if group else ()
        leaders = _leaders_by_place(name, cells)
        gone = [leader.cell for place, leader in leaders.items() if place not in wanted]
        if gone:
            found.append(Change(name, "remove", gone, note))
        if not group:
            continue

        kept = [leader for place, leader in leaders.items() if place in wanted]
        found += _restarts(earlier.get(name), group, kept, desired.blueprint, cells)
        new = [place for place in wanted if place not in leaders]
        if new:
            found.append(Change(name, "create", new))
        if name in earlier:
            found += autoscaling.changes(earlier[name], group)
    return found


def _leaders_by_place(group: str, cells: Cells) -> dict[int, Worker]:
    """A router's index means nothing, so routers are counted."""
    leaders = {}
    for count, cell in enumerate(staying(cells, group)):
        place = count if cell.leader.policy.interchangeable else cell.leader.cell
        leaders[place] = cell.leader
    return leaders


def _restarts(
    old: GroupSpec | None, group: GroupSpec, kept: Sequence[Worker], after: Blueprint, cells: Cells
) -> list[Change]:
    current = group.revision, group.generation
    outdated = [leader.cell for leader in kept if (leader.revision, leader.generation) != current]
    if outdated:
        action = "outdate" if group.settings.group.rollout.type == "OnDelete" else "restart"
        return [Change(group.name, action, outdated, why(old, group))]

    engines = _changing_engines(after, group, cells) if group.static else ""
    if not engines:
        return []
    indexes = [leader.cell for leader in kept]
    return [Change(group.name, "restart", indexes, f"its arguments list the cells of {engines}")]


def _endpoint_changes(running: Blueprint | None, edited: Blueprint) -> Iterator[Change]:
    was, now = _endpoint_settings(running), _endpoint_settings(edited)
    if not (was and now):
        if was or now:
            cause = "suspended" if edited.spec.suspend else ""
            yield Change(names.ENDPOINT_NAME, "create" if now else "remove", [], cause)
    elif changed := [field for field in now if was[field] != now[field]]:
        restarts = not set(changed).isdisjoint(endpoint.FIELDS_OF_THE_POD)
        cause = "; ".join(_endpoint_change(field, was[field], now[field]) for field in changed)
        yield Change(names.ENDPOINT_NAME, "restart" if restarts else "update", [], cause)


def _endpoint_change(field: str, was: object, now: object) -> str:
    if field == "keysSecret" and not now:
        return "keysSecret is removed, so anyone can use the models without a key"
    if field in ("keysSecret", "engineKeysSecret"):
        return f"{field}: {was or 'unset'} -> {now or 'unset'}"
    return f"{field} changes"


def _endpoint_settings(blueprint: Blueprint | None) -> dict[str, object]:
    if not blueprint or blueprint.spec.suspend or not (spec := blueprint.spec.endpoint):
        return {}
    return spec.model_dump() | {"the list of models": endpoint.table(blueprint, spec, version=0).routes}


def _changing_engines(edited: Blueprint, router: GroupSpec, cells: Cells) -> str:
    def revisions(group: GroupSpec) -> list[str]:
        return [cell.leader.revision for cell in cells.get(group.name, {}).values()]

    return ", ".join(g.name for g in edited.engines(router.model) if revisions(g) != [g.revision] * g.cells)
