"""The arithmetic of scaling and rolling one group.

A group of size N has the positions 0 to N-1. Surge cells, which exist only during a rollout, come after those.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class CellState(NamedTuple):
    current: bool  # it is of the new revision, or is held back from being replaced
    ready: bool = False
    available: bool = False  # it has been ready for long enough and its routers have it, or it is ready and draining
    broken: bool = False
    draining: bool = False
    stuck: bool = False  # it has long been without a node
    older: bool = False  # it is of an earlier generation


class Budget(NamedTuple):
    size: int
    surge: int = 0
    unavailable: int = 1
    max_updated: float = math.inf  # how many cells may be at the new revision for now

    @property
    def size_with_surge(self) -> int:
        return self.size + self.surge

    @property
    def surge_positions(self) -> range:
        return range(self.size, self.size_with_surge)


class RolloutStep(NamedTuple):
    create: list[int]
    retire: list[int]  # a draining cell that is not in here is wanted again


def roll(cells: Mapping[int, CellState], budget: Budget) -> RolloutStep:
    """The positions to fill and those to empty. A later step fills an emptied position, once its cell is gone."""
    surplus = _scale_down(cells, budget)

    # Outdated cells are replaced as far as the budget allows. Surge cells are created for those that must wait.
    outdated = [position for position, cell in cells.items() if position < budget.size and not cell.current]
    replaced = _replaceable(cells, outdated, budget)
    waiting = sum(cells[position].ready for position in set(outdated).difference(replaced))

    for position in budget.surge_positions:
        surge = cells.get(position)
        if not surge:
            continue
        if surge.current and waiting:
            continue
        if not _stands_in(surge, cells, budget.size, outdated):
            surplus.append(position)

    wanted = budget.size + min(budget.surge, waiting)
    empty = [position for position in range(wanted) if position not in cells]
    return RolloutStep(create=empty, retire=surplus + replaced)


def _scale_down(cells: Mapping[int, CellState], budget: Budget) -> list[int]:
    """The last cell that serves stays until one of those that are to remain serves too."""
    end = budget.size_with_surge
    surplus = sorted(position for position in cells if position >= end)
    if not surplus or not budget.size:
        return surplus

    remaining = [cell for position, cell in cells.items() if position < end]
    if any(cell.available or cell.stuck for cell in remaining):
        return surplus

    ready = [position for position in surplus if cells[position].ready]
    if ready:
        surplus.remove(ready[0])
    return surplus


def _replaceable(cells: Mapping[int, CellState], outdated: Sequence[int], budget: Budget) -> list[int]:
    if not outdated:
        return []

    end = budget.size_with_surge
    counted = [cell for position, cell in cells.items() if position < end]
    available = sum(cell.available for cell in counted)
    spare = available - (budget.size - budget.unavailable)
    updated = budget.size - len(outdated)
    revision_works = all(cell.available for cell in counted if cell.current)

    # The surge cell of an earlier rollout may have the GPUs that this one waits for.
    replaced = []
    if spare > 0 and any(cell.stuck for cell in counted):
        replaced = _earlier_surge(cells, budget)[:spare]
        spare -= len(replaced)

    for position in _in_order_of_replacement(cells, outdated):
        cell = cells[position]
        if cell.ready:
            may_go = updated < budget.max_updated and spare >= cell.available
        else:
            # A cell that is not ready for a moment is not given up for a revision that has yet to show that it works.
            may_go = cell.broken or revision_works

        if may_go:
            replaced.append(position)
            spare -= cell.available
            updated += 1
    return replaced


def _earlier_surge(cells: Mapping[int, CellState], budget: Budget) -> list[int]:
    """The positions of the surge cells that are available and outdated."""
    positions = []
    for position in budget.surge_positions:
        surge = cells.get(position)
        if surge and surge.available and not surge.current:
            positions.append(position)
    return positions


def _in_order_of_replacement(cells: Mapping[int, CellState], outdated: Sequence[int]) -> list[int]:
    """First those that are not ready, then those that drain already, then earlier generations, then from the top."""

    def rank(position: int) -> tuple[bool, bool, bool, int]:
        cell = cells[position]
        return cell.ready, not cell.draining, not cell.older, -position

    return sorted(outdated, key=rank)


def _stands_in(surge: CellState, cells: Mapping[int, CellState], size: int, outdated: Sequence[int]) -> bool:
    """Whether a surge cell serves in place of one that is coming. One that is stuck may need the surge cell's GPUs."""
    if not surge.ready:
        return False
    if outdated:
        return True

    regular = [cell for position, cell in cells.items() if position < size]
    if len(regular) < size:
        return True

    revision_works = surge.current or any(cell.available for cell in regular)
    for cell in regular:
        needs_the_room = cell.stuck and revision_works
        if not cell.available and not needs_the_room:
            return True
    return False


def limits_in_step(progress: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """How many cells of each group may be new, given how many of them are new and available, and its size.

    The smallest group's size is the number of steps, and no group begins a step before all have finished the last.
    """
    steps = min(size for _, size in progress.values())
    finished = min(done * steps // size for done, size in progress.values())

    limits = {}
    for name, (_, size) in progress.items():
        limits[name] = math.ceil((finished + 1) * size / steps)
    return limits
