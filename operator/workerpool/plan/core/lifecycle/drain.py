"""Removing a cell: take it out of its routers, wait for its requests, delete the leader, then delete the followers."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from workerpool.api.status import seconds
from workerpool.plan.core.actions import Delete, SetDraining
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.requests import AwaitIdle, CheckNode, ReleaseGang
from workerpool.plan.core.result import Deadline, Output
from workerpool.plan.core.routing import unreachable
from workerpool.plan.core.routing.routers import Routing
from workerpool.specs.gangs import blocking_kinds
from workerpool.specs.group import PRE_STOP_SECONDS, GroupSpec

# A request may be on its way when the router lets go, and a decode engine hears of one only after the prefill.
SETTLE_SECONDS = {"regular": 1, "prefill": 2, "decode": 5}
SHORT_GRACE_SECONDS = PRE_STOP_SECONDS + 5  # for an engine that cannot finish its requests, or has had its time
DEAD_NODE_SECONDS = 10


def remove_cells(
    desired: Desired | None,
    cells: Cells,
    retired: Collection[CellKey],
    routing: Routing,
    failure_kinds: FailureKinds,
    memory: Memory,
    snapshot: Snapshot,
) -> Iterator[Output]:
    """Makes one decision for each cell: it is already leaving, it is to be drained, or it stays."""
    wanted, specified = (desired.groups, desired.blueprint.groups) if desired else ({}, {})
    for cell in every(cells):
        if cell.leaving:
            yield from _finish(cell, cell.leader.group in wanted, failure_kinds, memory, snapshot)
        elif cell.key in retired:
            yield from _drain(cell, specified.get(cell.leader.group), routing, snapshot)
        elif marked := [worker for worker in cell.workers if worker.draining_since or worker.mislabelled]:
            yield SetDraining(marked, None)  # It is wanted again, or someone has edited the marks of draining.


def _drain(cell: Cell, group: GroupSpec | None, routing: Routing, snapshot: Snapshot) -> Iterator[Output]:
    """A router needs no draining here: its Service forgets it, and it finishes its requests before it exits."""
    leader = cell.leader
    allowed = group.drain_seconds if group else leader.record.drain_seconds
    if not leader.policy.is_engine or not allowed or not (cell.ready or cell.draining_since):
        # Until an engine has set up its signal handlers, it ignores SIGTERM as PID 1, and would keep its GPUs.
        unused = leader.policy.is_engine and allowed and leader.index == 0 and leader.loading
        yield Delete(cell.workers, "retired", SHORT_GRACE_SECONDS if unused else None)
        return
    if cell.draining_since is None or leader.mislabelled:
        since = datetime.fromtimestamp(cell.draining_since or snapshot.now, UTC)
        yield SetDraining(cell.workers[::-1], since.isoformat(timespec="milliseconds"))
        return
    settled, over = cell.draining_since + SETTLE_SECONDS[leader.record.role], cell.draining_since + allowed
    yield from (Deadline(settled), Deadline(over))
    if snapshot.now >= over:
        yield from _delete(cell, "drainSeconds is over", SHORT_GRACE_SECONDS)
    elif snapshot.now >= settled and not routing.may_send_to(cell):
        if not (url := leader.url()) or leader.down or not cell.whole:
            yield from _delete(cell, "drained")
            return
        record = leader.record
        idle = AwaitIdle(leader.uid, url + record.metrics_path, record.load_metrics, record.key_secret)
        yield idle
        yield from unreachable.report(leader, snapshot.unknown(idle), snapshot.now)
        if snapshot.report(idle):
            yield from _delete(cell, "drained")


def _finish(
    cell: Cell, wanted: bool, failure_kinds: FailureKinds, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    """Deletes the rest of a cell that has begun to go, and whatever would keep its pods from going."""
    retry = retries.given_up(cell, memory)
    # The pod that failed stays until the next attempt, so that its logs can be read.
    keep_logs = bool(retry and retry.failures and wanted and snapshot.now < seconds(retry.not_before))
    ended = any(worker.ended and not worker.deleted_since for worker in cell.workers)
    cannot_serve = ended or not cell.whole or cell.withheld in failure_kinds
    yield from _delete(cell, "its cell is going", SHORT_GRACE_SECONDS if cannot_serve else None, keep_logs)
    for worker in cell.workers:
        if worker.deleted_since and worker.node and not worker.stopped:
            yield Deadline(slow := worker.deleted_since + DEAD_NODE_SECONDS)
            if snapshot.now >= slow:
                yield (dead := CheckNode(worker.node))
                if snapshot.report(dead):
                    yield Delete([worker], f"node {worker.node} is dead", grace=0)
    record = cell.leader.record
    if blocking_kinds(record.gang) and record.cell_size > 1 and all(worker.deleted_since for worker in cell.workers):
        yield ReleaseGang(cell.leader.cell_id, blocking_kinds(record.gang))


def _delete(cell: Cell, why: str, grace: int | None = None, keep_logs: bool = False) -> Iterator[Delete]:
    first, workers = cell.leader, cell.workers
    if not first.policy.is_engine:
        grace = None
    elif first.index == 0 and first.node and not first.stopped and (first.deleted_since or not first.ended):
        workers = [first]  # It needs its followers to finish its last requests.
    if due := [worker for worker in workers if not worker.deleted_since and not (keep_logs and worker.ended)]:
        yield Delete(due, why, grace)
