"""A cell whose download keeps failing tries another node, if one that could take it has the weights."""

from collections.abc import Sequence

from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes, retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Node, Snapshot, Unplaced, Worker
from workerpool.plan.core.placement.node_capacity import node_capacity
from workerpool.plan.core.requests import ListNodes
from workerpool.plan.core.result import Result
from workerpool.plan.weights import reasons
from workerpool.plan.weights.progress import is_starting, reported_download

FAILURES = 3  # attempts in a row that got no further
WAIT_SECONDS = 60  # on its node, since the first attempts follow each other within seconds
NODE_STATE = "node.kubernetes.io/"  # the taints of a node that is cordoned, not ready or under pressure


def move_from_failing_downloads(desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot) -> Result:
    result = Result()
    for group in desired.groups.values():
        warm = set(desired.preferred_nodes.get(group.name, ()))
        if not warm or not failing_nodes.may_leave(group):
            continue
        for cell in staying(cells, group.name):
            if cell.ready or not cell.is_current(group):
                continue
            failing = _failing_worker(cell, snapshot)
            others = warm - {worker.node for worker in cell.workers}
            if failing and others:
                result.add(_move(cell, *failing, others, memory, snapshot))
    return result


def _failing_worker(cell: Cell, snapshot: Snapshot) -> tuple[Worker, str] | None:
    for worker in filter(is_starting, cell.workers):
        download = reported_download(worker, snapshot)
        if download and download.state == "Failed" and download.failures >= FAILURES:
            return worker, download.reason
    return None


def _move(cell: Cell, worker: Worker, reason: str, warm: set[str], memory: Memory, snapshot: Snapshot) -> Result:
    """The new pods prefer the nodes that have the weights. If those refuse them, it tries others, soon slowly."""
    now = snapshot.now
    earlier = memory.retries.get(cell.key)
    wait = WAIT_SECONDS
    if earlier and earlier.moves >= failing_nodes.MOST_NODES:
        wait = failing_nodes.NEXT_TRY_SECONDS
    due = (worker.placed or worker.created) + wait
    if now < due:
        return Result(deadlines=[due])

    list_nodes = ListNodes(frozenset([worker.uid]))
    nodes = snapshot.report(list_nodes)
    if nodes is None or not _fits_any(worker, warm, nodes, snapshot):
        return Result(requests=[list_nodes])

    result = retries.move(cell, memory, now)
    result.retries = [failing_nodes.leaving(retry, worker.node or "") for retry in result.retries]
    message = f"pod {worker.name} cannot get its weights on node {worker.node} ({reason}), so its cell tries another"
    result.actions.append(RecordEvent(reasons.MOVED_TO_WEIGHTS, message, worker.group))
    return result


def _fits_any(worker: Worker, warm: set[str], nodes: Sequence[Node], snapshot: Snapshot) -> bool:
    """The pod is known to tolerate the taints of its own node, but for those that may have come since."""
    if not nodes:  # The operator may not list them, so only the scheduler can tell.
        return True
    keys = [taint["key"] for node in nodes if node.name == worker.node for taint in node.taints]
    tolerations = [{"key": key, "operator": "Exists"} for key in keys if not key.startswith(NODE_STATE)]
    capacity = node_capacity([node for node in nodes if node.name in warm], snapshot.cluster.workers())
    return bool(capacity.with_room(worker, Unplaced(snapshot.now, "", tolerations=tolerations)))
