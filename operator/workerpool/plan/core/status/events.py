"""An event for the start and for the end of each scaling and each rollout of a group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.result import Result
from workerpool.plan.core.status.progress import Progress
from workerpool.specs.group import GroupSpec

UnderWay = Literal["Scaling", "RollingOut"]
Explain = Callable[[GroupSpec, str], str]  # says how a group differs from its cells of this revision


@dataclass(frozen=True)
class GroupChanges:
    under_way: Mapping[str, UnderWay]  # by group
    result: Result  # an event for each change that has begun or ended since the last pass


def follow_changes(progress: Progress, cells: Cells, explain: Explain, memory: Memory) -> GroupChanges:
    desired = progress.desired
    under_way: dict[str, UnderWay] = {}
    result = Result()
    for name, before in _last_sizes(desired, memory).items():
        group = desired.groups.get(name)
        change = memory.changes.get(name)
        size = group.cells if group else 0

        if size != before:
            message = f"{name} is scaled from {before} to {_cells(size)}: {_why_scaled(name, desired)}"
            result.actions.append(_event(reasons.SCALING_STARTED, message))
            change = change or "Scaling"

        if group and name in progress.rolling and change != "RollingOut":
            message = f"{name} is rolled out at revision {group.revision}: {_why_rolled(group, cells, explain)}"
            result.actions.append(_event(reasons.ROLLOUT_STARTED, message))
            change = "RollingOut"

        if not change:
            continue
        if name in progress.rolling or name in progress.changing:
            under_way[name] = change
        elif change == "RollingOut" and group:
            message = f"{name} has {_cells(size)} at revision {group.revision}"
            result.actions.append(_event(reasons.ROLLOUT_FINISHED, message))
        else:
            result.actions.append(_event(reasons.SCALING_FINISHED, f"{name} has {_cells(size)}"))
    return GroupChanges(under_way, result)


def _last_sizes(desired: Desired, memory: Memory) -> dict[str, int]:
    """The size that each group with events had in the last pass. A new pool has no events."""
    if not memory.sizes:
        return {}
    sizes = dict.fromkeys(desired.groups, 0) | dict(memory.sizes)
    return {name: size for name, size in sizes.items() if not name.startswith(desired.silent_prefixes)}


def _event(reason: str, message: str) -> RecordEvent:
    return RecordEvent(reason, message, warning=False)


def _cells(count: int) -> str:
    if count == 1:
        return "1 cell"
    return f"{count} cells"


def _why_scaled(name: str, desired: Desired) -> str:
    if desired.stopped:
        return desired.stopped.cause
    if name not in desired.groups:
        return "it has left the spec"
    return desired.size_causes.get(name, "the spec asks for that")


def _why_rolled(group: GroupSpec, cells: Cells, explain: Explain) -> str:
    outdated = [cell.leader for cell in staying(cells, group.name) if not cell.is_current(group)]
    causes = []
    if any(leader.restart_asked for leader in outdated):
        causes.append("a restart was asked for")

    revisions = {leader.revision for leader in outdated}
    for revision in revisions - {group.revision}:
        causes.append(explain(group, revision))
    return "; ".join(dict.fromkeys(causes))
