"""How far the pool is from its spec, in counts and names. conditions.py puts that into words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.rollout.groups import expects_requests
from workerpool.plan.core.routing.routers import Routing, can_serve, out_of_routing
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Progress:
    desired: Desired
    ready: Mapping[str, int]  # the ready cells of each group
    short: Mapping[str, int]  # groups with too few ready cells, and how many they have besides any surge
    rolling: Sequence[str]  # groups with cells that wait to be replaced
    shrinking: Sequence[str]  # groups with cells that are on their way out
    registering: bool  # every cell is ready, and some router is known to lack an engine
    routing_known: bool  # every router in service has said which engines it holds
    answering: Sequence[str]  # models that can answer a request
    unanswered: Sequence[str]  # models that are meant to and cannot
    changing: Collection[str]  # groups that do not have exactly their cells, the elastic ones included

    @property
    def complete(self) -> bool:
        return self.routing_known and not (self.short or self.registering)

    @property
    def settled(self) -> bool:
        return self.complete and not (self.desired.stopped or self.rolling)


def measure_progress(
    desired: Desired, cells: Cells, retired: Collection[CellKey], routing: Routing, memory: Memory
) -> Progress:
    groups = [(name, group, cells.get(name, {}).values()) for name, group in desired.groups.items()]
    going = (cell.leader.group for cell in every(cells) if cell.leaving or cell.key in retired)
    removed = (name for name in cells if name not in desired.groups)
    surplus = (n for n, group, its in groups if sum(c.leader.generation == group.generation for c in its) > group.cells)
    shrinking = list(dict.fromkeys([*going, *removed, *surplus]))
    lacking = [name for name, group, its in groups if _ready_in_place(group, its) < wanted_cells(group, desired)]

    # The comings and goings of an elastic group do not show, unless it is also being rolled out.
    quiet = _elastic_with_routers(desired) - {name for name, change in memory.changes.items() if change == "RollingOut"}
    may_sleep = [m for m in desired.models if _may_sleep(m, desired)]
    short = {
        name: _ready_in_place(group, its)
        for name, group, its in groups
        if name in lacking and _is_short(group, its, name in quiet, may_sleep, desired)
    }
    meant_to_answer = (model for model in desired.stable_models if expects_requests(model, desired))
    models = {m: _can_answer(m, desired, cells, routing) for m in meant_to_answer if m not in may_sleep}
    return Progress(
        desired=desired,
        ready={name: sum(cell.ready for cell in its) for name, _, its in groups},
        short=short,
        rolling=[name for name, group, its in groups if _is_rolling(group, its)],
        shrinking=[name for name in shrinking if name not in quiet],
        registering=not short
        and any(routing.is_missing(c) for c in every(cells) if c.serving and c.leader.group not in quiet),
        routing_known=all(map(routing.is_known, models)),
        answering=[*(model for model, answers in models.items() if answers), *may_sleep],
        unanswered=[model for model, answers in models.items() if not answers],
        changing={*lacking, *shrinking},
    )


def wanted_cells(group: GroupSpec, desired: Desired) -> int:
    """A router is ready only once it has engines, so without them none is expected to be."""
    return 0 if group.policy.is_router and not expects_requests(group.model, desired) else group.cells


def _may_sleep(model: str, desired: Desired) -> bool:
    """Whether the model counts as answering with no engine, because the endpoint holds a request while it wakes."""
    engines = desired.engines(model)
    elastic = any(group.name in desired.elastic for group in engines)
    return elastic and not can_serve(group.role for group in engines if desired.fewest(group))


def _elastic_with_routers(desired: Desired) -> set[str]:
    models = {desired.groups[name].model for name in desired.elastic}
    return {*desired.elastic, *(routers.name for model in models if (routers := desired.routers(model)))}


def _can_answer(model: str, desired: Desired, cells: Cells, routing: Routing) -> bool:
    """Whether some generation has engines of every role in routing, and a ready router if the model has routers."""
    group = desired.routers(model)
    routers = cells.get(group.name, {}).values() if group and group.cells else None
    return any(
        can_serve(cell.leader.record.role for cell in engines if not out_of_routing(cell))
        and (routers is None or any(cell.ready and cell.leader.generation == generation for cell in routers))
        for (name, generation), engines in routing.engines.items()
        if name == model
    )


def _ready_in_place(group: GroupSpec, cells: Collection[Cell]) -> int:
    indexes = group.indexes
    return sum(cell.ready for cell in cells if group.policy.interchangeable or cell.leader.cell in indexes)


def _is_short(
    group: GroupSpec, cells: Collection[Cell], quiet: bool, may_sleep: Collection[str], desired: Desired
) -> bool:
    """For a group that lacks a ready cell: whether the pool has to wait for that."""
    if group.policy.is_router:
        return not (quiet and group.model in may_sleep)
    placed = group.cells - sum(bool(cell.unplaced) for cell in cells)
    return _ready_in_place(group, cells) < max(desired.fewest(group), 0 if quiet else placed)


def _is_rolling(group: GroupSpec, cells: Collection[Cell]) -> bool:
    """An older generation's routers are not waiting to be replaced: they last as long as its engines."""
    outdated = (cell.leader for cell in cells if not cell.is_current(group))
    waiting = (first for first in outdated if not group.policy.is_router or first.generation == group.generation)
    return any(first.restart_asked or group.settings.group.rollout.type == "Rolling" for first in waiting)
