"""When a release changes its state: from `Starting` to `Comparing`, and then to `Promoted` or `RolledBack`.

Each function names the state to enter, or returns None if the release stays as it is. trial.py acts on that.
"""

from dataclasses import dataclass
from typing import Literal

from workerpool.api import names
from workerpool.api.endpoint_table import Comparison
from workerpool.api.serving import Canary
from workerpool.api.status import CanaryStatus, seconds
from workerpool.plan.adapters import state as adapters
from workerpool.plan.canary import comparison
from workerpool.plan.canary.cells import CanaryCells
from workerpool.plan.canary.stable import StableCells
from workerpool.plan.canary.state import UNDECIDED
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.snapshot import Snapshot

REPORT_SECONDS = 5  # The figures change with every request, and each change is a write of the status.


@dataclass(frozen=True)
class Transition:
    state: Literal["Starting", "Comparing", "Promoted", "RolledBack"]
    cause: str = ""


@dataclass(frozen=True)
class InterimFigures:
    """What the status says of a comparison that goes on."""

    message: str
    probing: bool


def began(status: CanaryStatus) -> float:
    """When the release entered its state."""
    return seconds(status.start_time or "")


def by_hand(status: CanaryStatus, snapshot: Snapshot) -> Transition | None:
    if status.release in _listed(names.ABORT, snapshot):
        if status.state in UNDECIDED:
            return Transition("RolledBack", "it was aborted by hand")
        return None
    if status.release in _listed(names.PROMOTE, snapshot) and status.state != "Promoted":
        return Transition("Promoted", "it was promoted by hand")
    return None


def by_cells(
    status: CanaryStatus, settings: Canary, canary: CanaryCells, stable: StableCells, memory: Memory, snapshot: Snapshot
) -> Transition | None:
    fault = canary.first_fault(adapters.recall(snapshot.status), memory, began(status), snapshot.now)
    if fault:
        return Transition("RolledBack", fault)

    # A dead revision has nothing to protect. Its pods would keep their GPUs, and most clients would get no answer.
    if not canary.has_a_problem:
        cause = stable.why_dead()
        if cause:
            return Transition("Promoted", f"the old revision cannot serve: {cause}")

    if status.state == "Starting":
        return _while_starting(status, settings, canary, stable, snapshot.now)
    if not canary.can_carry and not canary.are_all_placed:
        return Transition("Starting")  # It was evicted or deleted, which is no evidence against it.
    return None


def by_comparison(
    status: CanaryStatus, settings: Canary, counted: Comparison, elapsed: int, serves: bool
) -> Transition | InterimFigures | None:
    verdict = comparison.judge(counted, settings, elapsed)
    if verdict.worse:
        return Transition("RolledBack", verdict.worse)
    if verdict.enough and serves and elapsed >= settings.duration_seconds:
        return Transition("Promoted", verdict.figures)

    probing = status.probing or comparison.needs_probes(counted, settings, elapsed)
    is_due = elapsed % REPORT_SECONDS == 0
    if status.message and probing == status.probing and not is_due:
        return None

    message = verdict.figures
    if probing:
        message += "; clients send too few requests, so the endpoint sends probes"
    return InterimFigures(message, probing)


def _while_starting(
    status: CanaryStatus, settings: Canary, canary: CanaryCells, stable: StableCells, now: float
) -> Transition | None:
    limit = settings.start_deadline_seconds
    overdue = now >= began(status) + limit
    if canary.can_carry and (overdue or not stable.is_starting):
        return Transition("Comparing")
    if not overdue:
        return None

    in_the_way = stable.engine_in_the_way()
    if in_the_way and not canary.are_all_placed:
        cause = f"pod {in_the_way.leader.name} is not ready, and the canary has had no room for {limit} s"
        return Transition("Promoted", f"the old revision cannot serve: {cause}")
    return Transition("RolledBack", f"it did not serve within {limit} s: {canary.why_not_serving()}")


def _listed(annotation: str, snapshot: Snapshot) -> list[str]:
    """The releases that someone has named in an annotation of the pool."""
    value = snapshot.annotations.get(annotation, "")
    return value.replace(",", " ").split()
