"""Removing a cell: take it out of its routers, wait for its requests, delete the leader, then delete the followers."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from workerpool.api.status import seconds
from workerpool.plan.core.actions import Delete, SetDraining
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.requests import AwaitIdle, CheckNode, ReleaseGang, ReleasePod
from workerpool.plan.core.result import Result
from workerpool.plan.core.routing import unreachable
from workerpool.plan.core.routing.routers import Routing
from workerpool.specs.gangs import blocking_kinds, finalizer_of
from workerpool.specs.group import PRE_STOP_SECONDS

# A request may be on its way when the router lets go, and a decode engine hears of one only after the prefill.
SETTLE_SECONDS = {"regular": 1, "prefill": 2, "decode": 5}
SHORT_GRACE_SECONDS = PRE_STOP_SECONDS + 5  # for an engine that cannot finish its requests, or has had its time
DEAD_NODE_SECONDS = 10
CHANGEOVER_SECONDS = 5  # for every node to hear that a Service selects engines in place of routers


def remove_cells(
    desired: Desired | None,
    cells: Cells,
    retired: Collection[CellKey],
    routing: Routing,
    failure_kinds: FailureKinds,
    memory: Memory,
    snapshot: Snapshot,
) -> Result:
    """Makes one decision for each cell: it is already leaving, it is to be drained, or it stays."""
    result = Result()
    for cell in every(cells):
        if cell.leaving:
            keep_logs = _keeps_logs(cell, desired, memory, snapshot.now)
            result.add(_finish(cell, keep_logs, failure_kinds, snapshot))
        elif cell.key in retired and _is_bypassed_router(cell, desired):
            result.add(_let_router_go(cell, snapshot.now))
        elif cell.key in retired:
            result.add(_drain(cell, _drain_seconds(cell, desired), routing, snapshot))
        elif _has_marks(cell):
            # It is wanted again, or someone has edited the marks of draining.
            marked = [worker for worker in cell.workers if _is_marked(worker)]
            result.actions.append(SetDraining(marked, None))

    starting = {worker.uid for cell in every(cells) for worker in cell.workers if _is_starting(worker)}
    result.actions = [_hurried(action, starting) if isinstance(action, Delete) else action for action in result.actions]
    return result


def _hurried(delete: Delete, starting: Collection[str]) -> Delete:
    """A guard or a router that is still starting ignores SIGTERM as PID 1, and its pod would outstay any request."""
    if delete.grace is None and all(worker.uid in starting for worker in delete.workers):
        return replace(delete, grace=SHORT_GRACE_SECONDS)
    return delete


def _is_starting(worker: Worker) -> bool:
    if worker.ready_since:
        return False
    if worker.policy.is_router and worker.loading:
        return True
    has_begun = worker.initialized or worker.started or worker.restarts
    return bool(worker.guard) and not has_begun


def _has_marks(cell: Cell) -> bool:
    return any(map(_is_marked, cell.workers))


def _is_marked(worker: Worker) -> bool:
    return bool(worker.draining_since or worker.mislabelled)


def _is_bypassed_router(cell: Cell, desired: Desired | None) -> bool:
    """Whether it is a router of a model that goes on without any."""
    leader = cell.leader
    if not desired or not leader.policy.is_router:
        return False
    return leader.model in desired.models and not desired.routers(leader.model)


def _let_router_go(cell: Cell, now: float) -> Result:
    """It is retired once its Service selects the engines, and the mark says since when."""
    if cell.draining_since is None:
        return _mark(cell, now)
    due = cell.draining_since + CHANGEOVER_SECONDS
    if now < due:
        return Result(deadlines=[due])
    return Result(actions=[Delete(cell.workers, "its model no longer has routers")])


def _mark(cell: Cell, now: float) -> Result:
    since = datetime.fromtimestamp(cell.draining_since or now, UTC)
    return Result(actions=[SetDraining(cell.workers[::-1], since.isoformat(timespec="milliseconds"))])


def _drain_seconds(cell: Cell, desired: Desired | None) -> int:
    """What the spec allows today, or what it allowed when the cell was made if its group has left the spec."""
    leader = cell.leader
    if desired and leader.group in desired.blueprint.groups:
        return desired.blueprint.groups[leader.group].drain_seconds
    return leader.record.drain_seconds


def _drain(cell: Cell, drain_seconds: int, routing: Routing, snapshot: Snapshot) -> Result:
    """A router needs no draining here: its Service forgets it, and it finishes its requests before it exits."""
    leader = cell.leader
    if not leader.policy.is_engine or not drain_seconds:
        return Result(actions=[Delete(cell.workers, "retired")])

    if not cell.ready and not cell.draining_since:
        # Until an engine has set up its signal handlers, it ignores SIGTERM as PID 1, and would keep its GPUs.
        loading = leader.index == 0 and leader.loading
        grace = SHORT_GRACE_SECONDS if loading else None
        return Result(actions=[Delete(cell.workers, "retired", grace)])

    if cell.draining_since is None or leader.mislabelled:
        return _mark(cell, snapshot.now)

    settled_at = cell.draining_since + SETTLE_SECONDS[leader.record.role]
    over_at = cell.draining_since + drain_seconds
    result = Result(deadlines=[settled_at, over_at])
    if snapshot.now >= over_at:
        result.add(_delete(cell, "drainSeconds is over", SHORT_GRACE_SECONDS))
    elif snapshot.now >= settled_at and not routing.may_send_to(cell):
        result.add(_delete_when_idle(cell, snapshot))
    return result


def _delete_when_idle(cell: Cell, snapshot: Snapshot) -> Result:
    leader = cell.leader
    url = leader.url()
    if not url or leader.down or not cell.whole:
        return _delete(cell, "drained")

    record = leader.record
    await_idle = AwaitIdle(leader.uid, url + record.metrics_path, record.load_metrics, record.key_secret)
    result = Result(requests=[await_idle])
    result.add(unreachable.report(leader, snapshot.unknown(await_idle), snapshot.now))
    if snapshot.report(await_idle):
        result.add(_delete(cell, "drained"))
    return result


def _keeps_logs(cell: Cell, desired: Desired | None, memory: Memory, now: float) -> bool:
    """The pod that failed stays until the next attempt, so that its logs can be read."""
    if not desired or cell.leader.group not in desired.groups:
        return False
    retry = retries.given_up(cell, memory)
    if not retry or not retry.failures:
        return False
    return now < seconds(retry.not_before)


def _finish(cell: Cell, keep_logs: bool, failure_kinds: FailureKinds, snapshot: Snapshot) -> Result:
    """Deletes the rest of a cell that has begun to go, and whatever would keep its pods from going."""
    grace = None if _can_finish_requests(cell, failure_kinds) else SHORT_GRACE_SECONDS
    result = _delete(cell, "its cell is going", grace, keep_logs)

    for worker in cell.workers:
        result.add(_force_off_a_dead_node(worker, snapshot))
        finalizer = finalizer_of(worker.record.gang)
        if finalizer and worker.record.admission and worker.deleted_since and worker.stopped:
            result.requests.append(ReleasePod(worker.name, worker.uid, finalizer))

    record = cell.leader.record
    gang_kinds = blocking_kinds(record.gang)
    if gang_kinds and record.cell_size > 1 and all(worker.deleted_since for worker in cell.workers):
        result.requests.append(ReleaseGang(cell.leader.cell_id, gang_kinds))
    return result


def _can_finish_requests(cell: Cell, failure_kinds: FailureKinds) -> bool:
    if not cell.whole or cell.withheld in failure_kinds:
        return False
    return not any(worker.ended and not worker.deleted_since for worker in cell.workers)


def _force_off_a_dead_node(worker: Worker, snapshot: Snapshot) -> Result:
    """Only its kubelet ends a pod's deletion, so on a dead node the pod would keep its name for ever."""
    if not worker.deleted_since or not worker.node or worker.stopped:
        return Result()

    overdue_at = worker.deleted_since + DEAD_NODE_SECONDS
    result = Result(deadlines=[overdue_at])
    if snapshot.now < overdue_at:
        return result

    is_dead = CheckNode(worker.node)
    result.requests.append(is_dead)
    if snapshot.report(is_dead):
        result.actions.append(Delete([worker], f"node {worker.node} is dead", grace=0))
    return result


def _delete(cell: Cell, why: str, grace: int | None = None, keep_logs: bool = False) -> Result:
    workers = cell.workers
    if not cell.leader.policy.is_engine:
        grace = None
    elif _needs_its_followers(cell.leader):
        workers = [cell.leader]

    due = []
    for worker in workers:
        kept = keep_logs and worker.ended
        if not worker.deleted_since and not kept:
            due.append(worker)

    if not due:
        return Result()
    return Result(actions=[Delete(due, why, grace)])


def _needs_its_followers(leader: Worker) -> bool:
    """Whether an engine's leader may still be finishing its last requests."""
    if leader.index != 0 or not leader.node or leader.stopped:
        return False
    return bool(leader.deleted_since) or not leader.ended
