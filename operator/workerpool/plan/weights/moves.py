"""A cell whose download keeps failing tries another node, if one is known to have the weights."""

from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes, retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.plan.weights import reasons
from workerpool.plan.weights.progress import is_starting, reported_download

FAILURES = 3  # attempts in a row that got no further
WAIT_SECONDS = 60  # on its node, since the first attempts follow each other within seconds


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
            if failing and warm - {worker.node for worker in cell.workers}:
                result.add(_move(cell, *failing, memory, snapshot.now))
    return result


def _failing_worker(cell: Cell, snapshot: Snapshot) -> tuple[Worker, str] | None:
    for worker in filter(is_starting, cell.workers):
        download = reported_download(worker, snapshot)
        if download and download.state == "Failed" and download.failures >= FAILURES:
            return worker, download.reason
    return None


def _move(cell: Cell, worker: Worker, reason: str, memory: Memory, now: float) -> Result:
    """The new pods prefer the nodes that have the weights. If those are full, it tries others, soon slowly."""
    earlier = memory.retries.get(cell.key)
    wait = WAIT_SECONDS
    if earlier and earlier.moves >= failing_nodes.MOST_NODES:
        wait = failing_nodes.NEXT_TRY_SECONDS
    due = (worker.placed or worker.created) + wait
    if now < due:
        return Result(deadlines=[due])

    result = retries.move(cell, memory, now)
    result.retries = [failing_nodes.leaving(retry, worker.node or "") for retry in result.retries]
    message = f"pod {worker.name} cannot get its weights on node {worker.node} ({reason}), so its cell tries another"
    result.actions.append(RecordEvent(reasons.MOVED_TO_WEIGHTS, message, worker.group))
    return result
