"""Engines that pass their health check and do no work.

One that has had work and made no progress for `hangSeconds` leaves routing and is asked for one token. Its cell is
restarted only if that fails too, while its counters can still be read and still have not moved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workerpool.api.model import Model
from workerpool.api.status import seconds
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired, FailureKind
from workerpool.plan.core.lifecycle import recovery
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed import log_ends
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.hangs import reasons
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress
from workerpool.plan.job import state as job
from workerpool.specs.group import GroupSpec

FAILURE_KINDS = {reasons.HUNG: FailureKind(forgiven_seconds=900, steady_seconds=600)}  # A hang takes minutes to show.
RESTART_SECONDS = 30  # When many engines stall together, a model restarts `maxUnavailable` cells this often.
LOG_CHARACTERS = 700  # An event holds 1,024.


@dataclass
class Hangs:
    withheld: dict[CellKey, str] = field(default_factory=dict)  # the engines to keep out of routing
    result: Result = field(default_factory=Result)


@dataclass(frozen=True)
class Suspect:
    """An engine that has been asked for a token, and has not given one."""

    group: GroupSpec
    cell: Cell
    answer: ProbeResult | None  # None while the probe is under way

    @property
    def hung(self) -> bool:
        return self.answer is not None and self.answer.hung


def check_hangs(desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot) -> Hangs:
    hangs = Hangs()
    for track in desired.blueprint.tracks:
        model = track.model
        if not model.hang_seconds:
            continue

        suspects = []
        for group in desired.engines(model.name):
            suspects += _find_suspects(hangs.result, model, group, cells, snapshot)

        if model.router.registration == "Operator":
            for suspect in suspects:
                hangs.withheld[suspect.cell.key] = reasons.HUNG

        hung = _to_restart(suspects)
        if hung:
            hangs.result.add(_restart(model, hung, desired, memory, snapshot.now))
    return hangs


def _find_suspects(result: Result, model: Model, group: GroupSpec, cells: Cells, snapshot: Snapshot) -> list[Suspect]:
    """Watches the counters of a group's engines, and probes those that have stalled."""
    api = group.program.engine_api
    ready = [cell for cell in cells.get(group.name, {}).values() if cell.ready and not cell.draining_since]
    if not api or not ready:
        return []

    watch = WatchProgress(group.name, api, model.hang_seconds, tuple(cell.leader for cell in ready))
    result.requests.append(watch)
    stalled = snapshot.report(watch) or {}

    suspects = []
    for cell in ready:
        incarnation = cell.leader.incarnation
        if cell.withheld != reasons.HUNG and incarnation not in stalled:
            continue
        suspect = _probe(result, watch, group, cell, stalled.get(incarnation, False), snapshot)
        if suspect:
            suspects.append(suspect)
    return suspects


def _probe(
    result: Result, watch: WatchProgress, group: GroupSpec, cell: Cell, paused: bool | None, snapshot: Snapshot
) -> Suspect | None:
    """`paused` is None for an engine that cannot say."""
    if paused:
        return None

    stall = f"pod {cell.leader.name} has had work and made no progress for {watch.seconds} s"
    under_job = job.is_running(snapshot.status)
    if paused is None and under_job:
        doubt = "cannot say whether the job has paused it; if it has not, delete the pod"
        result.problems.append(Problem(reasons.ENGINE_STALLED, f"{stall}, and {doubt}"))
        return None

    probe = ProbeEngine(cell.leader.incarnation, watch.api, watch.seconds, under_job, cell.leader)
    result.requests.append(probe)
    unknown = snapshot.unknown(probe)
    if unknown and unknown.refused:
        message = f"{stall}, and {unknown.cause}; if it hangs, delete the pod"
        result.problems.append(Problem(reasons.ENGINE_STALLED, message))
        return None

    answer = snapshot.report(probe)
    if answer and not answer.hung:
        return None
    return Suspect(group, cell, answer)


def _to_restart(suspects: Sequence[Suspect]) -> list[Suspect]:
    """A decode engine that hangs stalls the prefill engines that wait for it, so those wait for its verdict."""
    hung = [suspect for suspect in suspects if suspect.hung]
    if any(suspect.group.role == "decode" for suspect in suspects):
        return [suspect for suspect in hung if suspect.group.role != "prefill"]
    return hung


def _restart(model: Model, hung: Sequence[Suspect], desired: Desired, memory: Memory, now: float) -> Result:
    due = _last_restart(model, desired, memory) + min(RESTART_SECONDS, model.hang_seconds)
    result = Result(deadlines=[due])
    if now < due:
        return result

    cause = f"had work and made no progress for {model.hang_seconds} s, and then gave no token when asked for one"
    problem = Problem(reasons.HUNG, cause)
    at_once = max(1, hung[0].group.max_unavailable)
    for suspect in hung[:at_once]:
        pod = suspect.cell.leader.name
        message = f"pod {pod} {cause}{_log_end(suspect)}"
        result.actions.append(RecordEvent(reasons.ENGINE_HUNG, message, suspect.group.name))
        result.add(recovery.fail(suspect.group, suspect.cell, pod, problem, memory, now))
    return result


def _log_end(suspect: Suspect) -> str:
    if not suspect.answer or not suspect.answer.log_end:
        return ""
    secrets = log_ends.users_secrets(suspect.cell.leader.secrets, [suspect.group])
    text = log_ends.quotable(suspect.answer.log_end, secrets)
    if secrets:
        return f"; the end of its log is {text}"
    return f"; its log ends:\n{text[-LOG_CHARACTERS:]}"


def _last_restart(model: Model, desired: Desired, memory: Memory) -> float:
    last = 0.0
    for group in desired.engines(model.name):
        failure = memory.failures.get(group.name)
        if failure and failure.reason == reasons.HUNG:
            last = max(last, seconds(failure.time))
    return last
