"""A job under Kueue or Volcano: the groups that name one queue are admitted together, anew for each attempt.

No pod joins an admission later. Kueue gives away the quota of a pod that has exited, so its successor would have none.
"""

from collections.abc import Collection, Sequence

from workerpool.api import names
from workerpool.api.status import Placement
from workerpool.manifests.gang import Admission
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells
from workerpool.plan.job.placement.demand import Share, starts_later
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.gangs import GANG_SCHEDULERS


def members_of(shares: Sequence[Share], blueprint: Blueprint) -> list[Share]:
    """Those that are admitted together. Any other group with `gang` has an admission for each cell."""
    able = [share for share in shares if _can_be_a_member(share, blueprint)]
    if not able:
        return []
    able.sort(key=lambda share: share.pods * share.group.gpus, reverse=True)

    gang = able[0].group.settings.group.gang
    assert gang
    members = []
    for share in able:
        own = share.group.settings.group.gang
        if own and (own.scheduler, own.queue) == (gang.scheduler, gang.queue):
            members.append(share)
    return members[: GANG_SCHEDULERS[gang.scheduler].most_groups]


def _can_be_a_member(share: Share, blueprint: Blueprint) -> bool:
    group = share.group
    if not group.settings.group.gang or not share.pods:
        return False
    return not group.autoscale and not starts_later(group, blueprint)


def cells_of(members: Sequence[Share], cells: Cells) -> list[Cell]:
    return [cell for share in members for cell in cells.get(share.group.name, {}).values()]


def advance(
    own: Placement,
    members: Sequence[Share],
    blueprint: Blueprint,
    cells: Cells,
    retired: Collection[CellKey],
    now: float,
) -> Placement:
    """It is `Draining` while the pods of an incomplete admission go, and `Queued` until all of the next have nodes."""
    if not any(share.lacking for share in members):
        return own.entering("Placed", now, wait_start_time=None)
    if all(len(share.workers) >= share.pods for share in members):
        return own.entering("Queued", now)

    stem = _stem(members, blueprint)
    existing = cells_of(members, cells)
    being_made = own.state == "Queued" and (own.admission or "").startswith(stem)
    if being_made and all(_stays_in(own.admission, cell, retired) for cell in existing):
        return own
    if existing:
        return own.entering("Draining", now)
    return own.entering("Queued", now, admission=stem + names.digest(now, 6))


def describe(name: str, members: Sequence[Share]) -> Admission:
    return Admission(name, sum(share.pods for share in members))


def _stem(members: Sequence[Share], blueprint: Blueprint) -> str:
    """The start of an admission's name. It changes with what is to be admitted."""
    content = [(share.group.name, share.group.revision, share.pods) for share in members]
    pool = blueprint.pool
    return f"{names.label(pool.name)[:40]}-job-{names.digest([pool.uid, content], 6)}"


def _stays_in(admission: str | None, cell: Cell, retired: Collection[CellKey]) -> bool:
    return cell.leader.record.admission == admission and not cell.leaving and cell.key not in retired
