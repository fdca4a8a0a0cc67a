"""Finding the cells that have failed, and reporting those that keep failing."""

from collections.abc import Mapping
from typing import NamedTuple

from workerpool.api.status import Failure, Retry, seconds, timestamp
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent, cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import busy_ports, failing_nodes, retries
from workerpool.plan.core.lifecycle.failing_nodes import STEADY_SECONDS, Evidence
from workerpool.plan.core.memory import GroupFailure, Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, find
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.specs import versions
from workerpool.specs.group import GroupSpec

QUOTA_SECONDS = 60  # the longest wait before a cell that the quota had no room for is tried again
COMPLETION_SECONDS = 60  # how long a cell may lack members that the API server has not refused
DISRUPTIONS = (reasons.EVICTED, reasons.PREEMPTED)
NOT_THE_CELLS_FAULT = (reasons.DELETED, *DISRUPTIONS)
NOT_THE_NODES_FAULT = (*NOT_THE_CELLS_FAULT, reasons.OUT_OF_MEMORY)
CRASHES = (reasons.CRASH_LOOP, reasons.OUT_OF_MEMORY)


class FailedPod(NamedTuple):
    name: str
    problem: Problem


def give_up_failed_cells(desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot) -> Result:
    result = failing_nodes.review(desired, cells, memory, snapshot.now)
    known_uids = _known_uids(memory)
    evidence: dict[str, Evidence] = {}

    for cell in every(cells):
        replaced = _replaced_member(cell, known_uids)
        if cell.ready and not replaced:
            continue
        group = desired.groups.get(cell.leader.group)
        if not group or retries.given_up(cell, memory):
            continue

        if replaced:
            problem = Problem(reasons.DELETED, "was replaced by another pod")
            result.add(fail(group, cell, replaced.name, problem, memory, snapshot.now))
            continue

        if group.name not in evidence:
            evidence[group.name] = failing_nodes.evidence(group, cells, memory)
        result.add(_check_unready(group, cell, evidence[group.name], memory, snapshot))
    return result


def fail(group: GroupSpec, cell: Cell, pod: str, problem: Problem, memory: Memory, now: float) -> Result:
    """Gives up a cell because of what happened to one of its pods."""
    node = _suspected_node(cell, pod, problem)
    retry = retries.fail(cell, memory, now, node)

    earlier = memory.retries.get(cell.key)
    if node and earlier and earlier.node == node and failing_nodes.may_leave(group):
        retry = failing_nodes.leaving(retry, node)

    result = _record_restart(group, pod, problem, now)
    result.retries.append(retry)
    return result


def _suspected_node(cell: Cell, pod: str, problem: Problem) -> str | None:
    if problem.reason in NOT_THE_NODES_FAULT:
        return None
    for worker in cell.workers:
        if worker.name == pod:
            return worker.node
    return None


def _known_uids(memory: Memory) -> dict[tuple[str, str], str]:
    """The UIDs that the last pass saw, by cell id and pod name."""
    uids = {}
    for allocation in memory.allocations:
        if allocation.cell_id and allocation.uid:
            uids[allocation.cell_id, allocation.worker] = allocation.uid
    return uids


def _replaced_member(cell: Cell, known_uids: Mapping[tuple[str, str], str]) -> Worker | None:
    """A pod is known by its UID: one that `kubectl replace` made anew has the same name and labels."""
    if cell.leader.record.cell_size <= 1:
        return None
    for worker in cell.workers:
        known = known_uids.get((worker.cell_id, worker.name))
        if known and known != worker.uid:
            return worker
    return None


def _check_unready(group: GroupSpec, cell: Cell, known: Evidence, memory: Memory, snapshot: Snapshot) -> Result:
    if busy_ports.is_blocked(cell):
        return busy_ports.leave(group, cell, memory, snapshot.now)

    failed = _failed_pod(cell, memory, snapshot)
    if failed:
        return fail(group, cell, failed.name, failed.problem, memory, snapshot.now)

    crash = _crash(cell)
    if crash:
        return _follow_crashes(group, cell, crash, known, memory, snapshot.now)

    leader = cell.leader
    if leader.ended and leader.deleted_since and leader.ended.reason in DISRUPTIONS:
        # All of the cell is going already, so there is only the cause to keep.
        return _record_once(group, leader.name, leader.ended, leader.deleted_since, memory)

    if cell.whole:
        return Result()
    if not cell.leaving and snapshot.is_over_quota(group.name):
        return _free_quota(cell, memory, snapshot.now)
    return Result(deadlines=[leader.created + COMPLETION_SECONDS])


def _failed_pod(cell: Cell, memory: Memory, snapshot: Snapshot) -> FailedPod | None:
    """The pod that made the cell fail, and how it did."""
    if all(worker.deleted_since for worker in cell.workers):
        return None
    if any(worker.draining_since for worker in cell.workers):
        return None

    # A deletion comes first, since the other members may have ended because of it.
    for worker in cell.workers:
        if worker.deleted_since:
            return FailedPod(worker.name, worker.ended or Problem(reasons.DELETED, "was deleted"))
    for worker in cell.workers:
        if worker.ended:
            return FailedPod(worker.name, worker.ended)

    if cell.whole:
        return None
    return _lost_member(cell, memory, snapshot)


