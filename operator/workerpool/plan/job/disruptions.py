"""Whether the cluster took a pod from under the attempt, so that the attempt's failure is not the job's fault."""

from collections.abc import Collection
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.lifecycle.recovery import NOT_THE_CELLS_FAULT
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.requests import CheckNode
from workerpool.plan.core.result import Result
from workerpool.specs.group import GroupSpec

# The kubelet's reasons for a pod that it has stopped: under pressure, for a critical pod, and at the node's shutdown.
STOPPED_BY_NODE = (core_reasons.EVICTED, "Preempting", "Terminated", "NodeShutdown")
# Kubernetes takes a node for lost once it has been silent for 50 s.
LOST_NODE_SECONDS = 60


@dataclass
class Disruption:
    cause: str = ""
    unasked: bool = False  # The node of a pod that has gone quiet has yet to be looked at.
    result: Result = field(default_factory=Result)


def find_disruption(short: Collection[GroupSpec], cells: Cells, memory: Memory, snapshot: Snapshot) -> Disruption:
    """`short` are the groups that lack a ready cell. A pod that was not needed is no loss."""
    found = Disruption()
    for group in short:
        for cell in cells.get(group.name, {}).values():
            _check_cell(found, cell, memory, snapshot)
        found.cause = found.cause or _vanished(group, cells, memory, snapshot)
    return found


def _check_cell(found: Disruption, cell: Cell, memory: Memory, snapshot: Snapshot) -> None:
    found.cause = found.cause or _taken(cell, memory)
    for worker in cell.workers:
        if not worker.node or not _has_gone_quiet(worker):
            continue
        is_dead = CheckNode(worker.node)
        found.result.requests.append(is_dead)
        report = snapshot.report(is_dead)
        if report:
            found.cause = found.cause or f"node {worker.node} was lost"
        elif report is None and not snapshot.unknown(is_dead):
            found.unasked = True


def _taken(cell: Cell, memory: Memory) -> str:
    """A deletion counts whoever made it: a forced drain, Kueue and Volcano do not go through the Eviction API."""
    if retries.given_up(cell, memory):  # The operator deletes the cell, and has noted why.
        failure = memory.failures.get(cell.leader.group)
        if not failure or all(worker.name != failure.worker for worker in cell.workers):
            return ""
        return _words(failure.worker, failure.reason)

    for worker in cell.workers:
        if worker.deleted_since:
            evicted = worker.ended and worker.ended.reason in NOT_THE_CELLS_FAULT
            return _words(worker.name, worker.ended.reason if worker.ended and evicted else core_reasons.DELETED)
    return ""


def _words(pod: str, reason: str) -> str:
    if reason in NOT_THE_CELLS_FAULT:
        return f"pod {pod} was {reason.lower()}"
    if reason in STOPPED_BY_NODE:
        return f"pod {pod} was stopped by its node"
    return ""


def _has_gone_quiet(worker: Worker) -> bool:
    """The kubelet of a lost node reports nothing, and the control plane only marks its pods as not ready."""
    return worker.ready_since is None and not (worker.down or worker.ended or worker.loading)


def _vanished(group: GroupSpec, cells: Cells, memory: Memory, snapshot: Snapshot) -> str:
    """A pod that went between two passes, as it does while the operator is down."""
    last_seen = {allocation.worker: allocation for allocation in memory.allocations}
    for index in group.indexes:
        cell = find(cells, group.name, index)
        present = {worker.name for worker in cell.workers} if cell else set()
        retry = memory.retries.get((group.name, index))
        for member in range(group.cell_size):
            name = names.pod(snapshot.pool, group.name, index, member)
            if name in present or name not in last_seen:
                continue
            if not retry or retry.cell_id != last_seen[name].cell_id or _was_deleted(name, group, memory):
                return _words(name, core_reasons.DELETED)
    return ""


def _was_deleted(pod: str, group: GroupSpec, memory: Memory) -> bool:
    failure = memory.failures.get(group.name)
    return failure is not None and (failure.worker, failure.reason) == (pod, core_reasons.DELETED)
