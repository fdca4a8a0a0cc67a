"""How far the pool is from its spec, in counts and names. conditions.py puts that into words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.rollout.situation import expects_requests
from workerpool.plan.core.routing.routers import Routing, can_serve, out_of_routing
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Progress:
    desired: Desired
    ready: Mapping[str, int]  # the ready cells of each group
    short: Mapping[str, int]  # groups with too few ready cells, and how many they have besides any surge
    rolling: Sequence[str]  # groups with cells that wait to be replaced
    shrinking: Sequence[str]  # groups with cells that are on their way out
    registering: bool  # every cell is ready, and some router or the endpoint is known to lack an engine
    routing_known: bool  # every router in service has said which engines it has
    answering: Sequence[str]  # models that can answer a request
    unanswered: Sequence[str]  # models that are meant to and cannot
    changing: Collection[str]  # groups that do not have exactly their cells, the elastic ones included

    @property
    def complete(self) -> bool:
        return self.routing_known and not self.short and not self.registering

    @property
    def settled(self) -> bool:
        return self.complete and not self.desired.stopped and not self.rolling


def measure_progress(
    desired: Desired, cells: Cells, retired: Collection[CellKey], routing: Routing, memory: Memory
) -> Progress:
    quiet = _quiet_groups(desired, memory)
    may_sleep = [model for model in desired.models if _may_sleep(model, desired)]
    shrinking = _shrinking_groups(desired, cells, retired)

    ready = {}
    short = {}
    rolling = []
    changing = set(shrinking)
    for name, group in desired.groups.items():
        members = cells.get(name, {}).values()
        ready_cells = [cell for cell in members if cell.ready]
        ready[name] = len(ready_cells)
        if _is_rolling(group, members):
            rolling.append(name)

        ready_in_place = _count_in_place(group, ready_cells)
        if ready_in_place >= wanted_cells(group, desired):
            continue
        changing.add(name)
        if _is_short(group, members, ready_in_place, name in quiet, may_sleep, desired):
            short[name] = ready_in_place

    answering, unanswered = _split_by_answering(desired, may_sleep, cells, routing)
    return Progress(
        desired=desired,
        ready=ready,
        short=short,
        rolling=rolling,
        shrinking=[name for name in shrinking if name not in quiet],
        registering=not short and _is_registering(cells, quiet, routing),
        routing_known=all(routing.is_known(model) for model in [*answering, *unanswered]),
        answering=[*answering, *may_sleep],
        unanswered=unanswered,
        changing=changing,
    )


def wanted_cells(group: GroupSpec, desired: Desired) -> int:
    """A router is ready only once it has engines, so without them none is expected to be."""
    if group.policy.is_router and not expects_requests(group.model, desired):
        return 0
    return group.cells


def _quiet_groups(desired: Desired, memory: Memory) -> set[str]:
    """The comings and goings of an elastic group and its routers do not show, unless it is also being rolled out."""
    quiet = set(desired.elastic)
    for name in desired.elastic:
        routers = desired.routers(desired.groups[name].model)
        if routers:
            quiet.add(routers.name)

    for name, change in memory.changes.items():
        if change == "RollingOut":
            quiet.discard(name)
    return quiet


def _may_sleep(model: str, desired: Desired) -> bool:
    """Whether the model counts as answering with no engine, because a request waits at the endpoint while it wakes."""
    engines = desired.engines(model)
    if not any(group.name in desired.elastic for group in engines):
        return False
    return not can_serve(group.role for group in engines if desired.fewest(group))


def _shrinking_groups(desired: Desired, cells: Cells, retired: Collection[CellKey]) -> list[str]:
    """First those with a cell that is going, then those that have left the spec, then those with too many cells."""
    names = []
    for name, by_index in cells.items():
        if any(cell.leaving or cell.key in retired for cell in by_index.values()):
            names.append(name)

    for name in cells:
        if name not in desired.groups:
            names.append(name)

    for name, group in desired.groups.items():
        members = cells.get(name, {}).values()
        of_this_generation = sum(cell.leader.generation == group.generation for cell in members)
        if of_this_generation > group.cells:
            names.append(name)
    return list(dict.fromkeys(names))


def _count_in_place(group: GroupSpec, cells: Collection[Cell]) -> int:
    """How many of the cells have an index that the group is meant to have."""
    if group.policy.interchangeable:
        return len(cells)
    indexes = group.indexes
    return sum(cell.leader.cell in indexes for cell in cells)


def _is_short(
    group: GroupSpec, cells: Collection[Cell], ready: int, quiet: bool, may_sleep: Collection[str], desired: Desired
) -> bool:
    """For a group that lacks a ready cell: whether the pool has to wait for that."""
    if group.policy.is_router:
        return not quiet or group.model not in may_sleep
    if ready < desired.fewest(group):
        return True
    if quiet:
        return False

    unplaced = sum(bool(cell.unplaced) for cell in cells)
    return ready < group.cells - unplaced


def _is_rolling(group: GroupSpec, cells: Collection[Cell]) -> bool:
    for cell in cells:
        if cell.is_current(group):
            continue
        # An older generation's routers are not waiting to be replaced: they last as long as its engines.
        if group.policy.is_router and cell.leader.generation != group.generation:
            continue
        if cell.leader.restart_asked or group.settings.group.rollout.type == "Rolling":
            return True
    return False


def _is_registering(cells: Cells, quiet: Collection[str], routing: Routing) -> bool:
    if not routing.routers and not routing.replicas.direct:
        return False

    for cell in every(cells):
        if not cell.serving or cell.leader.group in quiet:
            continue
        if routing.is_missing(cell):
            return True
    return False


def _split_by_answering(
    desired: Desired, may_sleep: Collection[str], cells: Cells, routing: Routing
) -> tuple[list[str], list[str]]:
    """Of the models that must have engines: those that can answer a request, and those that cannot."""
    answering = []
    unanswered = []
    for model in desired.stable_models:
        if model in may_sleep or not expects_requests(model, desired):
            continue
        if _can_answer(model, desired, cells, routing):
            answering.append(model)
        else:
            unanswered.append(model)
    return answering, unanswered


def _can_answer(model: str, desired: Desired, cells: Cells, routing: Routing) -> bool:
    """Whether some generation has engines of every role in routing, and a ready router if the model has routers."""
    group = desired.routers(model)
    for (name, generation), engines in routing.engines.items():
        if name != model:
            continue
        if not can_serve(engine.leader.record.role for engine in engines if not out_of_routing(engine)):
            continue
        if not group or not group.cells:
            return True
        if model not in routing.routed and not generation:  # Its engines answer until a router is ready.
            return True

        routers = cells.get(group.name, {}).values()
        if any(router.ready and router.leader.generation == generation for router in routers):
            return True
    return False