def _lost_member(cell: Cell, memory: Memory, snapshot: Snapshot) -> FailedPod | None:
    """For a cell that is not whole: the failure, unless the missing members may yet come."""
    leader = cell.leader
    present = {worker.name for worker in cell.workers}
    for allocation in memory.allocations:
        if allocation.cell_id == leader.cell_id and allocation.worker not in present:
            return FailedPod(allocation.worker, Problem(reasons.DELETED, "was deleted"))

    # A member that never existed is still to be created: the operator was interrupted, or the pod was refused.
    refused = leader.group in snapshot.refusals or cell_key(*cell.key) in snapshot.refusals
    overdue = not refused and snapshot.now >= leader.created + COMPLETION_SECONDS
    mixed = any(worker.cell_id != leader.cell_id for worker in cell.workers)
    if leader.index != 0 or mixed or overdue:
        return FailedPod(leader.name, Problem(reasons.DELETED, "lost a member of its cell"))
    return None


def _crash(cell: Cell) -> Problem | None:
    """Why the kubelet keeps restarting the leader of a cell that stays."""
    if not cell.whole or cell.leaving:
        return None
    problem = cell.leader.problem
    if problem and problem.reason in CRASHES:
        return problem
    return None


def _follow_crashes(
    group: GroupSpec, cell: Cell, crash: Problem, known: Evidence, memory: Memory, now: float
) -> Result:
    """The kubelet restarts a lone worker on the same node for ever, so the operator moves it."""
    leader = cell.leader
    result = Result()
    if leader.node and _another_node_may_help(group, cell, crash):
        due = failing_nodes.next_try(cell, known, memory)
        if now >= due:
            retry = retries.fail(cell, memory, now, leader.node, times=2)
            result.add(_record_restart(group, leader.name, crash, now))
            result.retries.append(failing_nodes.leaving(retry, leader.node))
            return result
        result.deadlines.append(due)

    earlier = memory.failures.get(group.name)
    recorded = earlier and seconds(earlier.time) >= leader.created and earlier.reason == crash.reason
    if not recorded:
        result.failures.append(_group_failure(group, leader.name, crash, now))
    return result


def _another_node_may_help(group: GroupSpec, cell: Cell, crash: Problem) -> bool:
    if crash.reason != reasons.CRASH_LOOP:
        return False
    if not cell.is_current(group) or cell.draining_since:
        return False
    if group.policy.ray_node:  # A Ray node exits whenever its head does, wherever it runs.
        return False
    return failing_nodes.may_leave(group)


def _free_quota(cell: Cell, memory: Memory, now: float) -> Result:
    """Part of a cell serves no one, and takes quota that might complete another cell."""
    earlier = memory.retries.get(cell.key)
    moves = earlier.moves if earlier else 0
    wait = min(retries.backoff(moves + 1), QUOTA_SECONDS)
    return retries.move(cell, memory, now, wait=wait)


def _record_once(group: GroupSpec, pod: str, problem: Problem, time: float, memory: Memory) -> Result:
    earlier = memory.failures.get(group.name)
    if earlier and earlier.time >= timestamp(time):
        return Result()
    return _record_restart(group, pod, problem, time)


def _record_restart(group: GroupSpec, pod: str, problem: Problem, time: float) -> Result:
    failure = _group_failure(group, pod, problem, time)
    event = RecordEvent(reasons.CELL_RESTARTED, f"pod {pod} {problem.message}", group.name)
    return Result(actions=[event], failures=[failure])


def _group_failure(group: GroupSpec, pod: str, problem: Problem, time: float) -> GroupFailure:
    failure = Failure(worker=pod, reason=problem.reason, message=problem.message, time=timestamp(time))
    return GroupFailure(group.name, failure)


def report_failures(desired: Desired, cells: Cells, memory: Memory, now: float) -> Result:
    """The pods that the kubelet keeps restarting, and the cells that the operator keeps restarting."""
    result = Result()
    for cell in every(cells):
        if cell.leaving:
            continue
        for worker in cell.workers:
            if not worker.problem or worker.busy_ports:
                continue
            group = desired.groups.get(worker.group)
            if _is_superseded(worker.revision, group):
                continue
            problem = _explained(group, worker.name, worker.problem)
            result.add(_until_steady(problem, worker.ready_since, now))

    for retry in memory.retries.values():
        repeated = _repeated_failure(retry, desired, memory)
        if not repeated:
            continue
        latest = find(cells, retry.group, retry.cell)
        ready_since = latest.ready_since if latest and latest.ready else None
        result.add(_until_steady(repeated, ready_since, now))
    return result


def _repeated_failure(retry: Retry, desired: Desired, memory: Memory) -> Problem | None:
    """The problem of a cell that has failed often enough to stall the pool."""
    failure = memory.failures.get(retry.group)
    if not failure or failure.reason in NOT_THE_CELLS_FAULT:
        return None
    group = desired.groups.get(retry.group)
    if _is_superseded(retry.revision, group):
        return None

    out_of_memory = failure.reason == reasons.OUT_OF_MEMORY
    enough = 1 if out_of_memory else 2
    if retry.failures < enough:
        return None

    reason: str = reasons.CRASH_LOOP
    if out_of_memory or failure.reason in desired.failure_kinds:
        reason = failure.reason
    return _explained(group, failure.worker, Problem(reason, failure.message))


def _is_superseded(revision: str, group: GroupSpec | None) -> bool:
    """The edit that mends a stall must not be reported as stalled by the pods that it is about to replace."""
    if not group or group.revision == revision:
        return False
    return group.settings.group.rollout.type == "Rolling"


def _explained(group: GroupSpec | None, pod: str, problem: Problem) -> Problem:
    """A program that refuses a generated flag is too old, which its log's end would not make plain."""
    cause = problem.message
    if group:
        cause = versions.too_old(group, cause) or cause
    return Problem(problem.reason, f"pod {pod} {cause}")


def _until_steady(problem: Problem, ready_since: float | None, now: float) -> Result:
    if ready_since is None:
        return Result(problems=[problem])
    steady_at = ready_since + STEADY_SECONDS
    if now < steady_at:
        return Result(problems=[problem], deadlines=[steady_at])
    return Result()
