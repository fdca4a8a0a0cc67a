"""What the steps of a pass return, and the plan that is collected from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workerpool.api.status import AvoidedNode, PoolStatus, Quarantine, Reservation, Retry, Unreachable
from workerpool.plan.core.actions import Action, RecordEvent
from workerpool.plan.core.memory import GroupFailure, Memory
from workerpool.plan.core.observed.snapshot import Problem, Request, Snapshot

MAX_UNREACHABLE = 20


@dataclass(frozen=True)
class Waiting:
    """Something that the pool waits for and that is nobody's fault. The `Reconciling` condition names it."""

    message: str


@dataclass(frozen=True)
class Pending:
    """Work toward the spec that no count of cells shows. It keeps the pool `Reconciling`."""

    reason: str
    message: str


@dataclass
class Result:
    """What a step wants done, reported and remembered. Where only some of a list can be shown, the first are."""

    actions: list[Action] = field(default_factory=list)  # writes
    requests: list[Request[Any]] = field(default_factory=list)  # calls in the background
    problems: list[Problem] = field(default_factory=list)  # Any of them makes the pool `Stalled`.
    pending: list[Pending] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    unreachable: list[Unreachable] = field(default_factory=list)
    # `remember` adds these to the pool's memory.
    retries: list[Retry] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    quarantine: list[Quarantine] = field(default_factory=list)
    failures: list[GroupFailure] = field(default_factory=list)
    avoided_nodes: list[AvoidedNode] = field(default_factory=list)
    # When a step may decide otherwise although nothing else has changed. One that is past is ignored.
    deadlines: list[float] = field(default_factory=list)

    def add(self, other: "Result") -> None:
        self.actions += other.actions
        self.requests += other.requests
        self.problems += other.problems
        self.pending += other.pending
        self.waiting += other.waiting
        self.unreachable += other.unreachable
        self.retries += other.retries
        self.reservations += other.reservations
        self.quarantine += other.quarantine
        self.failures += other.failures
        self.avoided_nodes += other.avoided_nodes
        self.deadlines += other.deadlines

    def wake_at(self, now: float) -> float:
        """The earliest deadline that is still to come."""
        return min((deadline for deadline in self.deadlines if deadline > now), default=math.inf)


def remember(memory: Memory, result: Result) -> Memory:
    """The memory with a result's entries, each of which replaces an earlier one about the same thing."""
    retries = dict(memory.retries)
    for retry in result.retries:
        retries[retry.group, retry.cell] = retry

    reservations = dict(memory.reservations)
    for reservation in result.reservations:
        reservations[reservation.worker] = reservation

    failures = dict(memory.failures)
    for failed in result.failures:
        failures[failed.group] = failed.failure

    ports = {(entry.node, entry.port): entry for entry in (*memory.quarantine, *result.quarantine)}
    nodes = {(entry.group, entry.node): entry for entry in (*memory.avoided_nodes, *result.avoided_nodes)}
    return replace(
        memory,
        retries=retries,
        reservations=reservations,
        failures=failures,
        quarantine=tuple(ports.values()),
        avoided_nodes=tuple(nodes.values()),
    )


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action]
    requests: frozenset[Request[Any]]
    wake_at: float  # when to plan again if nothing happens before
    status: PoolStatus


def collect(result: Result, status: PoolStatus, snapshot: Snapshot) -> Plan:
    return Plan(
        actions=[*result.actions, *_new_stall(status, snapshot)],
        requests=frozenset(result.requests),
        wake_at=result.wake_at(snapshot.now),
        status=status.model_copy(update={"unreachable": result.unreachable[:MAX_UNREACHABLE] or None}),
    )


def after_refusal(key: str, snapshot: Snapshot) -> Result:
    """Reports why the API server refused a write, if it did, and has the pool planned again when it is next due."""
    result = Result()
    refusal = snapshot.refusals.get(key)
    if not refusal:
        return result
    result.deadlines.append(refusal.retry_at)
    if refusal.problem:
        result.problems.append(refusal.problem)
    return result


def _new_stall(status: PoolStatus, snapshot: Snapshot) -> list[RecordEvent]:
    stalled = status.condition("Stalled")
    if not stalled:
        return []
    before = snapshot.status.condition("Stalled")
    if before and before.reason == stalled.reason and before.observed_generation == snapshot.pool_generation:
        return []
    return [RecordEvent(stalled.reason, stalled.message)]
