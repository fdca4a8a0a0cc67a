"""A cell that fails twice on one node tries another. If no other has room, it goes back rather than stay down."""

from collections.abc import Iterator, Sequence

from workerpool.api.status import AvoidedNode, timestamp
from workerpool.plan.actions import RecordEvent
from workerpool.plan.memory import Memory
from workerpool.plan.observed.snapshot import Worker
from workerpool.plan.result import Output
from workerpool.specs.worker import WorkerSpec

AVOIDED_SECONDS = 600
MOST_NODES = 3  # What fails on more nodes than these is not the fault of any of them.


def avoided_by(group: str, memory: Memory) -> Sequence[str]:
    return [entry.node for entry in memory.avoided_nodes if entry.group == group and not entry.needed]


def may_leave(group: WorkerSpec, node: str, memory: Memory) -> bool:
    """Whether a cell that keeps failing on this node would be created somewhere else."""
    if group.settings.template_spec.get("nodeName"):  # No scheduler would say that it fits nowhere else.
        return False
    entries = {entry.node: entry for entry in memory.avoided_nodes if entry.group == group.name}
    return not entries[node].needed if node in entries else len(entries) < MOST_NODES


def avoid(group: WorkerSpec, pod: str, node: str, memory: Memory, now: float) -> Iterator[Output]:
    if may_leave(group, node, memory) and node not in avoided_by(group.name, memory):
        yield AvoidedNode(group=group.name, revision=group.revision, node=node, until=timestamp(now + AVOIDED_SECONDS))
        message = f"pod {pod} failed twice on node {node}, so new cells of {group.name} keep off it"
        yield RecordEvent("NodeAvoided", f"{message} for {AVOIDED_SECONDS // 60} minutes", node)


def give_in(unplaced: Worker, memory: Memory) -> Iterator[AvoidedNode]:
    """For a pod that fits no node: the nodes that it keeps off are needed after all."""
    for entry in memory.avoided_nodes:
        if entry.group == unplaced.group and entry.node in unplaced.record.avoided and not entry.needed:
            yield entry.model_copy(update={"needed": True})
