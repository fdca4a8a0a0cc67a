"""The `Scaling` condition. Sleeping, waking and waiting for a GPU are told here, and leave the pool `Ready`."""

from collections.abc import Mapping

from workerpool.plan.autoscaling import reasons
from workerpool.plan.autoscaling.sizes import Sized
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.status.conditions import ConditionState
from workerpool.plan.core.status.progress import Progress

# The first of these reasons that some group has is the pool's.
UNDER_WAY = (reasons.NO_ROOM, reasons.WAKING, reasons.SCALING_UP, reasons.SCALING_DOWN)
AT_REST = (reasons.DEMAND_UNKNOWN, reasons.ASLEEP, reasons.STEADY)
MOST_GROUPS_NAMED = 3


def scaling_condition(sized: Mapping[str, Sized], cells: Cells, progress: Progress) -> dict[str, ConditionState]:
    """A pool that does not autoscale has none."""
    found: dict[str, list[str]] = {}
    for name, each in sized.items():
        ready = _count_serving(name, cells)
        reason, text = _of_group(name, each, ready, name in progress.changing)
        found.setdefault(reason, []).append(text)

    for reason in (*UNDER_WAY, *AT_REST):
        if reason in found:
            texts = found[reason][:MOST_GROUPS_NAMED]
            message = "; ".join(text for text in texts if text)
            return {"Scaling": ConditionState(reason in UNDER_WAY, reason, message)}
    return {}


def lack_of_room(sized: Mapping[str, Sized], cells: Cells) -> ConditionState | None:
    """What `Reconciling` says in place of `Settled`, since `kubectl get` shows its reason."""
    for name, each in sized.items():
        if each.no_room:
            return ConditionState(False, *_of_group(name, each, _count_serving(name, cells), changing=False))
    for name, each in sized.items():
        if each.overloaded:
            message = f"requests wait, and {name} has all the cells that it may have; raise its autoscale.max"
            return ConditionState(False, reasons.AT_MAXIMUM, message)
    return None


def _count_serving(group: str, cells: Cells) -> int:
    return sum(cell.serving for cell in cells.get(group, {}).values())


def _of_group(name: str, sized: Sized, ready: int, changing: bool) -> tuple[str, str]:
    size = len(sized.status.cells)
    if sized.no_room:
        return reasons.NO_ROOM, f"{name} needs {sized.wanted} cells and has {ready} ready, since {sized.no_room}"
    if ready < size:
        text = f"{name} has {ready} of {size} cells ready: {sized.status.reason}"
        if ready:
            return reasons.SCALING_UP, text
        return reasons.WAKING, text
    if changing:
        return reasons.SCALING_DOWN, f"{name} shrinks to {size}: {sized.status.reason}"
    if not sized.demand_known:
        return reasons.DEMAND_UNKNOWN, f"{name} does not shrink while the endpoint or an engine does not answer"
    if not size:
        return reasons.ASLEEP, f"{name} has no cell, and a request wakes it"
    return reasons.STEADY, ""
