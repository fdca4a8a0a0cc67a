"""The `Scaling` condition. Sleeping, waking and waiting for a GPU are told here, and leave the pool `Ready`."""

from workerpool.plan.core.status.progress import Progress

# The first of these reasons that some group has is the pool's.
UNDER_WAY = ("NoRoom", "Waking", "ScalingUp", "ScalingDown")
AT_REST = ("DemandUnknown", "Asleep", "Steady")


def scaling_verdict(progress: Progress) -> tuple[bool, str, str] | None:
    """Whether it holds, its reason and its message. A pool that does not autoscale has none."""
    sized = progress.desired.autoscaled
    found: dict[str, list[str]] = {}
    for name, each in sized.items():
        size, ready = len(each.status.cells), progress.serving[name]
        if each.no_room:
            reason, text = "NoRoom", f"{name} needs {each.wanted} cells and has {ready} ready, since {each.no_room}"
        elif ready < size:
            reason = "ScalingUp" if ready else "Waking"
            text = f"{name} has {ready} of {size} cells ready: {each.status.reason}"
        elif name in progress.changing:
            reason, text = "ScalingDown", f"{name} shrinks to {size}: {each.status.reason}"
        elif not each.demand_known:
            reason, text = "DemandUnknown", f"{name} does not shrink while the endpoint or an engine does not answer"
        else:
            reason, text = ("Steady", "") if size else ("Asleep", f"{name} has no cell, and a request wakes it")
        found.setdefault(reason, []).append(text)
    for reason in (*UNDER_WAY, *AT_REST):
        if reason in found:
            return reason in UNDER_WAY, reason, "; ".join(filter(None, found[reason][:3]))
    return None
