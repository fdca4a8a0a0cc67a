"""What a rollout decides from, and what that says of each cell."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout.budget import CellState
from workerpool.plan.core.routing.routers import Routing, can_serve
from workerpool.specs.group import GroupSpec, Upstream

STUCK_SECONDS = 15


@dataclass(frozen=True)
class Situation:
    desired: Desired
    cells: Cells
    routing: Routing
    memory: Memory
    held: Collection[str]  # groups that give up no cell for their new revision yet
    snapshot: Snapshot


def describe_cells(
    group: GroupSpec, cells: Sequence[Cell], upstreams: Sequence[Upstream], hold: bool, situation: Situation
) -> dict[Cell, CellState]:
    """The cells as budget.py sees them. With `hold` none is outdated for its revision."""
    hold = hold or is_held(group, situation)
    # `OnDelete` does not hold back a restart that someone has asked for.
    allows_restarts = rolls_on_delete(group) and group.name not in situation.held
    # Without engines no router becomes ready, so none can wait for that.
    never_ready = group.policy.is_router and not expects_requests(group.model, situation.desired)
    urls = tuple(upstream.url for upstream in upstreams)

    states = {}
    for cell in cells:
        restarts = cell.leader.restart_asked and allows_restarts
        keeps_revision = cell.is_current(group) or (hold and not restarts)
        current = keeps_revision and cell.leader.record.upstreams == urls
        if never_ready:
            states[cell] = CellState(current, broken=True)
        else:
            states[cell] = _state(group, cell, current, situation)
    return states


def rolls_on_delete(group: GroupSpec) -> bool:
    return group.settings.group.rollout.type == "OnDelete"


def is_held(group: GroupSpec, situation: Situation) -> bool:
    """Whether its outdated cells stay for now, and so pass for current."""
    return rolls_on_delete(group) or group.name in situation.held


def is_available(group: GroupSpec, cell: Cell, situation: Situation) -> bool:
    """Whether a cell has been ready for `minReadySeconds`, and is not known to be missing from a router."""
    if not cell.ready or cell.withheld:
        return False
    if situation.snapshot.now < _available_from(group, cell):
        return False
    return not situation.routing.is_missing(cell)


def is_stuck(cell: Cell, now: float) -> bool:
    """Whether it has been without a node for so long that it may need the GPUs of a cell that it replaces."""
    return any(now >= moment for moment in _stuck_from(cell))


def expects_requests(model: str, desired: Desired) -> bool:
    """Whether the model is meant to have the engines that a request needs."""
    return can_serve(group.role for group in desired.engines(model) if group.cells)


def deadlines(group: GroupSpec, cells: Sequence[Cell], now: float) -> list[float]:
    """When time alone makes one of the cells available or stuck."""
    moments = []
    for cell in cells:
        if cell.ready:
            moments.append(_available_from(group, cell))
        else:
            moments += _stuck_from(cell)
    return [moment for moment in moments if moment > now]


def _state(group: GroupSpec, cell: Cell, current: bool, situation: Situation) -> CellState:
    draining = cell.draining_since is not None
    if not cell.ready:
        stuck = is_stuck(cell, situation.snapshot.now)
        return CellState(current, broken=cell.broken, draining=draining, stuck=stuck)

    available = draining or is_available(group, cell, situation)
    older = cell.leader.generation != group.generation
    return CellState(current, ready=True, available=available, draining=draining, older=older)


def _available_from(group: GroupSpec, cell: Cell) -> float:
    return (cell.ready_since or 0) + group.settings.group.rollout.min_ready_seconds


def _stuck_from(cell: Cell) -> list[float]:
    return [worker.unplaced.since + STUCK_SECONDS for worker in cell.workers if worker.unplaced]
