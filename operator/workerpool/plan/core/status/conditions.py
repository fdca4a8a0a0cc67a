"""The `Ready`, `Reconciling` and `Stalled` conditions. They are derived in each pass, and no step reads them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from workerpool.api.status import Condition, timestamp
from workerpool.plan.core import reasons
from workerpool.plan.core.memory import Memory, served_model
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.core.routing.endpoint import EndpointPlan, is_down
from workerpool.plan.core.status.progress import Progress

MAX_MESSAGE = 4000
MAX_DETAILS = 3  # of each kind, in one message
MAX_SHORT_GROUPS = 5  # in one message
ENDPOINT = "spec/endpoint"  # its entry in `status.served`, which no group's name can equal
FILLING_ROUTERS = "the engines are being put into routing"


class ConditionState(NamedTuple):
    """A condition without its type and its times."""

    is_true: bool
    reason: str
    message: str = ""


def derive(
    progress: Progress,
    endpoint: EndpointPlan,
    result: Result,
    extra: Mapping[str, ConditionState],
    at_rest: ConditionState | None,
    memory: Memory,
    snapshot: Snapshot,
) -> tuple[list[Condition], Memory]:
    """Returns the conditions, and the memory with what the next pass needs in order to tell an outage from a start.

    `extra` are the conditions that features add, by type. `at_rest` is what one has to say in place of `Settled`.
    """
    ready = _ready(progress, endpoint, memory)
    reconciling = _reconciling(progress, endpoint, ready, result)
    if at_rest and reconciling.reason == reasons.SETTLED:
        reconciling = at_rest
    conditions = _conditions(ready, reconciling, result.problems, extra, snapshot)

    served = _served(progress, endpoint, ready, memory)
    return conditions, replace(memory, was_complete=ready.is_true, served=served)


def derive_without_a_spec(
    cells: Cells, result: Result, memory: Memory, snapshot: Snapshot
) -> tuple[list[Condition], Memory]:
    """The pool stays ready for as long as its endpoint, and every group that served, still has a ready pod."""
    invalid = ConditionState(False, reasons.INVALID_SPEC)
    ready = invalid
    if memory.was_complete and not _has_lost_a_group(cells, memory) and not is_down(snapshot):
        ready = ConditionState(True, reasons.SERVING)

    conditions = _conditions(ready, invalid, result.problems, {}, snapshot)
    return conditions, replace(memory, was_complete=ready.is_true)


def _has_lost_a_group(cells: Cells, memory: Memory) -> bool:
    for name in memory.served:
        if "/" in name:  # It is a model or the endpoint.
            continue
        if not any(cell.ready for cell in cells.get(name, {}).values()):
            return True
    return False


def _ready(progress: Progress, endpoint: EndpointPlan, memory: Memory) -> ConditionState:
    """A pool becomes ready when it is complete. It stays so while every model can answer and no group is lost."""
    stopped = progress.desired.stopped
    if stopped:
        return ConditionState(False, stopped.reason, "no pod is meant to run")

    outage = _outage(progress, endpoint, memory)
    if outage:
        return ConditionState(False, reasons.OUTAGE, f"outage: {outage}")

    if not _is_serving(progress, endpoint, memory):
        message = _shortfall(progress) or endpoint.unavailable or FILLING_ROUTERS
        return ConditionState(False, reasons.STARTING, message)

    if progress.desired.models and not progress.answering:
        message = "no model has the engines to answer a request, as the spec asks"
        return ConditionState(True, reasons.SCALED_TO_ZERO, message)
    return ConditionState(True, reasons.SERVING)


def _outage(progress: Progress, endpoint: EndpointPlan, memory: Memory) -> str:
    """What has served and no longer does, if anything."""
    groups = [name for name in progress.short if name in memory.served and not progress.ready[name]]
    if groups:
        return f"no cell of {', '.join(groups)} is ready"

    models = [model for model in progress.unanswered if memory.has_served(model)]
    if models:
        return f"no engine can be given a request for model {', '.join(models)}"

    if ENDPOINT in memory.served:
        return endpoint.unavailable
    return ""


def _is_serving(progress: Progress, endpoint: EndpointPlan, memory: Memory) -> bool:
    if progress.unanswered or endpoint.unavailable:
        return False
    if progress.complete:
        return True
    if not memory.was_complete:
        return False
    return bool(progress.answering) or any(progress.ready.values())


def _served(progress: Progress, endpoint: EndpointPlan, ready: ConditionState, memory: Memory) -> frozenset[str]:
    """What it would be an outage to lose."""
    desired = progress.desired
    up = {served_model(model) for model in progress.answering}
    for name, group in desired.groups.items():
        may_be_empty = desired.elastic.get(name) == 0
        if progress.ready[name] and group.track == "stable" and not may_be_empty:
            up.add(name)

    down = {served_model(model) for model in progress.unanswered}
    down.update(progress.short)

    if endpoint.status and endpoint.unavailable:
        down.add(ENDPOINT)
    elif endpoint.status:
        up.add(ENDPOINT)

    if ready.is_true:
        return frozenset(up)
    return memory.served & (up | down)


def _reconciling(progress: Progress, endpoint: EndpointPlan, ready: ConditionState, result: Result) -> ConditionState:
    details = []
    if ready.reason == reasons.OUTAGE:
        details.append(ready.message)
    details.append(_shortfall(progress))
    details.append(endpoint.pending)
    details += [waiting.message for waiting in result.waiting[:MAX_DETAILS]]

    reconciling = _main_work(progress, endpoint, _join(details))
    if result.pending:
        reconciling = _with_pending(reconciling, result.pending, ready)

    if result.unreachable:
        messages = [f"pod {pod.worker} {pod.message}" for pod in result.unreachable[:MAX_DETAILS]]
        return ConditionState(True, reasons.UNREACHABLE, _join([*messages, reconciling.message]))
    if not reconciling.is_true and ready.reason == reasons.STARTING:
        return ConditionState(True, reasons.REGISTERING, ready.message)
    return reconciling


def _main_work(progress: Progress, endpoint: EndpointPlan, details: str) -> ConditionState:
    """`Reconciling` as far as the cells and the endpoint tell."""
    if progress.rolling:
        updating = f"updating {', '.join(progress.rolling)}"
        return ConditionState(True, reasons.ROLLING_OUT, _join([updating, details]))
    if progress.short:
        return ConditionState(True, reasons.STARTING, details)
    if progress.shrinking:
        return ConditionState(True, reasons.DRAINING, f"removing cells of {', '.join(progress.shrinking)}")
    if progress.registering:
        return ConditionState(True, reasons.REGISTERING, FILLING_ROUTERS)
    if endpoint.pending:
        return ConditionState(True, reasons.UPDATING_ENDPOINT, endpoint.pending)
    if progress.desired.stopped:
        return ConditionState(False, progress.desired.stopped.reason)
    return ConditionState(False, reasons.SETTLED)


def _with_pending(reconciling: ConditionState, pending: Sequence[Pending], ready: ConditionState) -> ConditionState:
    messages = [work.message for work in pending[:MAX_DETAILS]]
    messages += reconciling.message.split("; ")

    reason = pending[0].reason
    if reconciling.is_true and not ready.is_true:  # That it is starting is the larger fact, also during an outage.
        reason = reconciling.reason
    return ConditionState(True, reason, _join(dict.fromkeys(messages)))


def _shortfall(progress: Progress) -> str:
    parts = []
    for name, ready in progress.short.items():
        wanted = progress.desired.groups[name].cells
        parts.append(f"{name} has {ready} of {wanted} cells ready")
    return ", ".join(parts[:MAX_SHORT_GROUPS])


def _join(messages: Iterable[str]) -> str:
    return "; ".join(message for message in messages if message)


def _conditions(
    ready: ConditionState,
    reconciling: ConditionState,
    problems: Sequence[Problem],
    extra: Mapping[str, ConditionState],
    snapshot: Snapshot,
) -> list[Condition]:
    """The last conditions are consulted only to keep the report steady: its times, and which problem it names."""
    stalled = ConditionState(False, reasons.NOT_STALLED)
    if problems:
        problem = _problem_to_name(problems, snapshot.status.condition("Stalled"))
        stalled = ConditionState(True, problem.reason, problem.message[:MAX_MESSAGE])
        reconciling = stalled._replace(is_true=False)  # kstatus reads the two as opposites

    states = {"Ready": ready, "Reconciling": reconciling, "Stalled": stalled, **extra}
    return [_condition(kind, state, snapshot) for kind, state in states.items()]


def _condition(kind: str, state: ConditionState, snapshot: Snapshot) -> Condition:
    since = None
    for last in snapshot.status.conditions:
        was_true = last.status == "True"
        if last.type == kind and was_true == state.is_true:
            since = last.last_transition_time

    return Condition(
        type=kind,
        status="True" if state.is_true else "False",
        reason=state.reason,
        message=state.message,
        last_transition_time=since or timestamp(snapshot.now),
        observed_generation=snapshot.pool_generation,
    )


def _problem_to_name(problems: Sequence[Problem], named: Condition | None) -> Problem:
    for problem in problems:
        if problem.outranks:
            return problem
        if named and problem.message == named.message:
            return problem
    return problems[0]
