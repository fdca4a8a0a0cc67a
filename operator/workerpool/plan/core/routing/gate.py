"""Keeping a ready engine out of routing, for a reason that some feature gives.

The reason is noted on the engine's leader. That takes it out of its Services, and it lasts while a restarted operator
has not asked the engine again, so that an unknown neither takes an engine away nor lets one back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from workerpool.plan.core.actions import SetOutOfRouting
from workerpool.plan.core.observed.cells import CellKey, Cells, every
from workerpool.plan.core.result import Result


@dataclass(frozen=True)
class Gated:
    cells: Cells  # as they will be once the actions are done
    result: Result


def withhold(cells: Cells, reasons: Mapping[CellKey, str]) -> Gated:
    """Keeps these cells out of routing, and lets all others back. A cell on its way out stays as it is."""
    result = Result()
    changed = []
    for cell in every(cells):
        if not reasons and cell.withheld is None:
            continue
        if cell.leaving or cell.draining_since:
            continue

        reason = reasons.get(cell.key)
        if reason != cell.withheld:
            changed.append(replace(cell, withheld=reason))
            result.actions.append(SetOutOfRouting(cell.leader, reason))

    if not changed:
        return Gated(cells, result)

    marked = {group: dict(by_index) for group, by_index in cells.items()}
    for cell in changed:
        group, index = cell.key
        marked[group][index] = cell
    return Gated(marked, result)
