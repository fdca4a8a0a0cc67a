"""The rollout of one group: its cells are described to budget.py, and its answer is turned back into cells."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Deadline, Output, Waiting
from workerpool.plan.core.rollout import budget
from workerpool.plan.core.rollout.budget import Budget, CellState
from workerpool.plan.core.routing.routers import Routing, can_serve
from workerpool.specs.group import GroupSpec

STUCK_SECONDS = 15


@dataclass(frozen=True)
class Situation:
    """What every part of a rollout decides from."""

    desired: Desired
    cells: Cells
    routing: Routing
    memory: Memory
    held: Collection[str]  # groups that give up no cell for their new revision yet
    snapshot: Snapshot


@dataclass(frozen=True)
class Rollout:
    missing: Sequence[MissingCell] = ()  # for lifecycle/create.py
    retired: frozenset[CellKey] = frozenset()  # for lifecycle/drain.py
    outputs: Sequence[Output] = ()

    def plus(self, other: "Rollout") -> "Rollout":
        return Rollout((*self.missing, *other.missing), self.retired | other.retired, (*self.outputs, *other.outputs))


def roll_group(
    group: GroupSpec, at: Situation, *, hold: bool = False, max_updated: int | None = None, taken: Collection[int] = ()
) -> Rollout:
    """Scales a group and replaces its outdated cells, within its `maxSurge` and `maxUnavailable`.

    With `hold` no cell is replaced for its revision, and only `max_updated` cells may be new for now. `taken` are
    indexes that this pass has already given to the routers of another generation.
    """
    existing = [cell for cell in at.cells.get(group.name, {}).values() if _is_member(cell, group)]
    cells = [cell for cell in existing if not cell.leaving]
    upstreams = at.routing.static_upstreams(group.model, group.generation) if group.static else ()
    if group.static and not can_serve(upstream.role for upstream in upstreams):  # It could not even start.
        return Rollout(retired=frozenset(cell.key for cell in cells))

    # A cell's position is its index, unless cells are interchangeable, when the best of them come first.
    hold, urls = hold or is_held(group, at), tuple(upstream.url for upstream in upstreams)
    states = {
        cell: _state(
            group, cell, _passes_for_current(group, cell, hold, at) and cell.leader.record.upstreams == urls, at
        )
        for cell in cells
    }
    if group.policy.is_router and not expects_requests(group.model, at.desired):
        # Without engines no router becomes ready, so none can wait for that.
        states = {cell: CellState(state.current, broken=True) for cell, state in states.items()}
    by_index = not group.policy.interchangeable or (group.fixed_ports and not group.generation)
    ranked = cells if by_index else sorted(cells, key=lambda cell: (not states[cell].current, not cell.ready))
    places = _places(group)
    positions = {_position(cell.leader.cell, places) if by_index else rank: cell for rank, cell in enumerate(ranked)}

    limits = Budget(group.cells, group.max_surge, _max_unavailable(group, states), max_updated or group.cells)
    step = budget.roll({position: states[cell] for position, cell in positions.items()}, limits)
    paused = _is_paused(group, states, at)
    retired = frozenset(
        positions[position].key
        for position in step.retire
        if not (paused and positions[position].serving and position < group.cells + group.max_surge and group.cells)
    )

    taken = {*taken, *at.cells.get(group.name, ())}
    indexes = [c.leader.cell for c in cells if not c.whole and c.is_current(group) and c.key not in retired]
    if by_index:
        indexes += [places[position] for position in step.create if places[position] not in taken]
    else:  # A cell that failed is waited for, so that its successor gets its index and with it its backoff.
        failed = sum(bool(retries.given_up(cell, at.memory)) for cell in existing)
        indexes += islice((index for index in count() if index not in taken), max(0, len(step.create) - failed))

    outputs = list[Output](_deadlines(group, cells, at.snapshot.now))
    if group.name in at.desired.blocked:
        return Rollout((), retired, outputs)
    if indexes and (awaited := _unmet_dependencies(group, at)):
        return Rollout((), retired, [*outputs, Waiting(f"{group.name} waits for {', '.join(awaited)}")])
    return Rollout([MissingCell(group, index, upstreams) for index in indexes], retired, outputs)


def is_held(group: GroupSpec, at: Situation) -> bool:
    """Whether its outdated cells stay for now, and so pass for current."""
    return group.settings.group.rollout.type == "OnDelete" or group.name in at.held


def is_available(group: GroupSpec, cell: Cell, at: Situation) -> bool:
    """Whether a cell has been ready for `minReadySeconds`, and is not known to be missing from a router."""
    routable = cell.ready and not cell.withheld
    return routable and at.snapshot.now >= _ready_long_enough(group, cell) and not at.routing.is_missing(cell)


def is_stuck(cell: Cell, now: float) -> bool:
    """Whether it has been without a node for so long that it may need the GPUs of a cell that it replaces."""
    return any(now >= moment for moment in _stuck_from(cell))


def expects_requests(model: str, desired: Desired) -> bool:
    """Whether the model is meant to have the engines that a request needs."""
    return can_serve(group.role for group in desired.engines(model) if group.cells)


def _max_unavailable(group: GroupSpec, states: Mapping[Cell, CellState]) -> int:
    """The surge that a lone cell gets unasked is given up if there turns out to be no room for it."""
    rollout = group.settings.group.rollout
    unasked = group.surges_alone and rollout.max_surge is None and rollout.max_unavailable is None
    return 1 if unasked and any(state.stuck or state.draining for state in states.values()) else group.max_unavailable


def _places(group: GroupSpec) -> Sequence[int]:
    """The index at each position. Chosen indexes may have gaps, and surge cells then come after `most_cells`."""
    if group.chosen_indexes is None:
        return range(group.cells + group.max_surge)
    beyond = (index for index in count(group.most_cells) if index not in group.indexes)
    return [*group.indexes, *islice(beyond, group.max_surge)]


def _position(index: int, places: Sequence[int]) -> int:
    return places.index(index) if index in places else len(places) + index


def _passes_for_current(group: GroupSpec, cell: Cell, hold: bool, at: Situation) -> bool:
    """`OnDelete` does not hold back a restart that someone has asked for."""
    asked = cell.leader.restart_asked and group.settings.group.rollout.type == "OnDelete" and group.name not in at.held
    return cell.is_current(group) or (hold and not asked)


def _is_paused(group: GroupSpec, states: Mapping[Cell, CellState], at: Situation) -> bool:
    """While it is unknown where requests go, no serving cell is replaced. A drain that has begun goes on.

    Routers are replaced even so once a new one is known to work, since an old one may be the cause.
    """
    if not group.policy.rolls_with_model or not expects_requests(group.model, at.desired):
        return False
    if group.policy.is_engine:
        return not at.routing.is_known(group.model)
    new = [cell for cell, state in states.items() if state.current and cell.ready]
    return not all(map(at.routing.is_filled, new)) if new else not at.routing.is_known(group.model)


def _is_member(cell: Cell, group: GroupSpec) -> bool:
    return not group.policy.is_router or cell.leader.generation == group.generation


def _state(group: GroupSpec, cell: Cell, current: bool, at: Situation) -> CellState:
    draining = cell.draining_since is not None
    if cell.ready:
        older = cell.leader.generation != group.generation
        return CellState(current, True, draining or is_available(group, cell, at), draining=draining, older=older)
    return CellState(current, broken=cell.broken, draining=draining, stuck=is_stuck(cell, at.snapshot.now))


def _ready_long_enough(group: GroupSpec, cell: Cell) -> float:
    return (cell.ready_since or 0) + group.settings.group.rollout.min_ready_seconds


def _stuck_from(cell: Cell) -> Iterator[float]:
    return (worker.unplaced.since + STUCK_SECONDS for worker in cell.workers if worker.unplaced)


def _deadlines(group: GroupSpec, cells: Sequence[Cell], now: float) -> Iterator[Deadline]:
    for cell in cells:
        moments = [_ready_long_enough(group, cell)] if cell.ready else _stuck_from(cell)
        yield from (Deadline(moment) for moment in moments if moment > now)


def _unmet_dependencies(group: GroupSpec, at: Situation) -> list[str]:
    """`dependsOn` holds back only a group's first cells."""
    if group.name in at.cells or group.name in at.memory.started:
        return []
    return [
        name
        for name in group.settings.group.depends_on
        if name in at.desired.groups  # An earlier revision of a model may name one that has left the spec.
        if sum(cell.ready for cell in staying(at.cells, name)) < at.desired.fewest(at.desired.groups[name])
    ]
