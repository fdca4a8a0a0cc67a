"""What an edit would do to the cells that run and to the endpoint. Each feature's diff.py adds its own lines."""

from collections.abc import Collection, Sequence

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
    before = None
    if running:
        before = foresee(running, cells, status).blueprint

    found = _cell_changes(before, desired, cells)
    if not edited.spec.suspend:
        for model in after.spec.models:
            found = canary.with_canary_line(model, found, before, after, status, history)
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
    advice = "rollout.maxSurge: 1"
    if all(group.max_surge for group in groups):
        advice = "a lower maxUnavailable"
    group_names = " and ".join(group.name for group in groups)
    return f"until a new cell of {group_names} is ready; {advice} avoids that"


def _cell_changes(before: Blueprint | None, desired: Desired, cells: Cells) -> list[Change]:
    note = ""
    if desired.stopped:
        note = desired.stopped.note

    found = []
    for name in {**desired.groups, **cells}:
        group = desired.groups.get(name)
        leaders = _leaders_by_place(name, cells)
        gone = [leader.cell for place, leader in leaders.items() if not group or place not in group.indexes]
        if gone:
            found.append(Change(name, "remove", gone, note))
        if group:
            found += _group_changes(before, group, leaders, desired.blueprint, cells)
    return found


def _group_changes(
    before: Blueprint | None, group: GroupSpec, leaders: dict[int, Worker], after: Blueprint, cells: Cells
) -> list[Change]:
    old = None
    if before:
        old = before.groups.get(group.name)

    kept = [leader for place, leader in leaders.items() if place in group.indexes]
    found = _restarts(old, group, kept, after, cells)
    new = [place for place in group.indexes if place not in leaders]
    if new:
        found.append(Change(group.name, "create", new))
    if old:
        found += autoscaling.changes(old, group)
    return found


def _leaders_by_place(group: str, cells: Cells) -> dict[int, Worker]:
    """A router's index means nothing, so routers are counted."""
    leaders = {}
    for count, cell in enumerate(staying(cells, group)):
        if cell.leader.policy.interchangeable:
            leaders[count] = cell.leader
        else:
            leaders[cell.leader.cell] = cell.leader
    return leaders


def _restarts(
    old: GroupSpec | None, group: GroupSpec, kept: Sequence[Worker], after: Blueprint, cells: Cells
) -> list[Change]:
    current = group.revision, group.generation
    outdated = [leader.cell for leader in kept if (leader.revision, leader.generation) != current]
    if outdated and group.settings.group.rollout.type == "OnDelete":
        return [Change(group.name, "outdate", outdated, why(old, group))]
    if outdated:
        return [Change(group.name, "restart", outdated, why(old, group))]

    if not group.static:
        return []
    engines = _changing_engines(after, group, cells)
    if not engines:
        return []
    indexes = [leader.cell for leader in kept]
    return [Change(group.name, "restart", indexes, f"its arguments list the cells of {', '.join(engines)}")]


def _changing_engines(edited: Blueprint, router: GroupSpec, cells: Cells) -> list[str]:
    changing = []
    for group in edited.engines(router.model):
        running = [cell.leader.revision for cell in cells.get(group.name, {}).values()]
        if running != [group.revision] * group.cells:
            changing.append(group.name)
    return changing


def _endpoint_changes(running: Blueprint | None, edited: Blueprint) -> list[Change]:
    was = _endpoint_settings(running)
    now = _endpoint_settings(edited)
    if was == now:
        return []
    if not was:
        return [Change(names.ENDPOINT_NAME, "create", [])]
    if edited.spec.suspend:
        return [Change(names.ENDPOINT_NAME, "remove", [], "suspended")]
    if not now:
        return [Change(names.ENDPOINT_NAME, "remove", [])]

    changed = [field for field in now if was[field] != now[field]]
    cause = "; ".join(_endpoint_change(field, was[field], now[field]) for field in changed)
    if any(field in endpoint.FIELDS_OF_THE_POD for field in changed):
        return [Change(names.ENDPOINT_NAME, "restart", [], cause)]
    return [Change(names.ENDPOINT_NAME, "update", [], cause)]


def _endpoint_change(field: str, was: object, now: object) -> str:
    if field == "keysSecret" and not now:
        return "keysSecret is removed, so anyone can use the models without a key"
    if field in ("keysSecret", "engineKeysSecret"):
        return f"{field}: {was or 'unset'} -> {now or 'unset'}"
    return f"{field} changes"


def _endpoint_settings(blueprint: Blueprint | None) -> dict[str, object]:
    """Empty if no endpoint runs."""
    if not blueprint or blueprint.spec.suspend or not blueprint.spec.endpoint:
        return {}
    spec = blueprint.spec.endpoint
    table = endpoint.table(blueprint, spec, version=0)
    routes = {name: route.model for name, route in table.routes.items()}
    return spec.model_dump() | {"the list of models": routes, "the list of aliases": table.aliases}
