"""During an attempt: which of a model's engines have the job's weights, and which are lost or may be behind.

`status.job.engines` lists the processes that the attempt relies on. Any other serves only once it reports the weight
version of those that serve, which adds it to the list. So with a trainer that sets no version, none is ever added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from workerpool.api.model import Model
from workerpool.api.status import JobModel, JobStatus
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.job import protection, reasons, versions
from workerpool.plan.job.processes import LOST_PROCESS, EngineProcess, from_status, process_of
from workerpool.plan.job.requests import ReadWeightVersions
from workerpool.plan.job.versions import INITIAL, Versions
from workerpool.specs.group import GroupSpec


@dataclass
class StaleWeights:
    trained: list[str] = field(default_factory=list)  # the models on which the attempt has set a weight version
    models: list[JobModel] = field(default_factory=list)
    processes: dict[CellKey, EngineProcess] = field(default_factory=dict)
    withheld: dict[CellKey, str] = field(default_factory=dict)
    fails_attempt: str = ""  # why the attempt must be stopped, if it must
    lost: dict[CellKey, bool] = field(default_factory=dict)  # the cells that lost weights, and whether that stops it
    silent: bool = False  # whether an engine that passes for ready does not answer
    result: Result = field(default_factory=Result)


class ProcessState(Enum):
    """How what runs in a cell compares with what the status lists for it."""

    INTACT = auto()  # The listed process runs, with the weights that it had.
    LOST = auto()  # The listed process, or its weights, are gone.
    REMOVED = auto()  # The listed process is gone as the spec asks, but the job may still call its address.
    UNLISTED = auto()  # The attempt relies on no process here.


@dataclass(frozen=True)
class Engine:
    """One place in a group, which may be empty."""

    key: CellKey
    cell: Cell | None
    listed: EngineProcess | None
    version: str | None  # what it has just answered
    state: ProcessState

    @property
    def in_step(self) -> bool:
        """Whether it has been there for every update so far."""
        if self.state != ProcessState.INTACT:
            return False
        assert self.cell and self.listed
        return self.cell.ready and not self.listed.behind


@dataclass(frozen=True)
class Training:
    """What the attempt is known to have done to one model."""

    model: JobModel
    versions: Versions
    shows_versions: bool
    undecided: bool  # It may have set a version, and a restarted operator has yet to ask.

    @property
    def loss_stops_attempt(self) -> bool:
        return self.model.protection == "FailAttempt"

    def is_latest(self, version: str | None) -> bool:
        return bool(version) and version == self.versions.latest


def find_stale_weights(desired: Desired, cells: Cells, status: JobStatus, snapshot: Snapshot) -> StaleWeights:
    found = StaleWeights(trained=list(status.trained or ()))
    for track in desired.blueprint.tracks:
        _review_model(found, track.model, desired, cells, status, snapshot)
    return found


def _review_model(
    found: StaleWeights, model: Model, desired: Desired, cells: Cells, status: JobStatus, snapshot: Snapshot
) -> None:
    groups = protection.trained_groups(desired.blueprint, model)
    requests = [_request(group, cells) for group in groups]
    found.result.requests += requests
    reported, unasked = _read_versions(requests, snapshot)
    if model.name not in found.trained and any(reported.values()):
        found.trained.append(model.name)

    listed = from_status(status.engines or ())
    engines = []
    for group in groups:
        engines += _engines(group, cells.get(group.name, {}), listed, reported)

    # Any number of updates may have been made while the operator was away.
    known = Versions() if unasked else _follow_versions(model, engines, status)
    shows_versions = model.name in found.trained
    described = protection.describe(model, shows_versions, desired, cells)
    found.models.append(described.model_copy(update={"version": known.latest, "previous_version": known.previous}))

    training = Training(described, known, shows_versions, undecided=unasked and not shows_versions)
    for engine in engines:
        _review_engine(found, training, engine)
    if not unasked and any(engine.in_step and engine.version is None for engine in engines):
        found.silent = True


def _request(group: GroupSpec, cells: Cells) -> ReadWeightVersions:
    assert group.program.engine_api
    leaders = tuple(cell.leader for cell in staying(cells, group.name) if cell.ready)
    return ReadWeightVersions(group.name, group.program.engine_api, leaders)


def _read_versions(requests: Sequence[ReadWeightVersions], snapshot: Snapshot) -> tuple[dict[str, str], bool]:
    """Returns the version of each incarnation that has answered, and whether some request has yet to be made."""
    reported = {}
    unasked = False
    for request in requests:
        report = snapshot.report(request)
        if report is not None:
            reported.update({incarnation: version or INITIAL for incarnation, version in report.items()})
        elif not snapshot.unknown(request):
            unasked = True
    return reported, unasked


def _engines(
    group: GroupSpec, cells: Mapping[int, Cell], listed: Mapping[CellKey, EngineProcess], reported: Mapping[str, str]
) -> list[Engine]:
    own = {index: process for (name, index), process in listed.items() if name == group.name}
    if not own:  # An earlier release began the attempt, or the model was frozen until now.
        own = {index: process_of(cell) for index, cell in cells.items() if cell.serving}

    engines = []
    for index in sorted({*group.indexes, *cells, *own}):
        cell = cells.get(index)
        version = reported.get(cell.leader.incarnation) if cell and cell.ready else None
        state = _state(group, index, cell, own.get(index), version)
        engines.append(Engine((group.name, index), cell, own.get(index), version, state))
    return engines


def _state(
    group: GroupSpec, index: int, cell: Cell | None, listed: EngineProcess | None, version: str | None
) -> ProcessState:
    if not listed:
        return ProcessState.UNLISTED
    same_container = cell is not None and _runs(cell) and process_of(cell).incarnation == listed.incarnation
    # A wrapper that restarts the engine inside its container shows only in the version.
    restarted_inside = listed.updated and version == INITIAL
    if same_container and not restarted_inside:
        return ProcessState.INTACT
    if index in group.indexes:
        return ProcessState.LOST
    return ProcessState.REMOVED if group.fixed_ports else ProcessState.UNLISTED


def _runs(cell: Cell) -> bool:
    """An engine that is only not ready, as on a node that is cut off, may still have its weights."""
    return not cell.leaving and not any(worker.down or worker.ended for worker in cell.workers)


def _follow_versions(model: Model, engines: Sequence[Engine], status: JobStatus) -> Versions:
    known = Versions()
    for entry in status.models or ():
        if entry.name == model.name:
            known = Versions(entry.version, entry.previous_version)

    peers = [engine for engine in engines if engine.in_step]
    if peers:
        return versions.follow(known, [engine.version for engine in peers if engine.version is not None])
    return versions.without_peers(known, [engine.version for engine in engines if engine.version is not None])


def _review_engine(found: StaleWeights, training: Training, engine: Engine) -> None:
    match engine.state:
        case ProcessState.INTACT:
            _review_intact(found, training, engine)
        case ProcessState.LOST:
            _review_loss(found, training, engine)
        case ProcessState.REMOVED:
            found.processes[engine.key] = LOST_PROCESS
            _withhold(found, training, engine)
        case ProcessState.UNLISTED if training.is_latest(engine.version):
            _admit(found, engine)
        case ProcessState.UNLISTED:
            _withhold(found, training, engine)


def _review_intact(found: StaleWeights, training: Training, engine: Engine) -> None:
    assert engine.listed
    behind = _may_be_behind(training, engine)
    updated = engine.listed.updated or bool(engine.version)
    found.processes[engine.key] = engine.listed._replace(updated=updated, behind=behind)
    if behind:
        _withhold(found, training, engine)


def _may_be_behind(training: Training, engine: Engine) -> bool:
    """A trainer may pass over an engine that is not ready, or go on after an update that failed."""
    if not training.shows_versions:
        return False
    if not engine.in_step:
        return not training.is_latest(engine.version)
    if engine.version is None or training.versions.latest is None:
        return False
    return engine.version not in training.versions


def _review_loss(found: StaleWeights, training: Training, engine: Engine) -> None:
    assert engine.listed
    if training.undecided:
        found.processes[engine.key] = engine.listed
        found.lost[engine.key] = True
        _withhold(found, training, engine)
        return

    group, index = engine.key
    cause = f"cell {index} of {group} has lost the weights that the job gave it"
    if engine.listed != LOST_PROCESS:  # Otherwise an earlier pass has said so.
        found.result.actions.append(RecordEvent(reasons.STALE_WEIGHTS, cause, group))

    if training.loss_stops_attempt:
        found.fails_attempt = found.fails_attempt or cause
    elif training.is_latest(engine.version):  # The trainer has found the successor, and has sent it the weights.
        _admit(found, engine)
        return
    found.processes[engine.key] = LOST_PROCESS
    found.lost[engine.key] = training.loss_stops_attempt
    _withhold(found, training, engine)


def _admit(found: StaleWeights, engine: Engine) -> None:
    assert engine.cell
    found.processes[engine.key] = process_of(engine.cell, updated=True)


def _withhold(found: StaleWeights, training: Training, engine: Engine) -> None:
    if not engine.cell:
        return
    found.withheld[engine.key] = reasons.STALE_WEIGHTS
    if not engine.cell.ready or training.undecided:
        return

    message = f"pod {engine.cell.leader.name} lacks the weights that the job gave {training.model.name}"
    if training.shows_versions:
        message += ", and gets no requests until the job sends them"
    else:
        message += ", if it gave any, and gets no requests in this attempt (set frozen: true if it gives none)"
    found.result.pending.append(Pending(reasons.STALE_WEIGHTS, message))
