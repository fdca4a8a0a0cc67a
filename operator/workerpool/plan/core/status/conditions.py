"""The `Ready`, `Reconciling` and `Stalled` conditions. They are derived in each pass, and no step reads them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from workerpool.api.status import Condition, Unreachable, timestamp
from workerpool.plan.autoscaling.condition import scaling_verdict
from workerpool.plan.core.memory import Memory, served_model
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Output, Pending, Waiting, problems_in
from workerpool.plan.core.routing.endpoint import EndpointPlan, is_down
from workerpool.plan.core.status.progress import Progress

MAX_MESSAGE = 4000
ENDPOINT = "spec/endpoint"  # its entry in `status.served`, which no group's name can equal


class Verdict(NamedTuple):
    holds: bool
    reason: str
    message: str = ""


def derive(
    progress: Progress, endpoint: EndpointPlan, outputs: Sequence[Output], memory: Memory, snapshot: Snapshot
) -> tuple[list[Condition], Memory]:
    """Returns the conditions, and the memory with what the next pass needs in order to tell an outage from a start."""
    ready = _ready(progress, endpoint, memory)
    outage = ready.message if ready.reason == "Outage" else ""
    unreachable = [f"pod {o.worker} {o.message}" for o in outputs if isinstance(o, Unreachable)]
    reconciling = _reconciling(progress, endpoint, outage, [o.message for o in outputs if isinstance(o, Waiting)])
    if pending := [output for output in outputs if isinstance(output, Pending)]:
        messages = dict.fromkeys([*(each.message for each in pending[:3]), *reconciling.message.split("; ")])
        # Before a pool first serves, and during an outage, that it is starting is the larger fact.
        reason = pending[0].reason if ready.holds or not reconciling.holds else reconciling.reason
        reconciling = Verdict(True, reason, "; ".join(filter(None, messages)))
    if unreachable:
        reconciling = Verdict(True, "Unreachable", "; ".join(filter(None, [*unreachable[:3], reconciling.message])))
    elif not reconciling.holds and ready.reason == "Starting":
        reconciling = Verdict(True, "Registering", ready.message)
    up = {name for name, count in progress.ready.items() if count} | set(map(served_model, progress.answering))
    up -= {
        group.name for group in progress.desired.groups.values() if group.model in progress.desired.blueprint.canaries
    }
    up -= {name for name in progress.desired.elastic if not progress.desired.fewest(progress.desired.groups[name])}
    down = {*progress.short, *map(served_model, progress.unanswered)}
    if endpoint.status:
        (down if endpoint.unavailable else up).add(ENDPOINT)
    served = frozenset(up) if ready.holds else memory.served & (up | down)
    memory = replace(memory, was_complete=ready.holds, served=served)
    scaling = scaling_verdict(progress)
    return _conditions(ready, reconciling, problems_in(outputs), snapshot, scaling and Verdict(*scaling)), memory


def derive_without_a_spec(
    cells: Cells, outputs: Sequence[Output], memory: Memory, snapshot: Snapshot
) -> tuple[list[Condition], Memory]:
    """The pool stays ready for as long as its endpoint, and every group that served, still has a ready pod."""
    intact = all(any(cell.ready for cell in cells.get(name, {}).values()) for name in memory.served if "/" not in name)
    invalid = Verdict(False, "InvalidSpec")
    ready = Verdict(True, "Serving") if memory.was_complete and intact and not is_down(snapshot) else invalid
    return _conditions(ready, invalid, problems_in(outputs), snapshot), replace(memory, was_complete=ready.holds)


def _ready(progress: Progress, endpoint: EndpointPlan, memory: Memory) -> Verdict:
    """A pool becomes ready when it is complete. It stays so while every model can answer and no group is lost."""
    if stopped := progress.desired.stopped:
        return Verdict(False, stopped, "no pod is meant to run")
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
    return Verdict(False, progress.desired.stopped or "Settled")


def _shortfall(progress: Progress) -> str:
    wanted = progress.desired.groups
    return ", ".join(
        f"{name} has {ready} of {wanted[name].cells} cells ready" for name, ready in [*progress.short.items()][:5]
    )


def _conditions(
    ready: Verdict,
    reconciling: Verdict,
    problems: Sequence[Problem],
    snapshot: Snapshot,
    scaling: Verdict | None = None,
) -> list[Condition]:
    """The last conditions are consulted only to keep the report steady: its times, and which problem it names."""
    stalled = Verdict(False, "NotStalled")
    if problems:
        named = snapshot.status.condition("Stalled")
        lasting = (
            p for p in problems if p.reason in ("InvalidSpec", "RolledBack") or (named and p.message == named.message)
        )
        problem = next(lasting, problems[0])
        stalled = Verdict(True, problem.reason, problem.message[:MAX_MESSAGE])
        reconciling = stalled._replace(holds=False)  # kstatus reads the two as opposites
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
        for kind, verdict in {
            "Ready": ready,
            "Reconciling": reconciling,
            "Stalled": stalled,
            "Scaling": scaling,
        }.items()
        if verdict is not None
    ]
