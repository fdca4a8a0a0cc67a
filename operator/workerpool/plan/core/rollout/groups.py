"""The rollout of one group: its cells are described to budget.py, and its answer is turned back into cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.observed.cells import Cell, CellKey, staying
from workerpool.plan.core.result import Result, Waiting
from workerpool.plan.core.rollout import budget
from workerpool.plan.core.rollout.budget import Budget, CellState
from workerpool.plan.core.rollout.situation import Situation, deadlines, describe_cells, expects_requests
from workerpool.plan.core.routing.routers import can_serve
from workerpool.specs.group import GroupSpec, Upstream


@dataclass
class RolloutPlan:
    missing: list[MissingCell] = field(default_factory=list)  # for lifecycle/create.py
    retired: frozenset[CellKey] = frozenset()  # for lifecycle/drain.py
    result: Result = field(default_factory=Result)

    def add(self, other: "RolloutPlan") -> None:
        self.missing += other.missing
        self.retired |= other.retired
        self.result.add(other.result)


def roll_group(
    group: GroupSpec,
    situation: Situation,
    *,
    hold: bool = False,
    max_updated: int | None = None,
    taken: Collection[int] = (),
) -> RolloutPlan:
    """Scales a group and replaces its outdated cells, within its `maxSurge` and `maxUnavailable`.

    With `hold` no cell is replaced for its revision, and only `max_updated` cells may be new for now. `taken` are
    indexes that this pass has already given to the routers of another generation.
    """
    cells = [cell for cell in _members(group, situation) if not cell.leaving]

    upstreams: tuple[Upstream, ...] = ()
    if group.static:
        upstreams = situation.routing.static_upstreams(group.model, group.generation)
        if not can_serve(upstream.role for upstream in upstreams):  # It could not even start.
            return RolloutPlan(retired=frozenset(cell.key for cell in cells))

    states = describe_cells(group, cells, upstreams, hold, situation)
    by_position = _by_position(group, states)
    limits = Budget(group.cells, group.max_surge, _max_unavailable(group, states), max_updated or group.cells)
    step = budget.roll({position: states[cell] for position, cell in by_position.items()}, limits)

    retiring = {position: by_position[position] for position in step.retire}
    rollout = RolloutPlan(retired=_retire(group, retiring, states, situation))
    rollout.result.deadlines += deadlines(group, cells, situation.snapshot.now)
    if group.name in situation.desired.blocked:
        return rollout

    indexes = _incomplete_indexes(group, cells, rollout.retired)
    indexes += _new_indexes(group, step.create, taken, situation)
    if not indexes:
        return rollout

    awaited = _unmet_dependencies(group, situation)
    if awaited:
        rollout.result.waiting.append(Waiting(f"{group.name} waits for {', '.join(awaited)}"))
        return rollout

    rollout.missing = [MissingCell(group, index, upstreams) for index in indexes]
    return rollout


def _members(group: GroupSpec, situation: Situation) -> Collection[Cell]:
    """The routers of each generation are rolled by themselves, although they share a group's name."""
    cells = situation.cells.get(group.name, {}).values()
    if not group.policy.is_router:
        return cells
    return [cell for cell in cells if cell.leader.generation == group.generation]


def _indexes_matter(group: GroupSpec) -> bool:
    if not group.policy.interchangeable:
        return True
    return group.fixed_ports and not group.generation


def _by_position(group: GroupSpec, states: Mapping[Cell, CellState]) -> dict[int, Cell]:
    """A cell's position follows from its index, unless cells are interchangeable, when the best of them come first."""
    if not _indexes_matter(group):
        ranked = sorted(states, key=lambda cell: (not states[cell].current, not cell.ready))
        return dict(enumerate(ranked))

    indexes = _index_at_each_position(group)
    by_position = {}
    for cell in states:
        index = cell.leader.cell
        if index in indexes:
            by_position[indexes.index(index)] = cell
        else:
            by_position[len(indexes) + index] = cell
    return by_position


def _index_at_each_position(group: GroupSpec) -> Sequence[int]:
    """Chosen indexes may have gaps, and surge cells then come after `most_cells`."""
    if group.chosen_indexes is None:
        return range(group.cells + group.max_surge)
    beyond = (index for index in count(group.most_cells) if index not in group.indexes)
    return [*group.indexes, *islice(beyond, group.max_surge)]


def _max_unavailable(group: GroupSpec, states: Mapping[Cell, CellState]) -> int:
    """The surge that a lone cell gets unasked is given up if there turns out to be no room for it."""
    rollout = group.settings.group.rollout
    unasked = group.surges_alone and rollout.max_surge is None and rollout.max_unavailable is None
    if unasked and any(state.stuck or state.draining for state in states.values()):
        return 1
    return group.max_unavailable


def _retire(
    group: GroupSpec, retiring: Mapping[int, Cell], states: Mapping[Cell, CellState], situation: Situation
) -> frozenset[CellKey]:
    """Those of the cells that go now. A group whose rollout is paused is still scaled down."""
    if not retiring:
        return frozenset()

    paused = group.cells > 0 and _is_paused(group, states, situation)
    size_with_surge = group.cells + group.max_surge
    retired = set()
    for position, cell in retiring.items():
        if paused and cell.serving and position < size_with_surge:
            continue
        retired.add(cell.key)
    return frozenset(retired)


def _is_paused(group: GroupSpec, states: Mapping[Cell, CellState], situation: Situation) -> bool:
    """While it is unknown where requests go, no serving cell is replaced. A drain that has begun goes on.

    Routers are replaced even so once a new one is known to work, since an old one may be the cause.
    """
    if not group.policy.rolls_with_model or not expects_requests(group.model, situation.desired):
        return False

    routing = situation.routing
    if not group.policy.is_engine:
        new_routers = [cell for cell, state in states.items() if state.current and cell.ready]
        if new_routers:
            return not all(routing.is_filled(router) for router in new_routers)
    return not routing.is_known(group.model)


def _incomplete_indexes(group: GroupSpec, cells: Sequence[Cell], retired: Collection[CellKey]) -> list[int]:
    """Those of the cells that stay and lack a worker."""
    indexes = []
    for cell in cells:
        if not cell.whole and cell.is_current(group) and cell.key not in retired:
            indexes.append(cell.leader.cell)
    return indexes


def _new_indexes(group: GroupSpec, positions: Sequence[int], taken: Collection[int], situation: Situation) -> list[int]:
    """The indexes of the cells that can be created now in order to fill these positions."""
    if not positions:
        return []

    in_use = {*taken, *situation.cells.get(group.name, ())}
    if _indexes_matter(group):
        indexes = _index_at_each_position(group)
        wanted = [indexes[position] for position in positions]
        return [index for index in wanted if index not in in_use]

    # A cell that failed is waited for, so that its successor gets its index and with it its backoff.
    failed = [cell for cell in _members(group, situation) if retries.given_up(cell, situation.memory)]
    needed = max(0, len(positions) - len(failed))
    free = (index for index in count() if index not in in_use)
    return list(islice(free, needed))


def _unmet_dependencies(group: GroupSpec, situation: Situation) -> list[str]:
    """`dependsOn` delays only a group's first cells."""
    if group.name in situation.cells or group.name in situation.memory.started:
        return []

    unmet = []
    for name in group.settings.group.depends_on:
        dependency = situation.desired.groups.get(name)
        if not dependency:  # An earlier revision of a model may name one that has left the spec.
            continue
        ready = sum(cell.ready for cell in staying(situation.cells, name))
        if ready < situation.desired.fewest(dependency):
            unmet.append(name)
    return unmet
