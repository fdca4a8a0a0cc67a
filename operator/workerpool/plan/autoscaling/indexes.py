"""Which cells a group gains when it grows, and which it gives up when it shrinks."""

from collections.abc import Mapping, Sequence

from workerpool.plan.autoscaling.load import CellLoad
from workerpool.plan.core.observed.cells import Cell
from workerpool.specs.group import GroupSpec


def grown(group: GroupSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell]) -> list[int]:
    """A cell that drains is taken back first. An index whose pods are being deleted comes last, as it has to wait."""
    running = []
    unused = []
    leaving = []
    for index in sorted(set(range(group.most_cells)).difference(present)):
        if index not in cells:
            unused.append(index)
        elif cells[index].leaving:
            leaving.append(index)
        else:
            running.append(index)

    free = running + unused + leaving
    added = free[: size - len(present)]
    return sorted([*present, *added])


def least_to_lose_first(loads: Mapping[int, CellLoad], reused_tokens: Mapping[int, float]) -> list[int]:
    """The serving cells, by how much of their cache requests have lately used, and then by how busy they are."""

    def loss(index: int) -> tuple[float, float, int]:
        return reused_tokens.get(index, 0), loads[index].running + loads[index].waiting, -index

    return sorted(loads, key=loss)


def shrunk(
    group: GroupSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell], least_busy: Sequence[int]
) -> list[int]:
    """What serves least is given up."""

    def worth(index: int) -> tuple[int, ...]:
        cell = cells.get(index)
        if not cell:
            return (False,)
        busy = len(least_busy)
        if index in least_busy:
            busy = least_busy.index(index)
        return True, not cell.unplaced, cell.serving, cell.is_current(group), busy, -index

    least_worth_first = sorted(present, key=worth)
    given_up = len(present) - size
    return sorted(least_worth_first[given_up:])
