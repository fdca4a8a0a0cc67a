"""An engine that restarts under a running job has the weights of `path` again, and the trainer is not told.

`status.job.engines` lists the processes that the attempt relies on. Once it has changed a model's weights, any other
process of that model is kept out of routing until its weights change too, which adds it to the list.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from workerpool.api.model import Model
from workerpool.api.ray import Job
from workerpool.api.status import JobEngines
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.job import reasons
from workerpool.plan.job.processes import (
    LOST_PROCESS,
    EngineProcess,
    WeightVersions,
    from_status,
    process_of,
    to_status,
)
from workerpool.plan.job.requests import ReadWeightVersions
from workerpool.plan.job.state import is_under_way
from workerpool.specs.group import GroupSpec


@dataclass
class StaleWeights:
    trained: list[str] = field(default_factory=list)  # the models whose weights the attempt has changed
    processes: dict[CellKey, EngineProcess] = field(default_factory=dict)
    withheld: dict[CellKey, str] = field(default_factory=dict)
    fails_attempt: str = ""  # why the attempt must be stopped, if it must
    lost: dict[CellKey, bool] = field(default_factory=dict)  # the cells that lost weights, and whether that stops it
    result: Result = field(default_factory=Result)

    @property
    def engines(self) -> list[JobEngines] | None:
        return to_status(self.processes)


@dataclass(frozen=True)
class Training:
    """What the attempt is known to have done to one model."""

    model: str
    versions: WeightVersions
    trained: bool  # It has changed the model's weights.
    unanswered: bool  # It may have, while a restarted operator has yet to ask.
    loss_stops_attempt: bool


class ProcessState(Enum):
    """How what runs in a cell compares with what the status lists for it."""

    INTACT = auto()  # The listed process runs, with the weights that it had.
    LOST = auto()  # The listed process, or its weights, are gone.
    UNLISTED = auto()  # The attempt relies on no process here.


def find_stale_weights(desired: Desired, cells: Cells, snapshot: Snapshot) -> StaleWeights:
    job = desired.blueprint.job
    if not job:
        return StaleWeights()
    status = snapshot.status.job
    if not status or not is_under_way(status):
        return _before_an_attempt(desired, cells)

    found = StaleWeights(trained=list(status.trained or ()))
    listed = from_status(status.engines or ())
    for track in desired.blueprint.tracks:
        model = track.model
        groups = _updatable(model.name, desired)
        requests = [_request(group, cells) for group in groups]
        found.result.requests += requests

        versions, unanswered = _read_versions(requests, snapshot)
        if model.name not in found.trained and any(versions.values()):
            found.trained.append(model.name)
        training = Training(
            model=model.name,
            versions=versions,
            trained=model.name in found.trained,
            unanswered=unanswered,
            loss_stops_attempt=_loss_stops_attempt(job, model, desired),
        )
        for group in groups:
            _review_group(found, training, group, cells.get(group.name, {}), listed)
    return found


def _before_an_attempt(desired: Desired, cells: Cells) -> StaleWeights:
    """The next attempt begins with the processes that run now."""
    found = StaleWeights()
    no_versions: WeightVersions = {}
    for model in desired.models:
        for group in _updatable(model, desired):
            for cell in staying(cells, group.name):
                found.processes[cell.key] = process_of(cell, no_versions)
    return found


def _updatable(model: str, desired: Desired) -> list[GroupSpec]:
    groups = []
    for group in desired.engines(model):
        api = group.program.engine_api
        if api and api.weight_version:
            groups.append(group)
    return groups


def _request(group: GroupSpec, cells: Cells) -> ReadWeightVersions:
    assert group.program.engine_api
    leaders = tuple(cell.leader for cell in staying(cells, group.name) if cell.ready)
    return ReadWeightVersions(group.name, group.program.engine_api, leaders)


def _read_versions(requests: Sequence[ReadWeightVersions], snapshot: Snapshot) -> tuple[WeightVersions, bool]:
    """Returns the versions that are known, and whether some request has no report yet."""
    versions: dict[str, str | None] = {}
    unanswered = False
    for request in requests:
        report = snapshot.report(request)
        if report is None:
            unanswered = True
        else:
            versions.update(report)
    return versions, unanswered


def _loss_stops_attempt(job: Job, model: Model, desired: Desired) -> bool:
    if job.on_stale_weights:
        return job.on_stale_weights == "FailAttempt"
    # Neither a trainer that routes its own requests, nor a router with a fixed list, can be kept from an engine.
    routers = desired.routers(model.name)
    return not routers or routers.static or model.router.registration != "Operator"


def _review_group(
    found: StaleWeights,
    training: Training,
    group: GroupSpec,
    cells: Mapping[int, Cell],
    processes: Mapping[CellKey, EngineProcess],
) -> None:
    for index in sorted({*group.indexes, *cells}):
        key = group.name, index
        cell = cells.get(index)
        listed = processes.get(key)
        if training.trained or training.unanswered:
            _review_cell(found, training, key, cell, listed, wanted=index in group.indexes)
        elif cell and cell.leader.incarnation in training.versions:
            # It began before any training, and so lost nothing.
            found.processes[key] = process_of(cell, training.versions)
        elif listed:
            found.processes[key] = listed


def _review_cell(
    found: StaleWeights,
    training: Training,
    key: CellKey,
    cell: Cell | None,
    listed: EngineProcess | None,
    wanted: bool,
) -> None:
    """One cell, which may be missing, of a model that the attempt has trained or may have."""
    running = None
    updated = None  # the running process, if the job has given it weights
    has_initial_weights = False
    if cell and _runs(cell):
        running = process_of(cell, training.versions)
        if running.updated:
            updated = running
        else:
            has_initial_weights = cell.leader.incarnation in training.versions

    match _state(listed, running, has_initial_weights, wanted):
        case ProcessState.INTACT:
            assert listed
            found.processes[key] = updated or listed
        case ProcessState.UNLISTED:
            if updated:
                found.processes[key] = updated
            elif cell and (has_initial_weights or not cell.serving):  # Any other stays until it has answered.
                _withhold(found, training, cell)
        case ProcessState.LOST:
            assert listed
            _review_loss(found, training, key, cell, listed, updated)


def _runs(cell: Cell) -> bool:
    """An engine that is only not ready, as on a node that is cut off, may still have its weights."""
    return not cell.leaving and not any(worker.down or worker.ended for worker in cell.workers)


def _state(
    listed: EngineProcess | None, running: EngineProcess | None, has_initial_weights: bool, wanted: bool
) -> ProcessState:
    if not listed:
        return ProcessState.UNLISTED
    same_container = running is not None and running.incarnation == listed.incarnation
    # A wrapper that restarts the engine inside its container shows only in the version.
    restarted_inside = listed.updated and has_initial_weights
    if same_container and not restarted_inside:
        return ProcessState.INTACT
    if not wanted:  # A cell that is no longer wanted has no successor.
        return ProcessState.UNLISTED
    return ProcessState.LOST


def _review_loss(
    found: StaleWeights,
    training: Training,
    key: CellKey,
    cell: Cell | None,
    listed: EngineProcess,
    updated: EngineProcess | None,
) -> None:
    if training.trained:
        _report_loss(found, training, key, listed)

    if updated and not training.loss_stops_attempt:  # The trainer has found the successor, and has sent it the weights.
        found.processes[key] = updated
        return

    # The process stays listed until the model is known to have been trained.
    found.processes[key] = LOST_PROCESS if training.trained else listed
    found.lost[key] = training.loss_stops_attempt
    if cell:
        _withhold(found, training, cell)


def _report_loss(found: StaleWeights, training: Training, key: CellKey, listed: EngineProcess) -> None:
    group, index = key
    cause = f"cell {index} of {group} has lost the weights that the job gave it"
    if listed.incarnation:  # Otherwise an earlier pass has said so.
        found.result.actions.append(RecordEvent(reasons.STALE_WEIGHTS, cause, group))
    if training.loss_stops_attempt and not found.fails_attempt:
        found.fails_attempt = cause


def _withhold(found: StaleWeights, training: Training, cell: Cell) -> None:
    found.withheld[cell.key] = reasons.STALE_WEIGHTS
    if training.trained and cell.ready:
        lacks = f"pod {cell.leader.name} lacks the weights that the job gave {training.model}"
        message = f"{lacks}, and gets no requests until the job sends them"
        found.result.pending.append(Pending(reasons.STALE_WEIGHTS, message))
