"""An event for the start and for the end of each scaling and each rollout of a group."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from workerpool.api import names
from workerpool.plan import effective
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.history import Revision
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.status.progress import Progress
from workerpool.plan.diff import why
from workerpool.plan.sizing import Desired
from workerpool.specs.group import GroupSpec

Change = Literal["Scaling", "RollingOut"]


def follow_changes(
    progress: Progress, cells: Cells, history: Sequence[Revision], memory: Memory, snapshot: Snapshot
) -> tuple[Mapping[str, Change], Sequence[RecordEvent]]:
    """Returns the changes that are under way, and an event for each one that has begun or ended since the last pass."""
    desired, changes, events = progress.desired, dict[str, Change](), list[RecordEvent]()
    canaries = tuple(f"{names.canary(model)}-" for model in memory.canaries)  # They have events of their own.
    sizes = dict.fromkeys(desired.groups, 0) | dict(memory.sizes) if memory.sizes else {}  # A new pool has no events.
    for name, before in ((name, size) for name, size in sizes.items() if not name.startswith(canaries)):
        group, change = desired.groups.get(name), memory.changes.get(name)
        size = group.cells if group else 0
        if size != before:
            cause = _why_scaled(name, desired, history, memory, snapshot)
            events.append(_event("ScalingStarted", f"{name} is scaled from {before} to {_cells(size)}: {cause}"))
            change = change or "Scaling"
        if group and name in progress.rolling and change != "RollingOut":
            cause = "; ".join(dict.fromkeys(_why_rolled(group, desired, cells, history, snapshot)))
            events.append(_event("RolloutStarted", f"{name} is rolled out at revision {group.revision}: {cause}"))
            change = "RollingOut"
        if change and (name in progress.rolling or name in progress.changing):
            changes[name] = change
        elif change == "RollingOut" and group:
            events.append(_event("RolloutFinished", f"{name} has {_cells(size)} at revision {group.revision}"))
        elif change:
            events.append(_event("ScalingFinished", f"{name} has {_cells(size)}"))
    return changes, events


def _event(reason: str, message: str) -> RecordEvent:
    return RecordEvent(reason, message, warning=False)


def _cells(count: int) -> str:
    return f"{count} cell{'' if count == 1 else 's'}"


def _why_scaled(name: str, desired: Desired, history: Sequence[Revision], memory: Memory, snapshot: Snapshot) -> str:
    if desired.stopped:
        return "the pool is suspended" if desired.stopped == "Suspended" else "its job has finished"
    if name in memory.autoscaling:
        return memory.autoscaling[name].reason
    if not (group := desired.groups.get(name)):
        return "it has left the spec"
    if group.model in memory.canaries:
        written = history[-1].blueprint(desired.blueprint)
        if written and name in written.groups and group.cells < written.groups[name].cells:
            return "it makes room for the canary"
        if snapshot.pool_generation == snapshot.status.observed_generation:
            return "the canary has given its room back"
    return "the spec asks for that"


def _why_rolled(
    group: GroupSpec, desired: Desired, cells: Cells, history: Sequence[Revision], snapshot: Snapshot
) -> Iterator[str]:
    outdated = [cell.leader for cell in staying(cells, group.name) if not cell.is_current(group)]
    if any(first.restart_asked for first in outdated):
        yield "a restart was asked for"
    for revision in {first.revision for first in outdated} - {group.revision}:
        kept = (each.blueprint(desired.blueprint) for each in reversed(history))
        earlier = (effective.as_planned(each, snapshot.stored).groups.get(group.name) for each in kept if each)
        yield why(next((old for old in earlier if old and revision in old.same_revisions), None), group)
