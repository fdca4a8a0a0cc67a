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


class Step(NamedTuple):
    create: list[int]
    retire: list[int]  # a draining cell that is not in here is wanted again


def roll(cells: Mapping[int, CellState], budget: Budget) -> Step:
    """The positions to fill and those to empty. A later step fills an emptied position, once its cell is gone."""
    size, top = budget.size, budget.size + budget.surge

    # Scaling down. The last cell that serves stays until one of those that are to remain serves too.
    retire = [i for i in cells if i >= top]
    if retire and size and not any(cell.available or cell.stuck for i, cell in cells.items() if i < top):
        retire = sorted(set(retire) - {min((i for i in retire if cells[i].ready), default=None)})

    # Replacing outdated cells, as many as the budget allows. Surge cells are created for those that must wait.
    outdated = [i for i, cell in cells.items() if i < size and not cell.current]
    replaced = _replaceable(cells, outdated, budget) if outdated else []
    waiting = sum(cells[i].ready for i in set(outdated).difference(replaced))

    # Removing the surge cells that are no longer needed.
    for i in range(size, top):
        if (surge := cells.get(i)) and not (surge.current and waiting) and not _stands_in(surge, cells, size, outdated):
            retire.append(i)
    return Step([i for i in range(size + min(budget.surge, waiting)) if i not in cells], retire + replaced)


def _replaceable(cells: Mapping[int, CellState], outdated: Sequence[int], budget: Budget) -> list[int]:
    counted = [cell for i, cell in cells.items() if i < budget.size + budget.surge]
    spare = sum(cell.available for cell in counted) - (budget.size - budget.unavailable)
    max_updated = budget.max_updated - (budget.size - len(outdated))
    # A cell that is not ready for a moment is not given up for a revision that has yet to show that it works.
    proven = all(cell.available for cell in counted if cell.current)
    replaced = []
    # The surge cell of an earlier rollout may hold the GPUs that this one waits for.
    for i in range(budget.size, budget.size + budget.surge) if any(cell.stuck for cell in counted) else ():
        if (surge := cells.get(i)) and surge.available and not surge.current and spare > 0:
            replaced.append(i)
            spare -= 1
    # First those that are not ready, then those that drain already, then earlier generations, then from the top down.
    for i in sorted(outdated, key=lambda i: (cells[i].ready, not cells[i].draining, not cells[i].older, -i)):
        cell = cells[i]
        within_budget = max_updated > 0 and spare >= cell.available
        nothing_to_lose = cell.broken or proven
        if within_budget if cell.ready else nothing_to_lose:
            replaced.append(i)
            spare -= cell.available
            max_updated -= 1
    return replaced


def _stands_in(surge: CellState, cells: Mapping[int, CellState], size: int, outdated: Sequence[int]) -> bool:
    """Whether a surge cell serves in place of one that is coming. One that is stuck may need the surge cell's GPUs."""
    inside = [cells.get(i) for i in range(size)]
    proven = surge.current or any(cell and cell.available for cell in inside)
    coming = any(not cell or not (cell.available or (cell.stuck and proven)) for cell in inside)
    return surge.ready and (coming or bool(outdated))


def limits_in_step(progress: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """How many cells of each group may be new, given how many of them are new and available, and its size.

    The smallest group's size is the number of steps, and no group begins a step before all have finished the last.
    """
    steps = min(size for _, size in progress.values())
    finished = min(done * steps // size for done, size in progress.values())
    return {name: math.ceil((finished + 1) * size / steps) for name, (_, size) in progress.items()}
