"""The job's say in the engines that it may train: which get requests, which are replaced, and when one is created.

An engine that is created while no attempt can reach it has the annotation `unused`. An attempt begins only on such
engines, and takes the annotation off before it is submitted. So it never meets what an earlier one left behind.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from workerpool.api import names
from workerpool.api.status import JobStatus
from workerpool.plan.core.actions import RestoreMetadata
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.job import protection, reasons
from workerpool.plan.job.head import may_run_an_earlier_attempt
from workerpool.plan.job.processes import process_of
from workerpool.plan.job.stale_weights import StaleWeights, find_stale_weights
from workerpool.plan.job.state import is_under_way, status_of_run


class Reach(Enum):
    """What may be calling the engines."""

    NOTHING = auto()
    ATTEMPT = auto()  # The attempt that is under way.
    ENDING_ATTEMPT = auto()  # One that is being stopped, or whose head is going. No engine is created for it to find.


@dataclass
class TrainedEngines:
    groups: frozenset[str] = frozenset()
    reach: Reach = Reach.NOTHING
    stale: StaleWeights = field(default_factory=StaleWeights)
    used: frozenset[CellKey] = frozenset()  # the cells that are replaced before the next attempt
    has_unused: bool = False  # whether the attempt has yet to take the annotation off some engine
    result: Result = field(default_factory=Result)


def review_engines(desired: Desired, cells: Cells, snapshot: Snapshot) -> TrainedEngines:
    job = desired.blueprint.job
    if not job:
        return TrainedEngines()

    groups = [group.name for group in protection.all_trained_groups(desired.blueprint)]
    running = [cell for name in groups for cell in staying(cells, name)]
    engines = TrainedEngines(frozenset(groups))
    status = status_of_run(job, snapshot.status.job)
    if is_under_way(status):
        _during_an_attempt(engines, running, desired, cells, status, snapshot)
    else:
        _between_attempts(engines, running, desired, cells, status, snapshot)
    return engines


def _during_an_attempt(
    engines: TrainedEngines, running: list[Cell], desired: Desired, cells: Cells, status: JobStatus, snapshot: Snapshot
) -> None:
    engines.stale = find_stale_weights(desired, cells, status, snapshot)
    engines.result.add(engines.stale.result)
    ending = status.stopping or engines.stale.fails_attempt
    engines.reach = Reach.ENDING_ATTEMPT if ending else Reach.ATTEMPT

    unused = [cell for cell in running if cell.leader.unused]
    engines.has_unused = bool(unused)
    if is_under_way(snapshot.stored.job):  # Were the attempt forgotten, the engines would be replaced for nothing.
        for cell in unused:
            engines.result.actions.append(RestoreMetadata(cell.leader, {("annotations", names.UNUSED): None}))


def _between_attempts(
    engines: TrainedEngines, running: list[Cell], desired: Desired, cells: Cells, status: JobStatus, snapshot: Snapshot
) -> None:
    stale = engines.stale
    stale.models = [protection.describe(track.model, False, desired, cells) for track in desired.blueprint.tracks]
    if may_run_an_earlier_attempt(cells, status, snapshot):
        engines.reach = Reach.ENDING_ATTEMPT
        stale.withheld = {cell.key: cell.withheld for cell in running if cell.withheld == reasons.STALE_WEIGHTS}
    if status.finished:  # The engines go on serving what it has trained.
        return

    stale.processes = {cell.key: process_of(cell) for cell in running if cell.ready}
    if engines.reach == Reach.NOTHING:
        engines.used = frozenset(cell.key for cell in running if not cell.leader.unused)
    if engines.used:
        message = "the engines are replaced, so that the job's next attempt starts on fresh ones"
        engines.result.pending.append(Pending(reasons.REPLACING_ENGINES, message))
