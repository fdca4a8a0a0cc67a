"""What the steps of a pass yield, and the plan that is collected from it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from workerpool.api.status import PoolStatus, Unreachable, WeightsStatus
from workerpool.plan.core.actions import Action, RecordEvent
from workerpool.plan.core.memory import Entry
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.requests import Request
from workerpool.specs.group import GroupSpec

MAX_UNREACHABLE = 20


@dataclass(frozen=True, slots=True)
class Deadline:
    """A time at which a step may decide otherwise although nothing else has changed. A past one is ignored."""

    at: float


@dataclass(frozen=True)
class Waiting:
    """Something that the pool waits for and that is nobody's fault. The `Reconciling` condition names it."""

    message: str


@dataclass(frozen=True)
class Pending:
    """Work toward the spec that no count of cells shows. It keeps the pool `Reconciling`."""

    reason: str
    message: str


@dataclass(frozen=True)
class DownloadPod:
    """A pod that should resolve a group's weights or, on a node, fetch them. weights/download_pods.py keeps it."""

    group: GroupSpec
    node: str | None = None


# An action is a write, a request is a call in the background, a problem makes the pool `Stalled`, an unreachable pod
# is listed in the status, and an entry is added to the pool's memory.
Output = (
    Action | Request[Any] | Deadline | Problem | Waiting | Pending | DownloadPod | Unreachable | WeightsStatus | Entry
)


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action]
    requests: frozenset[Request[Any]]
    wake_at: float  # when to plan again if nothing happens before
    status: PoolStatus


def collect(outputs: Sequence[Output], status: PoolStatus, snapshot: Snapshot) -> Plan:
    deadlines = (output.at for output in outputs if isinstance(output, Deadline) and output.at > snapshot.now)
    unreachable = [output for output in outputs if isinstance(output, Unreachable)][:MAX_UNREACHABLE]
    return Plan(
        actions=[*(output for output in outputs if isinstance(output, Action)), *_new_stall(status, snapshot)],
        requests=frozenset(output for output in outputs if isinstance(output, Request)),
        wake_at=min(deadlines, default=math.inf),
        status=status.model_copy(update={"unreachable": unreachable or None}),
    )


def problems_in(outputs: Iterable[Output]) -> list[Problem]:
    return [output for output in outputs if isinstance(output, Problem)]


def after_refusal(key: str, snapshot: Snapshot) -> Iterator[Output]:
    """Reports why the API server refused a write, if it did, and has the pool planned again when it is next due."""
    if refusal := snapshot.refusals.get(key):
        yield Deadline(refusal.retry_at)
        if refusal.problem:
            yield refusal.problem


def _new_stall(status: PoolStatus, snapshot: Snapshot) -> Iterator[RecordEvent]:
    stalled, before = status.condition("Stalled"), snapshot.status.condition("Stalled")
    if stalled and (
        not before or (before.reason, before.observed_generation) != (stalled.reason, snapshot.pool_generation)
    ):
        yield RecordEvent(stalled.reason, stalled.message)
