"""Engines that pass their health check and do no work.

One that has had work and made no progress for `hangSeconds` leaves routing and is asked for one token. Its cell is
restarted only if that fails too, while its counters can still be read and still have not moved.
"""

from collections.abc import Iterator, Mapping, Sequence

from workerpool.api.model import Model
from workerpool.api.status import seconds
from workerpool.plan.actions import RecordEvent
from workerpool.plan.lifecycle import recovery
from workerpool.plan.memory import Memory
from workerpool.plan.observed.cells import Cell, CellKey, Cells
from workerpool.plan.observed.snapshot import Problem, Snapshot
from workerpool.plan.requests import ProbeEngine, ProbeResult, WatchProgress
from workerpool.plan.result import Deadline, Output
from workerpool.plan.serving.gate import HUNG
from workerpool.plan.sizing import Desired
from workerpool.specs.worker import WorkerSpec

RESTART_SECONDS = 30  # When many engines stall together, a model restarts `maxUnavailable` cells this often.
LOG_CHARACTERS = 700  # An event holds 1,024.

Checked = tuple[WorkerSpec, Cell, ProbeResult | None]


def check_hangs(
    desired: Desired, cells: Cells, memory: Memory, seen: Snapshot
) -> tuple[Mapping[CellKey, str], Sequence[Output]]:
    """Returns the engines to keep out of routing, and what to ask and to restart."""
    withheld, outputs = dict[CellKey, str](), list[Output]()
    for model in desired.blueprint.spec.models:
        checked = list[Checked]()
        for group in desired.engines(model.name) if model.hang_seconds else ():
            outputs += _check_group(model, group, cells, checked, memory, seen)
        ours = model.router.registration == "Operator"
        withheld |= {cell.key: HUNG for _, cell, result in checked if ours and (not result or result.hung)}
        outputs += _restart(model, checked, desired, memory, seen)
    return withheld, outputs


def _check_group(
    model: Model, group: WorkerSpec, cells: Cells, checked: list[Checked], memory: Memory, seen: Snapshot
) -> Iterator[Output]:
    """Adds to `checked` the engines that are being asked for a token."""
    ready = [cell for cell in cells.get(group.name, {}).values() if cell.ready and not cell.draining_since]
    if not ready or not (api := group.program.engine_api):
        return
    yield (watch := WatchProgress(group.name, api, model.hang_seconds, tuple(cell.first for cell in ready)))
    stalled, under_job = seen.report(watch) or {}, bool(memory.job and memory.job.state == "Running")
    for cell in (cell for cell in ready if cell.withheld == HUNG or cell.first.incarnation in stalled):
        if paused := stalled.get(cell.first.incarnation, False):
            continue
        stall = f"pod {cell.first.name} has had work and made no progress for {model.hang_seconds} s"
        if paused is None and under_job:
            doubt = "cannot say whether the job has paused it; if it has not, delete the pod"
            yield Problem("EngineStalled", f"{stall}, and {doubt}")
            continue
        yield (probe := ProbeEngine(cell.first.incarnation, api, model.hang_seconds, under_job, cell.first))
        if (unknown := seen.unknown(probe)) and unknown.refused:
            yield Problem("EngineStalled", f"{stall}, and {unknown.cause}; if it hangs, delete the pod")
        else:
            checked.append((group, cell, seen.report(probe)))


def _restart(
    model: Model, checked: Sequence[Checked], desired: Desired, memory: Memory, seen: Snapshot
) -> Iterator[Output]:
    # A decode engine that hangs stalls the prefill engines that wait for it, so those wait for its verdict.
    decode_in_doubt = any(group.role == "decode" and (not result or result.hung) for group, _, result in checked)
    hung = [(g, c, r) for g, c, r in checked if r and r.hung and not (decode_in_doubt and g.role == "prefill")]
    if not hung:
        return
    failures = filter(None, (memory.failures.get(group.name) for group in desired.engines(model.name)))
    last = max((seconds(failure.time) for failure in failures if failure.reason == HUNG), default=0)
    yield Deadline(due := last + min(RESTART_SECONDS, model.hang_seconds))
    for group, cell, result in hung[: max(1, hung[0][0].max_unavailable)] if seen.now >= due else ():
        cause = f"had work and made no progress for {model.hang_seconds} s, and then gave no token when asked for one"
        log = f"; its log ends:\n{result.log_end[-LOG_CHARACTERS:]}" if result.log_end else ""
        yield RecordEvent("EngineHung", f"pod {cell.first.name} {cause}{log}", group.name)
        yield from recovery.fail(group, cell, cell.first.name, Problem(HUNG, cause), memory, seen.now)
