"""What the core hands on from one pass to the next beyond the pods themselves. It is stored in the pool's status.

The steps read this and never the conditions, which are only a report for people and for other controllers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from workerpool.api.status import (
    Allocation,
    AvoidedNode,
    Failure,
    Generation,
    PoolStatus,
    Quarantine,
    Reservation,
    Retry,
    SchedulingProblem,
)
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.cells import CellKey


@dataclass(frozen=True)
class GroupFailure:
    group: str
    failure: Failure


@dataclass(frozen=True)
class Memory:
    """A change in a field that is compared is written at once, since a restart of the operator would lose it.

    api/status.py says what each field means, and `recall` where the status has it.
    """

    retries: Mapping[CellKey, Retry] = field(default_factory=dict)
    reservations: Mapping[str, Reservation] = field(default_factory=dict)  # by pod name
    quarantine: Sequence[Quarantine] = ()
    generations: Sequence[Generation] = ()
    was_complete: bool = False
    served: frozenset[str] = frozenset()
    previous_spec: str | None = None
    avoided_nodes: Sequence[AvoidedNode] = ()
    # These follow from the pods and the spec, or only describe, so their writing may wait a few seconds.
    allocations: Sequence[Allocation] = field(default=(), compare=False)  # the pods of the last pass
    last_valid_spec: str | None = field(default=None, compare=False)
    started: frozenset[str] = field(default=frozenset(), compare=False)
    failures: Mapping[str, Failure] = field(default_factory=dict, compare=False)  # the latest of each group
    scheduling_problem: SchedulingProblem | None = field(default=None, compare=False)
    sizes: Mapping[str, int] = field(default_factory=dict, compare=False)  # each group's in the last pass
    changes: Mapping[str, Literal["Scaling", "RollingOut"]] = field(default_factory=dict, compare=False)

    def has_served(self, model: str) -> bool:
        return served_model(model) in self.served


def served_model(name: str) -> str:
    """A model's entry in `status.served`, which no group's name can equal."""
    return f"model/{name}"


def recall(status: PoolStatus) -> Memory:
    if status.served is None:
        status = _from_format_1(status)
    return Memory(
        retries={(retry.group, retry.cell): retry for retry in status.retries},
        reservations={reservation.worker: reservation for reservation in status.reservations},
        quarantine=tuple(status.quarantine),
        generations=tuple(status.generations),
        was_complete=bool(status.was_complete),
        served=frozenset(status.served or ()),
        allocations=status.allocations,
        last_valid_spec=status.last_valid_spec,
        started=frozenset(group.name for group in status.groups if group.started),
        failures={group.name: group.last_failure for group in status.groups if group.last_failure},
        scheduling_problem=status.scheduling_problem,
        previous_spec=status.previous_spec,
        avoided_nodes=tuple(status.avoided_nodes or ()),
        sizes={group.name: group.desired_replicas for group in status.groups},
        changes={group.name: group.change for group in status.groups if group.change},
    )


def status_fields(memory: Memory) -> dict[str, object]:
    """The reverse of `recall`, but for what status/build.py stores with each group and each pod."""
    return {
        "retries": list(memory.retries.values()),
        "reservations": list(memory.reservations.values()),
        "quarantine": list(memory.quarantine),
        "generations": list(memory.generations),
        "was_complete": memory.was_complete or None,
        "served": sorted(memory.served),
        "scheduling_problem": memory.scheduling_problem,
        "last_valid_spec": memory.last_valid_spec,
        "previous_spec": memory.previous_spec,
        "avoided_nodes": list(memory.avoided_nodes) or None,
    }


def _from_format_1(status: PoolStatus) -> PoolStatus:
    """The first format of the status holds three of these facts only in its conditions."""
    ready = status.condition("Ready")
    stalled = status.condition("Stalled")
    outage = any(condition.reason == reasons.OUTAGE for condition in status.conditions)
    fields: dict[str, object] = {
        "was_complete": bool(ready),
        "served": [group.name for group in status.groups if outage or (ready and group.ready_replicas)],
    }
    if stalled and stalled.reason in (reasons.PORTS_EXHAUSTED, reasons.PORT_CONFLICT):
        fields["scheduling_problem"] = SchedulingProblem(reason=stalled.reason, message=stalled.message)
    return status.model_copy(update=fields)
