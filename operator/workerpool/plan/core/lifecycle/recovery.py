"""Finding the cells that have failed or whose ports turned out to be in use, and reporting those that keep failing."""

from collections.abc import Iterator, Mapping
from functools import cache

from workerpool.api.status import Failure, Quarantine, seconds, timestamp
from workerpool.plan.core.actions import RecordEvent, cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes, retries
from workerpool.plan.core.lifecycle.failing_nodes import STEADY_SECONDS, Evidence
from workerpool.plan.core.memory import GroupFailure, Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, find
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Deadline, Output
from workerpool.ports import ranges
from workerpool.specs import versions
from workerpool.specs.group import GroupSpec

QUARANTINE_SECONDS = 600
FIXED_QUARANTINE_SECONDS = 30  # a port that cannot move has no other way to find out that it is free again
QUOTA_SECONDS = 60  # the longest wait before a cell that the quota had no room for is tried again
COMPLETION_SECONDS = 60  # how long a cell may lack members that the API server has not refused
NOT_THE_NODES_FAULT = ("Deleted", "Evicted", "Preempted", "OutOfMemory")


def give_up_failed_cells(desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot) -> Iterator[Output]:
    @cache
    def evidence(group: str) -> Evidence:
        return failing_nodes.evidence(desired.groups[group], cells, memory)

    yield from failing_nodes.review(desired, cells, memory, snapshot.now)
    members = {(a.cell_id, a.worker): a.uid for a in memory.allocations if a.cell_id and a.uid}
    for cell in every(cells):
        replaced = _replaced_member(cell, members) if cell.leader.record.cell_size > 1 else None
        group = desired.groups.get(cell.leader.group)
        if not group or retries.given_up(cell, memory):
            continue
        if replaced:
            problem = Problem("Deleted", "was replaced by another pod")
            yield from fail(group, cell, replaced.name, problem, memory, snapshot.now)
        elif not cell.ready:
            yield from _check_unready(group, cell, evidence(group.name), memory, snapshot)


def fail(group: GroupSpec, cell: Cell, pod: str, problem: Problem, memory: Memory, now: float) -> Iterator[Output]:
    """Gives up a cell because of what happened to one of its pods."""
    node = next((w.node for w in cell.workers if w.name == pod and problem.reason not in NOT_THE_NODES_FAULT), None)
    earlier = memory.retries.get(cell.key)
    yield from _record(group, pod, problem, now)
    retry = retries.fail(cell, memory, now, node)
    if node and earlier and earlier.node == node and failing_nodes.may_leave(group):
        retry = failing_nodes.leaving(retry, node)
    yield retry


