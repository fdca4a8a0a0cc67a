"""The `Scaling` condition. Sleeping, waking and waiting for a GPU are told here, and leave the pool `Ready`."""

from collections.abc import Mapping

from workerpool.plan.autoscaling.sizes import Sized
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.status.conditions import ConditionState
from workerpool.plan.core.status.progress import Progress

# The first of these reasons that some group has is the pool's.
UNDER_WAY = ("NoRoom", "Waking", "ScalingUp", "ScalingDown")
AT_REST = ("DemandUnknown", "Asleep", "Steady")


def scaling_condition(sized: Mapping[str, Sized], cells: Cells, progress: Progress) -> dict[str, ConditionState]:
    """A pool that does not autoscale has none."""
    found: dict[str, list[str]] = {}
    for name, each in sized.items():
        ready = sum(cell.serving for cell in cells.get(name, {}).values())
        reason, text = _of_group(name, each, ready, name in progress.changing)
        found.setdefault(reason, []).append(text)
    for reason in (*UNDER_WAY, *AT_REST):
        if reason in found:
            message = "; ".join(filter(None, found[reason][:3]))
            return {"Scaling": ConditionState(reason in UNDER_WAY, reason, message)}
    return {}


def _of_group(name: str, sized: Sized, ready: int, changing: bool) -> tuple[str, str]:
    size = len(sized.status.cells)
    if sized.no_room:
        return "NoRoom", f"{name} needs {sized.wanted} cells and has {ready} ready, since {sized.no_room}"
    if ready < size:
        reason = "ScalingUp" if ready else "Waking"
        return reason, f"{name} has {ready} of {size} cells ready: {sized.status.reason}"
    if changing:
        return "ScalingDown", f"{name} shrinks to {size}: {sized.status.reason}"
    if not sized.demand_known:
        return "DemandUnknown", f"{name} does not shrink while the endpoint or an engine does not answer"
    if not size:
        return "Asleep", f"{name} has no cell, and a request wakes it"
    return "Steady", ""
