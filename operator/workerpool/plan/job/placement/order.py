"""The largest pods are placed first, since smaller ones could leave no node with room for them."""

from collections.abc import Collection, Mapping, Sequence

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.observed.cells import CellKey, Cells
from workerpool.plan.job.placement.demand import Shape, Share, starts_later


def largest_first(
    missing: Sequence[MissingCell],
    shares: Sequence[Share],
    shapes: Mapping[str, Shape],
    desired: Desired,
    cells: Cells,
    retired: Collection[CellKey],
) -> list[MissingCell]:
    """Those of the missing cells that no larger pod comes before."""
    coming = [share for share in shares if share.lacking and _is_coming(share, missing, desired, cells, retired)]
    if not coming:
        return list(missing)

    largest = max(shapes[share.group.name].size for share in coming)
    smaller = {name for name, shape in shapes.items() if shape.size < largest}
    return [cell for cell in missing if cell.group.name not in smaller]


def _is_coming(
    share: Share, missing: Sequence[MissingCell], desired: Desired, cells: Cells, retired: Collection[CellKey]
) -> bool:
    """Whether its pods will reach the scheduler even if no smaller pod is made first."""
    name = share.group.name
    if any(not worker.node for worker in share.workers):
        return True
    if starts_later(share.group, desired.blueprint):
        return False
    if name in desired.blocked or any(cell.group.name == name for cell in missing):
        return True
    return any(cell.leaving or cell.key in retired for cell in cells.get(name, {}).values())