def _check_unready(
    group: GroupSpec, cell: Cell, known: Evidence, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    first = cell.leader
    if not cell.leaving and any(worker.busy_ports for worker in cell.workers):
        yield from _leave_busy_ports(group, cell, memory, snapshot.now)
    elif cause := _failure(cell, memory, snapshot):
        yield from fail(group, cell, *cause, memory, snapshot.now)
    elif first.problem and first.problem.reason in ("CrashLoop", "OutOfMemory") and cell.whole and not cell.leaving:
        yield from _crash_loop(group, cell, first.problem, known, memory, snapshot.now)
    elif first.ended and first.deleted_since and first.ended.reason in ("Evicted", "Preempted"):
        # All of the cell is going already, so there is only the cause to keep.
        earlier = memory.failures.get(group.name)
        if not earlier or earlier.time < timestamp(first.deleted_since):
            yield from _record(group, first.name, first.ended, first.deleted_since)
    elif not cell.whole and not cell.leaving and snapshot.is_over_quota(group.name):
        yield from _release_quota(cell, memory, snapshot.now)
    elif not cell.whole:
        yield Deadline(first.created + COMPLETION_SECONDS)


def _crash_loop(
    group: GroupSpec, cell: Cell, problem: Problem, known: Evidence, memory: Memory, now: float
) -> Iterator[Output]:
    """The kubelet restarts a lone worker on the same node for ever, so the operator moves it."""
    first, earlier = cell.leader, memory.failures.get(group.name)
    movable = problem.reason == "CrashLoop" and cell.is_current(group) and not cell.draining_since
    # A Ray node exits whenever its head does, wherever it runs.
    if movable and not group.policy.ray_node and first.node and failing_nodes.may_leave(group):
        due = failing_nodes.next_try(cell, known, memory)
        if now >= due:
            yield from _record(group, first.name, problem, now)
            yield failing_nodes.leaving(retries.fail(cell, memory, now, first.node, times=2), first.node)
            return
        yield Deadline(due)
    if not earlier or seconds(earlier.time) < first.created or earlier.reason != problem.reason:
        failure = Failure(worker=first.name, reason=problem.reason, message=problem.message, time=timestamp(now))
        yield GroupFailure(group.name, failure)


def report_failures(desired: Desired, cells: Cells, memory: Memory, now: float) -> Iterator[Output]:
    """The pods that the kubelet keeps restarting, and the cells that the operator keeps restarting."""
    for worker in (worker for cell in every(cells) if not cell.leaving for worker in cell.workers):
        group = desired.groups.get(worker.group)
        if worker.problem and not worker.busy_ports and not _is_superseded(worker.revision, group):
            problem = _explained(group, worker.name, worker.problem)
            yield from _until_steady(problem, worker.ready_since, now)
    for key, retry in memory.retries.items():
        failure, latest = memory.failures.get(retry.group), find(cells, *key)
        superseded = _is_superseded(retry.revision, desired.groups.get(retry.group))
        if not failure or superseded or failure.reason in ("Deleted", "Evicted", "Preempted"):
            continue
        out_of_memory = failure.reason == "OutOfMemory"
        if retry.failures >= (1 if out_of_memory else 2):
            reason = failure.reason if out_of_memory or failure.reason in desired.failure_kinds else "CrashLoop"
            problem = _explained(desired.groups.get(retry.group), failure.worker, Problem(reason, failure.message))
            yield from _until_steady(problem, latest.ready_since if latest and latest.ready else None, now)


def _is_superseded(revision: str, group: GroupSpec | None) -> bool:
    """The edit that mends a stall must not be reported as stalled by the pods that it is about to replace."""
    return bool(group and group.revision != revision and group.settings.group.rollout.type == "Rolling")


def _explained(group: GroupSpec | None, pod: str, problem: Problem) -> Problem:
    """A program that refuses a generated flag is too old, which its log's end would not make plain."""
    too_old = versions.too_old(group, problem.message) if group else ""
    return Problem(problem.reason, f"pod {pod} {too_old or problem.message}")


def _until_steady(problem: Problem, ready_since: float | None, now: float) -> Iterator[Output]:
    if ready_since is None:
        yield problem
    elif now < ready_since + STEADY_SECONDS:
        yield from (problem, Deadline(ready_since + STEADY_SECONDS))


def _replaced_member(cell: Cell, known_uids: Mapping[tuple[str, str], str]) -> Worker | None:
    """A pod is known by its UID: one that `kubectl replace` made anew has the same name and labels."""
    return next((w for w in cell.workers if known_uids.get((w.cell_id, w.name), w.uid) != w.uid), None)


def _failure(cell: Cell, memory: Memory, snapshot: Snapshot) -> tuple[str, Problem] | None:
    """The pod that made the cell fail, and how it did."""
    if all(worker.deleted_since for worker in cell.workers) or any(worker.draining_since for worker in cell.workers):
        return None
    for worker in sorted(cell.workers, key=lambda worker: not worker.deleted_since):
        if worker.ended or worker.deleted_since:
            return worker.name, worker.ended or Problem("Deleted", "was deleted")
    if cell.whole:
        return None
    first, present = cell.leader, {worker.name for worker in cell.workers}
    if lost := [a.worker for a in memory.allocations if a.cell_id == first.cell_id and a.worker not in present]:
        return lost[0], Problem("Deleted", "was deleted")
    # A member that never existed is still to be created: the operator was interrupted, or the pod was refused.
    refused = first.group in snapshot.refusals or cell_key(*cell.key) in snapshot.refusals
    mixed = any(worker.cell_id != first.cell_id for worker in cell.workers)
    if first.index or mixed or (not refused and snapshot.now >= first.created + COMPLETION_SECONDS):
        return first.name, Problem("Deleted", "lost a member of its cell")
    return None


def _record(group: GroupSpec, pod: str, problem: Problem, time: float) -> Iterator[Output]:
    failure = Failure(worker=pod, reason=problem.reason, message=problem.message, time=timestamp(time))
    yield GroupFailure(group.name, failure)
    yield RecordEvent("CellRestarted", f"pod {pod} {problem.message}", group.name)


def _release_quota(cell: Cell, memory: Memory, now: float) -> Iterator[Output]:
    """Part of a cell serves no one, and holds quota that might complete another cell."""
    earlier = memory.retries.get(cell.key)
    wait = retries.backoff(1 + (earlier.moves if earlier else 0))
    return retries.move(cell, memory, now, wait=min(wait, QUOTA_SECONDS))


def _leave_busy_ports(group: GroupSpec, cell: Cell, memory: Memory, now: float) -> Iterator[Output]:
    """The preflight container has found a process outside Kubernetes on some of the cell's ports."""
    blocked = [worker for worker in cell.workers if worker.busy_ports]
    if not retries.may_move(cell, memory, now):
        yield Problem("PortConflict", f"{_in_use(blocked[0])}; stop that process or change --port-range")
        return
    for worker in blocked:
        start, node = worker.record.start or 0, worker.node or ""
        for port in worker.busy_ports:
            movable = not group.stable and start <= port < start + worker.record.count
            until = now + (QUARANTINE_SECONDS if movable else FIXED_QUARANTINE_SECONDS)
            yield Quarantine(node=node, port=port, until=timestamp(until))
        yield RecordEvent("PortInUse", _in_use(worker), node)
    yield from retries.move(cell, memory, now)


def _in_use(worker: Worker) -> str:
    ports = ranges.show(ranges.joined(worker.busy_ports))
    return f"pod {worker.name} found port {ports} in use on node {worker.node} by a process outside Kubernetes"
