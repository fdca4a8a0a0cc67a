"""Keeping a ready engine out of routing, for a reason that some feature gives.

The reason is noted on the engine's leader. That takes it out of its Services, and it holds while a restarted operator
has not asked the engine again, so that an unknown neither takes an engine away nor lets one back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workerpool.plan.core.actions import SetOutOfRouting
from workerpool.plan.core.observed.cells import CellKey, Cells, every


def withhold(cells: Cells, reasons: Mapping[CellKey, str]) -> tuple[Cells, Sequence[SetOutOfRouting]]:
    """Returns the cells as they will be once the actions are done. A cell on its way out stays as it is."""
    staying = (cell for cell in every(cells) if not cell.leaving and not cell.draining_since)
    changed = [cell for cell in staying if cell.withheld != (reasons.get(cell.key) if reasons else None)]
    marked = {group: dict(its) for group, its in cells.items()} if changed else {}
    for cell in changed:
        marked[cell.leader.group][cell.leader.cell] = replace(cell, withheld=reasons.get(cell.key))
    return marked or cells, [SetOutOfRouting(cell.leader, reasons.get(cell.key)) for cell in changed]
