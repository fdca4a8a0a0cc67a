"""A cell that fails twice on one node tries another. The node is blamed only if the cell then works.

While it tries, its `Retry` names the nodes that it keeps off. If no other has room, it goes back rather than stay down.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.api.status import AvoidedNode, Retry, timestamp
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find, staying
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.result import Result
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

    @property
    def fails_everywhere(self) -> bool:
        return bool(self.fails_on) and not self.works


def evidence(group: GroupSpec, cells: Cells, memory: Memory) -> Evidence:
    works = False
    fails_on: set[str] = set()
    for cell in staying(cells, group.name):
        if not cell.is_current(group):
            continue
        works = works or _works(cell)
        for worker in cell.workers:
            if worker.node and worker.problem and worker.problem.reason == reasons.CRASH_LOOP:
                fails_on.add(worker.node)

    for retry in _trying(group, memory):
        fails_on.update(retry.tried_nodes or ())
    return Evidence(works, frozenset(fails_on))


def avoided_by(group: str, cell: int, memory: Memory) -> Sequence[str]:
    """The nodes that the next attempt at this cell keeps off."""
    nodes = [entry.node for entry in _blamed(group, memory) if not entry.needed]
    retry = memory.retries.get((group, cell))
    if retry and retry.tried_nodes:
        nodes += retry.tried_nodes
    return nodes


def may_leave(group: GroupSpec) -> bool:
    """With a `nodeName`, no scheduler would say that a cell fits nowhere else."""
    return not group.settings.template_spec.get("nodeName")


def next_try(cell: Cell, known: Evidence, memory: Memory) -> float:
    """When a pod that the kubelet keeps restarting is moved. A move loses its logs, and its node's caches."""
    if _move_is_promising(cell, known, memory):
        return 0
    return cell.leader.created + NEXT_TRY_SECONDS


def leaving(retry: Retry, node: str) -> Retry:
    """Has the next attempt keep off this node too."""
    tried = [other for other in retry.tried_nodes or () if other != node]
    tried.append(node)
    return retry.model_copy(update={"tried_nodes": tried[-MOST_NODES:]})


def review(desired: Desired, cells: Cells, memory: Memory, now: float) -> Result:
    """Blames the node that a cell had to leave in order to work, and takes that back if no cell works after all."""
    result = Result()
    for group in desired.groups.values():
        blamed = _blamed(group.name, memory)
        if blamed and evidence(group, cells, memory).fails_everywhere:
            for entry in blamed:
                result.avoided_nodes.append(entry.model_copy(update={"until": timestamp(now)}))
            continue

        for retry in _trying(group, memory):
            result.add(_conclude(group, retry, desired.failure_kinds, cells, memory, now))
    return result


def give_in(unplaced: Worker, memory: Memory) -> Result:
    """For a pod that fits no node: the nodes that it keeps off are needed after all."""
    result = Result()
    for entry in _blamed(unplaced.group, memory):
        if entry.node in unplaced.record.avoided and not entry.needed:
            result.avoided_nodes.append(entry.model_copy(update={"needed": True}))

    retry = memory.retries.get((unplaced.group, unplaced.cell))
    if retry and retry.tried_nodes:
        result.retries.append(_without_tried_nodes(retry))
    return result


def _move_is_promising(cell: Cell, known: Evidence, memory: Memory) -> bool:
    earlier = memory.retries.get(cell.key)
    if earlier and earlier.failures >= 2:
        tried = len(earlier.tried_nodes or ())
        return known.works and 0 < tried < MOST_NODES
    return known.works or known.fails_on <= {cell.leader.node}


def _conclude(group: GroupSpec, retry: Retry, kinds: FailureKinds, cells: Cells, memory: Memory, now: float) -> Result:
    """Ends a cell's trial of other nodes once it has worked for long enough on one."""
    successor = find(cells, retry.group, retry.cell)
    if not successor or not _works(successor):
        return Result()

    steady_at = (successor.ready_since or 0) + _steady_seconds(group, kinds, memory)
    if now < steady_at:
        return Result(deadlines=[steady_at])

    result = Result(retries=[_without_tried_nodes(retry)])
    node = _node_to_blame(retry, memory)
    if node is None:
        return result

    until = timestamp(now + AVOIDED_SECONDS)
    result.avoided_nodes.append(AvoidedNode(group=group.name, revision=group.revision, node=node, until=until))

    cause = f"pod {successor.leader.name} failed twice on node {node} and works on {successor.leader.node}"
    effect = f"new cells of {group.name} keep off {node} for {AVOIDED_SECONDS // 60} minutes"
    result.actions.append(RecordEvent(reasons.NODE_AVOIDED, f"{cause}, so {effect}", node))
    return result


def _steady_seconds(group: GroupSpec, kinds: FailureKinds, memory: Memory) -> int:
    failure = memory.failures.get(group.name)
    if failure and failure.reason in kinds:
        return kinds[failure.reason].steady_seconds
    return STEADY_SECONDS


def _node_to_blame(retry: Retry, memory: Memory) -> str | None:
    tried = retry.tried_nodes or []
    if len(tried) != 1:  # What failed on several nodes and works now may have been mended meanwhile.
        return None
    blamed = {entry.node for entry in _blamed(retry.group, memory)}
    if tried[0] in blamed or len(blamed) >= MOST_NODES:
        return None
    return tried[0]


def _blamed(group: str, memory: Memory) -> list[AvoidedNode]:
    return [entry for entry in memory.avoided_nodes if entry.group == group]


def _trying(group: GroupSpec, memory: Memory) -> list[Retry]:
    """The retries of the group's cells that are trying other nodes."""
    trying = []
    for retry in memory.retries.values():
        if retry.tried_nodes and retry.group == group.name and retry.revision == group.revision:
            trying.append(retry)
    return trying


def _without_tried_nodes(retry: Retry) -> Retry:
    return retry.model_copy(update={"tried_nodes": None})


def _works(cell: Cell) -> bool:
    return cell.ready and not any(worker.problem for worker in cell.workers)
