"""What an edit would do to the cells that run, to adapters, to the job and to the endpoint."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic.alias_generators import to_camel

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.ray import Job
from workerpool.api.status import PoolStatus
from workerpool.manifests import endpoint
from workerpool.plan.canary.groups import release_of
from workerpool.plan.core.history import Revision, has_served
from workerpool.plan.core.observed.cells import Cells, every
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.effective import as_planned
from workerpool.ports import ranges
from workerpool.specs import ray
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.revisions import as_running

Action = Literal[
    "create", "remove", "restart", "outdate", "update",
    "canary", "no engine", "no router", "load", "unload",
    "run", "run again", "not run again", "stop",
]  # fmt: skip
WEIGHTS = "weights revision"


class Change(NamedTuple):
    group: str  # or a model, an adapter, the job or the endpoint
    action: Action
    cells: list[int]
    why: str = ""

    @property
    def span(self) -> str:
        return ranges.show(ranges.joined(self.cells))


def changes(
    running: Blueprint | None,
    edited: Blueprint,
    cells: Cells,
    status: PoolStatus | None = None,
    history: Sequence[Revision] = (),
) -> Iterator[Change]:
    status, pods = (
        status or PoolStatus(),
        [(c.leader.group, c.leader.revision, c.leader.generation) for c in every(cells)],
    )
    edited = as_running(as_planned(edited, status), pods)
    running = running and as_running(as_planned(running, status), pods)
    found = list(_cell_changes(running, edited, cells, status))
    for model in () if edited.spec.suspend else edited.spec.models:
        found = _with_canary(model, found, running, edited, status, history)
    yield from found
    if not edited.spec.suspend:
        yield from interruptions(edited, cells, found, status)
        yield from _adapter_changes(running, edited)
    yield from _job_changes(running.job if running else None, edited, status)
    yield from _endpoint_changes(running, edited)


def interruptions(blueprint: Blueprint, cells: Cells, found: Sequence[Change], status: PoolStatus) -> Iterator[Change]:
    """What stops serving while these changes are made."""
    blueprint = as_planned(blueprint, status)
    restarted = {(change.group, index) for change in found if change.action == "restart" for index in change.cells}
    tried_first = {change.group for change in found if change.action == "canary"}

    def serving(group: GroupSpec) -> set[tuple[str, int]]:
        return {cell.key for cell in cells.get(group.name, {}).values() if cell.serving}

    def goes_down(group: GroupSpec) -> bool:
        its = {key for key in serving(group) if key[1] in group.indexes or group.policy.interchangeable}
        return bool(its) and its <= restarted and group.max_unavailable >= group.cells

    for model in (model.name for model in blueprint.spec.models if model.name not in tried_first):
        engines, router = [group for group in blueprint.engines(model) if serving(group)], blueprint.routers(model)
        if not can_serve(group.role for group in engines):
            continue
        if not can_serve(group.role for group in blueprint.engines(model) if group.cells):
            yield Change(model, "no engine", [], "it is scaled to zero")
        elif not can_serve(g.role for g in engines if not goes_down(g)):
            yield Change(model, "no engine", [], _until_replaced([group for group in engines if goes_down(group)]))
        elif router and goes_down(router):
            yield Change(model, "no router", [], _until_replaced([router]))
    if (ray.HEAD, 0) in restarted and _is_running(status):
        yield Change("ray.job", "stop", [], "the head restarts, which fails the attempt that runs")


def _until_replaced(groups: Sequence[GroupSpec]) -> str:
    advice = "a lower maxUnavailable" if all(group.max_surge for group in groups) else "rollout.maxSurge: 1"
    return f"until a new cell of {' and '.join(group.name for group in groups)} is ready; {advice} avoids that"


def _cell_changes(running: Blueprint | None, edited: Blueprint, cells: Cells, status: PoolStatus) -> Iterator[Change]:
    job, ended = edited.job, status.job
    shut_down = job and job.shutdown_after_finish and ended and ended.finished and ended.run_id == job.run_id
    stopped = "suspended" if edited.spec.suspend else "the job has finished" if shut_down else ""
    groups, before = {} if stopped else edited.groups, running.groups if running else {}
    for name in {**groups, **cells}:
        group, present = groups.get(name), [cell.leader for cell in cells.get(name, {}).values() if not cell.leaving]
        wanted = group.indexes if group else ()
        # A router's index means nothing, so routers are counted.
        places = {i if first.policy.interchangeable else first.cell: first for i, first in enumerate(present)}
        if gone := [first.cell for place, first in places.items() if place not in wanted]:
            yield Change(name, "remove", gone, stopped)
        if not group:
            continue
        kept = [first for place, first in places.items() if place in wanted]
        if stale := [w.cell for w in kept if (w.revision, w.generation) != (group.revision, group.generation)]:
            on_delete = group.settings.group.rollout.type == "OnDelete"
            yield Change(name, "outdate" if on_delete else "restart", stale, why(before.get(name), group))
        elif group.static and (engines := _changing_engines(edited, group, cells)):
            yield Change(name, "restart", [w.cell for w in kept], f"its arguments list the cells of {engines}")
        if new := [place for place in wanted if place not in places]:
            yield Change(name, "create", new)
        if name in before and before[name].autoscale != group.autoscale:
            bounds = group.autoscale and f"autoscales from {group.autoscale.min} to {group.autoscale.max} cells"
            yield Change(name, "update", [], bounds or "no longer autoscales")


def _with_canary(
    model: Model,
    found: list[Change],
    running: Blueprint | None,
    edited: Blueprint,
    status: PoolStatus,
    history: Sequence[Revision],
) -> list[Change]:
    """New engines of a model with `canary` restart nothing until they are promoted."""
    engines = {group.name: group.revision for group in edited.engines(model.name)}
    first = next((i for i, c in enumerate(found) if c.group in engines and c.action == "restart"), None)
    if not model.canary or first is None or has_served(history, model.name, release_of(edited, model.name)):
        return found
    same = running is not None and engines == {group.name: group.revision for group in running.engines(model.name)}
    state = next((canary.state for canary in status.canaries or () if same and canary.model == model.name), "Stable")
    trial = f"{model.canary.traffic} of requests for {model.canary.duration_seconds} s"
    note = {
        "Stable": f"the new engines first get {trial}, and the cells below restart only if they pass",
        "Promoted": "this release is promoted, and is being rolled out",
        "RolledBack": "this release was rolled back, and the cells below restart only if you promote it",
    }.get(state, "this release is being tried, and the cells below restart only if it passes")
    its_own = {
        names.canary(model.name) + group.removeprefix(model.name) for group in (*engines, f"{model.name}-router")
    }
    noted = [*found[:first], Change(model.name, "canary", [], note), *found[first:]]
    return [change for change in noted if change.group not in its_own]


def _adapter_changes(running: Blueprint | None, edited: Blueprint) -> Iterator[Change]:
    earlier = {model.name: model for model in running.spec.models} if running else {}
    for model in edited.spec.models:
        old = earlier.get(model.name)
        was, now = ({a.name: a.path for a in (each and each.adapters) or ()} for each in (old, model))
        live = ["without a restart"] if old and old.lora and model.lora else []
        for name in (name for name in {**now, **was} if was.get(name) != now.get(name)):
            path = [f"path: {was[name]} -> {now[name]}"] if name in was and name in now else []
            yield Change(f"adapter {name}", "load" if name in now else "unload", [], "; ".join([*path, *live]))


def _job_changes(was: Job | None, edited: Blueprint, status: PoolStatus) -> Iterator[Change]:
    now, is_running = edited.job, _is_running(status)
    if not now or edited.spec.suspend:
        if is_running:
            yield Change("ray.job", "stop", [], "suspended" if now else "it is removed")
    elif not was and not status.job:
        yield Change("ray.job", "run", [])
    elif was and was.run_id != now.run_id:
        yield Change("ray.job", "run again", [], f"runId changes{'; the attempt that runs is stopped' * is_running}")
    elif was and (fields := [to_camel(field) for field, value in now if value != getattr(was, field)]):
        cause = "; ".join(f"{field} changes" for field in fields)
        over = status.job and status.job.finished
        if over or (is_running and not {"entrypoint", "runtimeEnv"}.isdisjoint(fields)):
            state = "the job has finished" if over else "only a later attempt would use it"
            yield Change("ray.job", "not run again", [], f"{cause}, but {state}; change runId to run it")
        else:
            yield Change("ray.job", "update", [], cause)


def _is_running(status: PoolStatus) -> bool:
    return status.job is not None and status.job.state in ("Submitting", "Running")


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


def why(old: GroupSpec | None, new: GroupSpec) -> str:
    """Names fields, and gives no value of `env`, `args` or a template, since the output may end up in a review."""
    if not old:
        return "they were made from another spec"
    was, now = (
        old.revision_inputs | {"generation": old.generation},
        new.revision_inputs | {"generation": new.generation},
    )
    changed, reasons = [field for field in {**was, **now} if was.get(field) != now.get(field)], []
    for field in changed:
        if field == "generation":
            reasons.append("the model starts a new generation")
        elif field == "adapters":
            reasons.append("LoRA is turned on" if field in now else "LoRA is turned off, and adapters: [] keeps it on")
        elif (field == "maxAdapterRank" and "adapters" in changed) or (field == WEIGHTS and "path" in changed):
            continue
        elif field == WEIGHTS and field not in now:
            reasons.append("if looking the weights up again finds other files")
        elif isinstance(was.get(field) or now.get(field), str | int):
            reasons.append(f"{field}: {was.get(field, 'unset')} -> {now.get(field, 'unset')}")
        else:
            reasons.append(f"{field} changes")
    return "; ".join(reasons) or "an earlier edit has not reached them yet"
