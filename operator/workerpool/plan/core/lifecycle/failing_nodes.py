"""A cell that fails twice on one node tries another. The node is blamed only if the cell then works.

While it tries, its `Retry` names the nodes that it keeps off. If no other has room, it goes back rather than stay down.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workerpool.api.status import AvoidedNode, Retry, timestamp
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find, staying
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.result import Deadline, Output
from workerpool.specs.group import GroupSpec

AVOIDED_SECONDS = 600
NEXT_TRY_SECONDS = 600  # between the moves of a cell whose failure does not seem to depend on its node
STEADY_SECONDS = 10  # a container without a probe is ready for a moment before each crash
MOST_NODES = 3  # What fails on more nodes than these is not the fault of any of them.


@dataclass(frozen=True)
class Evidence:
    """How the cells of a group's current revision fare."""

    works: bool
    fails_on: frozenset[str]


def evidence(group: GroupSpec, cells: Cells, memory: Memory) -> Evidence:
    works, fails_on = False, set[str]()
    for cell in staying(cells, group.name):
        if cell.is_current(group):
            works = works or _works(cell)
            fails_on.update(w.node for w in cell.workers if w.node and w.problem and w.problem.reason == "CrashLoop")
    for retry in _trying(group, memory):
        fails_on.update(retry.tried_nodes or ())
    return Evidence(works, frozenset(fails_on))


def avoided_by(group: str, cell: int, memory: Memory) -> Sequence[str]:
    """The nodes that the next attempt at this cell keeps off."""
    retry = memory.retries.get((group, cell))
    blamed = [entry.node for entry in memory.avoided_nodes if entry.group == group and not entry.needed]
    return [*blamed, *((retry and retry.tried_nodes) or ())]


def may_leave(group: GroupSpec) -> bool:
    """With a `nodeName`, no scheduler would say that a cell fits nowhere else."""
    return not group.settings.template_spec.get("nodeName")


def next_try(cell: Cell, known: Evidence, memory: Memory) -> float:
    """When a pod that the kubelet keeps restarting is moved. A move loses its logs, and its node's caches."""
    earlier = memory.retries.get(cell.key)
    if earlier and earlier.failures >= 2:
        promising = known.works and 0 < len(earlier.tried_nodes or ()) < MOST_NODES
    else:
        promising = known.works or known.fails_on <= {cell.leader.node}
    return 0 if promising else cell.leader.created + NEXT_TRY_SECONDS


def leaving(retry: Retry, node: str) -> Retry:
    """Has the next attempt keep off this node too."""
    others = [each for each in retry.tried_nodes or () if each != node]
    return retry.model_copy(update={"tried_nodes": [*others, node][-MOST_NODES:]})


def review(desired: Desired, cells: Cells, memory: Memory, now: float) -> Iterator[Output]:
    """Blames the node that a cell had to leave in order to work, and takes that back if no cell works after all."""
    for group in desired.groups.values():
        blamed = [entry for entry in memory.avoided_nodes if entry.group == group.name]
        if blamed and _fails_everywhere(evidence(group, cells, memory)):
            yield from (entry.model_copy(update={"until": timestamp(now)}) for entry in blamed)
            continue
        for retry in _trying(group, memory):
            yield from _conclude(group, retry, desired.failure_kinds, cells, memory, now)


def give_in(unplaced: Worker, memory: Memory) -> Iterator[Output]:
    """For a pod that fits no node: the nodes that it keeps off are needed after all."""
    for entry in memory.avoided_nodes:
        if entry.group == unplaced.group and entry.node in unplaced.record.avoided and not entry.needed:
            yield entry.model_copy(update={"needed": True})
    retry = memory.retries.get((unplaced.group, unplaced.cell))
    if retry and retry.tried_nodes:
        yield retry.model_copy(update={"tried_nodes": None})


def _conclude(
    group: GroupSpec, retry: Retry, kinds: FailureKinds, cells: Cells, memory: Memory, now: float
) -> Iterator[Output]:
    successor = find(cells, retry.group, retry.cell)
    if not successor or not _works(successor):
        return
    failure = memory.failures.get(group.name)
    steady = STEADY_SECONDS
    if failure and failure.reason in kinds:
        steady = kinds[failure.reason].steady_seconds
    due = (successor.ready_since or 0) + steady
    if now < due:
        yield Deadline(due)
        return
    yield retry.model_copy(update={"tried_nodes": None})
    node, *others = retry.tried_nodes or []
    blamed = {entry.node for entry in memory.avoided_nodes if entry.group == group.name}
    # What failed on several nodes and works now may have been mended meanwhile.
    if others or node in blamed or len(blamed) >= MOST_NODES:
        return
    yield AvoidedNode(group=group.name, revision=group.revision, node=node, until=timestamp(now + AVOIDED_SECONDS))
    cause = f"pod {successor.leader.name} failed twice on node {node} and works on {successor.leader.node}"
    effect = f"new cells of {group.name} keep off {node} for {AVOIDED_SECONDS // 60} minutes"
    yield RecordEvent("NodeAvoided", f"{cause}, so {effect}", node)


def _trying(group: GroupSpec, memory: Memory) -> list[Retry]:
    retries = (retry for retry in memory.retries.values() if retry.tried_nodes)
    return [retry for retry in retries if (retry.group, retry.revision) == (group.name, group.revision)]


def _fails_everywhere(known: Evidence) -> bool:
    return bool(known.fails_on) and not known.works


def _works(cell: Cell) -> bool:
    return cell.ready and not any(worker.problem for worker in cell.workers)
