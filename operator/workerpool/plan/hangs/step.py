"""Engines that pass their health check and do no work.

One that has had work and made no progress for `hangSeconds` leaves routing and is asked for one token. Its cell is
restarted only if that fails too, while its counters can still be read and still have not moved.
"""

from collections.abc import Iterator, Mapping, Sequence

from workerpool.api.model import Model
from workerpool.api.status import seconds
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired, FailureKind
from workerpool.plan.core.lifecycle import recovery
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Deadline, Output
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress
from workerpool.plan.job import state as job
from workerpool.specs.group import GroupSpec

HUNG = "Hung"
FAILURE_KINDS = {HUNG: FailureKind(forgiven_seconds=900, steady_seconds=600)}  # A hang takes minutes to show.
RESTART_SECONDS = 30  # When many engines stall together, a model restarts `maxUnavailable` cells this often.
LOG_CHARACTERS = 700  # An event holds 1,024.

Checked = tuple[GroupSpec, Cell, ProbeResult | None]


def check_hangs(
    desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot
) -> tuple[Mapping[CellKey, str], Sequence[Output]]:
    """Returns the engines to keep out of routing, and what to ask and to restart."""
    withheld, outputs = dict[CellKey, str](), list[Output]()
    for track in desired.blueprint.tracks:
        model = track.model
        checked = list[Checked]()
        for group in desired.engines(model.name) if model.hang_seconds else ():
            outputs += _check_group(model, group, cells, checked, snapshot)
        ours = model.router.registration == "Operator"
        withheld |= {cell.key: HUNG for _, cell, result in checked if ours and (not result or result.hung)}
        outputs += _restart(model, checked, desired, memory, snapshot)
    return withheld, outputs


def _check_group(
    model: Model, group: GroupSpec, cells: Cells, checked: list[Checked], snapshot: Snapshot
) -> Iterator[Output]:
    """Adds to `checked` the engines that are being asked for a token."""
    ready = [cell for cell in cells.get(group.name, {}).values() if cell.ready and not cell.draining_since]
    if not ready or not (api := group.program.engine_api):
        return
    yield (watch := WatchProgress(group.name, api, model.hang_seconds, tuple(cell.leader for cell in ready)))
    stalled, under_job = snapshot.report(watch) or {}, job.is_running(snapshot.status)
    for cell in (cell for cell in ready if cell.withheld == HUNG or cell.leader.incarnation in stalled):
        if paused := stalled.get(cell.leader.incarnation, False):
            continue
        stall = f"pod {cell.leader.name} has had work and made no progress for {model.hang_seconds} s"
        if paused is None and under_job:
            doubt = "cannot say whether the job has paused it; if it has not, delete the pod"
            yield Problem("EngineStalled", f"{stall}, and {doubt}")
            continue
        yield (probe := ProbeEngine(cell.leader.incarnation, api, model.hang_seconds, under_job, cell.leader))
        if (unknown := snapshot.unknown(probe)) and unknown.refused:
            yield Problem("EngineStalled", f"{stall}, and {unknown.cause}; if it hangs, delete the pod")
        else:
            checked.append((group, cell, snapshot.report(probe)))


def _restart(
    model: Model, checked: Sequence[Checked], desired: Desired, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    # A decode engine that hangs stalls the prefill engines that wait for it, so those wait for its verdict.
    decode_in_doubt = any(group.role == "decode" and (not result or result.hung) for group, _, result in checked)
    hung = [(g, c, r) for g, c, r in checked if r and r.hung and not (decode_in_doubt and g.role == "prefill")]
    if not hung:
        return
    failures = filter(None, (memory.failures.get(group.name) for group in desired.engines(model.name)))
    last = max((seconds(failure.time) for failure in failures if failure.reason == HUNG), default=0)
    yield Deadline(due := last + min(RESTART_SECONDS, model.hang_seconds))
    for group, cell, result in hung[: max(1, hung[0][0].max_unavailable)] if snapshot.now >= due else ():
        cause = f"had work and made no progress for {model.hang_seconds} s, and then gave no token when asked for one"
        log = f"; its log ends:\n{result.log_end[-LOG_CHARACTERS:]}" if result.log_end else ""
        yield RecordEvent("EngineHung", f"pod {cell.leader.name} {cause}{log}", group.name)
        yield from recovery.fail(group, cell, cell.leader.name, Problem(HUNG, cause), memory, snapshot.now)
