"""The `Ready`, `Reconciling` and `Stalled` conditions. They are derived in each pass, and no step reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from workerpool.api.status import Condition, timestamp
from workerpool.plan.core.memory import Memory, served_model
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.core.routing.endpoint import EndpointPlan, is_down
from workerpool.plan.core.status.progress import Progress

MAX_MESSAGE = 4000
ENDPOINT = "spec/endpoint"  # its entry in `status.served`, which no group's name can equal


class Verdict(NamedTuple):
    holds: bool
    reason: str
    message: str = ""


def derive(
    progress: Progress,
    endpoint: EndpointPlan,
    result: Result,
    extra: Mapping[str, Verdict],
    memory: Memory,
    snapshot: Snapshot,
) -> tuple[list[Condition], Memory]:
    """Returns the conditions, and the memory with what the next pass needs in order to tell an outage from a start.

    `extra` are the conditions that features add, by type.
    """
    ready = _ready(progress, endpoint, memory)
    outage = ready.message if ready.reason == "Outage" else ""
    reconciling = _reconciling(progress, endpoint, outage, [waiting.message for waiting in result.waiting])
    if result.pending:
        reconciling = _with_pending(reconciling, result.pending, ready)
    if result.unreachable:
        messages = [f"pod {pod.worker} {pod.message}" for pod in result.unreachable[:3]]
        reconciling = Verdict(True, "Unreachable", "; ".join(filter(None, [*messages, reconciling.message])))
    elif not reconciling.holds and ready.reason == "Starting":
        reconciling = Verdict(True, "Registering", ready.message)

    conditions = _conditions(ready, reconciling, result.problems, extra, snapshot)
    served = _served(progress, endpoint, ready, memory)
    return conditions, replace(memory, was_complete=ready.holds, served=served)


def _with_pending(reconciling: Verdict, pending: Sequence[Pending], ready: Verdict) -> Verdict:
    messages = [each.message for each in pending[:3]]
    messages += reconciling.message.split("; ")
    reason = pending[0].reason
    if reconciling.holds and not ready.holds:  # That it is starting is the larger fact, also during an outage.
        reason = reconciling.reason
    return Verdict(True, reason, "; ".join(filter(None, dict.fromkeys(messages))))


def _served(progress: Progress, endpoint: EndpointPlan, ready: Verdict, memory: Memory) -> frozenset[str]:
    """What it would be an outage to lose."""
    desired = progress.desired
    up = {served_model(model) for model in progress.answering}
    for name, group in desired.groups.items():
        may_be_empty = desired.elastic.get(name) == 0
        if progress.ready[name] and group.track == "stable" and not may_be_empty:
            up.add(name)

    down = {*progress.short, *map(served_model, progress.unanswered)}
    if endpoint.status and endpoint.unavailable:
        down.add(ENDPOINT)
    elif endpoint.status:
        up.add(ENDPOINT)

    if ready.holds:
        return frozenset(up)
    return memory.served & (up | down)


def derive_without_a_spec(
    cells: Cells, result: Result, memory: Memory, snapshot: Snapshot
) -> tuple[list[Condition], Memory]:
    """The pool stays ready for as long as its endpoint, and every group that served, still has a ready pod."""
    intact = all(any(cell.ready for cell in cells.get(name, {}).values()) for name in memory.served if "/" not in name)
    invalid = Verdict(False, "InvalidSpec")
    ready = Verdict(True, "Serving") if memory.was_complete and intact and not is_down(snapshot) else invalid
    return _conditions(ready, invalid, result.problems, {}, snapshot), replace(memory, was_complete=ready.holds)


def _ready(progress: Progress, endpoint: EndpointPlan, memory: Memory) -> Verdict:
    """A pool becomes ready when it is complete. It stays so while every model can answer and no group is lost."""
    if stopped := progress.desired.stopped:
        return Verdict(False, stopped.reason, "no pod is meant to run")
    if down := [name for name in progress.short if name in memory.served and not progress.ready[name]]:
        return Verdict(False, "Outage", f"outage: no cell of {', '.join(down)} is ready")
    if down := [model for model in progress.unanswered if served_model(model) in memory.served]:
        return Verdict(False, "Outage", f"outage: no engine can be given a request for model {', '.join(down)}")
    if endpoint.unavailable and ENDPOINT in memory.served:
        return Verdict(False, "Outage", f"outage: {endpoint.unavailable}")
    still_serving = memory.was_complete and (progress.answering or any(progress.ready.values()))
    if not (progress.unanswered or endpoint.unavailable) and (still_serving or progress.complete):
        if progress.desired.models and not progress.answering:
            return Verdict(True, "ScaledToZero", "no model has the engines to answer a request, as the spec asks")
        return Verdict(True, "Serving")
    return Verdict(False, "Starting", _shortfall(progress) or endpoint.unavailable or "the routers are being filled")


def _reconciling(progress: Progress, endpoint: EndpointPlan, outage: str, waits: Sequence[str]) -> Verdict:
    details = [text for text in (outage, _shortfall(progress), endpoint.pending, *waits[:3]) if text]
    if progress.rolling:
        return Verdict(True, "RollingOut", "; ".join([f"updating {', '.join(progress.rolling)}", *details]))
    if progress.short:
        return Verdict(True, "Starting", "; ".join(details))
    if progress.shrinking:
        return Verdict(True, "Draining", f"removing cells of {', '.join(progress.shrinking)}")
    if progress.registering:
        return Verdict(True, "Registering", "the routers are being filled")
    if endpoint.pending:
        return Verdict(True, "UpdatingEndpoint", endpoint.pending)
    if progress.desired.stopped:
        return Verdict(False, progress.desired.stopped.reason)
    return Verdict(False, "Settled")


def _shortfall(progress: Progress) -> str:
    wanted = progress.desired.groups
    return ", ".join(
        f"{name} has {ready} of {wanted[name].cells} cells ready" for name, ready in [*progress.short.items()][:5]
    )


def _conditions(
    ready: Verdict, reconciling: Verdict, problems: Sequence[Problem], extra: Mapping[str, Verdict], snapshot: Snapshot
) -> list[Condition]:
    """The last conditions are consulted only to keep the report steady: its times, and which problem it names."""
    stalled = Verdict(False, "NotStalled")
    if problems:
        problem = _problem_to_name(problems, snapshot.status.condition("Stalled"))
        stalled = Verdict(True, problem.reason, problem.message[:MAX_MESSAGE])
        reconciling = stalled._replace(holds=False)  # kstatus reads the two as opposites
    verdicts = {"Ready": ready, "Reconciling": reconciling, "Stalled": stalled, **extra}
    since = {(last.type, last.status == "True"): last.last_transition_time for last in snapshot.status.conditions}
    return [
        Condition(
            type=kind,
            status="True" if verdict.holds else "False",
            reason=verdict.reason,
            message=verdict.message,
            last_transition_time=since.get((kind, verdict.holds)) or timestamp(snapshot.now),
            observed_generation=snapshot.pool_generation,
        )
        for kind, verdict in verdicts.items()
    ]


def _problem_to_name(problems: Sequence[Problem], named: Condition | None) -> Problem:
    for problem in problems:
        if problem.outranks or (named and problem.message == named.message):
            return problem
    return problems[0]
