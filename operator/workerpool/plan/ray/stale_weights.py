"""An engine that restarts under a running job has the weights of `path` again, and the trainer is not told."""

from dataclasses import dataclass, field

from workerpool.api.model import Model
from workerpool.api.status import seconds
from workerpool.plan.actions import RecordEvent
from workerpool.plan.memory import Memory
from workerpool.plan.observed.cells import CellKey, Cells, staying
from workerpool.plan.observed.snapshot import Snapshot
from workerpool.plan.requests import ReadWeightVersions
from workerpool.plan.result import Output, Pending
from workerpool.plan.serving.gate import STALE_WEIGHTS
from workerpool.plan.sizing import Desired


@dataclass
class StaleWeights:
    trained: list[str] = field(default_factory=list)  # the models whose weights the attempt has changed
    withheld: dict[CellKey, str] = field(default_factory=dict)
    fails_attempt: str = ""  # why the attempt must be stopped, if it must
    outputs: list[Output] = field(default_factory=list)


def find_stale_weights(desired: Desired, cells: Cells, memory: Memory, seen: Snapshot) -> StaleWeights:
    job, status = desired.blueprint.job, memory.job
    if not job or not status or status.state not in ("Submitting", "Running") or not status.start_time:
        return StaleWeights()
    found, began = StaleWeights(list(status.trained or ())), seconds(status.start_time)
    for model in desired.blueprint.spec.models:
        versions = _read_versions(model, desired, cells, found.outputs, seen)
        if model.name not in found.trained and any(versions.values()):
            found.trained.append(model.name)
        engines = (cell for group in desired.engines(model.name) for cell in staying(cells, group.name))
        for cell in engines if model.name in found.trained else ():
            first = cell.first
            if first.started and first.started <= began:
                continue
            known = first.incarnation in versions
            if not versions[first.incarnation] if known else (cell.withheld == STALE_WEIGHTS or not cell.ready):
                found.withheld[cell.key] = STALE_WEIGHTS
                cause = (
                    f"pod {first.name} started after the job had changed the weights of {model.name}, and lacks them"
                )
                found.outputs.append(Pending(STALE_WEIGHTS, f"{cause}; it gets no requests until the job sends them"))
                if cell.withheld != STALE_WEIGHTS:
                    found.outputs.append(RecordEvent(STALE_WEIGHTS, cause, first.group))
                if (job.on_stale_weights or _default(model)) == "FailAttempt":
                    found.fails_attempt = cause
    return found


def _default(model: Model) -> str:
    """A trainer that routes its own requests cannot be kept from an engine."""
    return "KeepOutOfRouting" if model.has_router and model.router.registration == "Operator" else "FailAttempt"


def _read_versions(
    model: Model, desired: Desired, cells: Cells, outputs: list[Output], seen: Snapshot
) -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for group in desired.engines(model.name):
        if (api := group.program.engine_api) and api.weight_version:
            ready = tuple(cell.first for cell in staying(cells, group.name) if cell.ready)
            outputs.append(request := ReadWeightVersions(group.name, api, ready))
            versions |= seen.report(request) or {}
    return versions
