"""Cells whose preflight container has found a process outside Kubernetes on some of their ports."""

from workerpool.api.status import Quarantine, timestamp
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell
from workerpool.plan.core.observed.snapshot import Problem, Worker
from workerpool.plan.core.result import Result
from workerpool.ports import ranges
from workerpool.specs.group import GroupSpec

QUARANTINE_SECONDS = 600
FIXED_QUARANTINE_SECONDS = 30  # a port that cannot move has no other way to find out that it is free again


def is_blocked(cell: Cell) -> bool:
    if cell.leaving:
        return False
    return any(worker.busy_ports for worker in cell.workers)


def leave(group: GroupSpec, cell: Cell, memory: Memory, now: float) -> Result:
    """Puts the ports in quarantine, and gives the cell up so that its next attempt avoids them."""
    blocked = [worker for worker in cell.workers if worker.busy_ports]
    if not retries.may_move(cell, memory, now):
        message = f"{_in_use(blocked[0])}; stop that process or change --port-range"
        return Result(problems=[Problem(reasons.PORT_CONFLICT, message)])

    result = Result()
    for worker in blocked:
        node = worker.node or ""
        for port in worker.busy_ports:
            until = now + _quarantine_seconds(group, worker, port)
            result.quarantine.append(Quarantine(node=node, port=port, until=timestamp(until)))
        result.actions.append(RecordEvent(reasons.PORT_IN_USE, _in_use(worker), node))

    result.add(retries.move(cell, memory, now))
    return result


def _quarantine_seconds(group: GroupSpec, worker: Worker, port: int) -> int:
    if group.stable or port not in worker.block:
        return FIXED_QUARANTINE_SECONDS
    return QUARANTINE_SECONDS


def _in_use(worker: Worker) -> str:
    ports = ranges.show(ranges.joined(worker.busy_ports))
    return f"pod {worker.name} found port {ports} in use on node {worker.node} by a process outside Kubernetes"
