"""`status.job.engines`: the engine processes that an attempt relies on."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from workerpool.api import names
from workerpool.api.status import JobEngines
from workerpool.plan.core.observed.cells import Cell, CellKey


class EngineProcess(NamedTuple):
    incarnation: str  # its hash, and empty once the weights are lost
    updated: bool = False  # whether the job has given it a weight version
    behind: bool = False  # whether it may have missed an update


LOST_PROCESS = EngineProcess("")


def process_of(cell: Cell, *, updated: bool = False) -> EngineProcess:
    return EngineProcess(names.digest(cell.leader.incarnation, 8), updated)


def from_status(groups: Iterable[JobEngines]) -> dict[CellKey, EngineProcess]:
    processes = {}
    for group in groups:
        updated = {str(index) for index in group.updated}
        behind = {str(index) for index in group.behind}
        for index, incarnation in group.incarnations.items():
            if index.isdecimal():  # Someone may have edited the status.
                processes[group.group, int(index)] = EngineProcess(incarnation, index in updated, index in behind)
    return processes


def to_status(processes: Mapping[CellKey, EngineProcess]) -> list[JobEngines] | None:
    groups: dict[str, JobEngines] = {}
    for (name, index), process in processes.items():
        if name not in groups:
            groups[name] = JobEngines(group=name, incarnations={}, updated=[], behind=[])
        group = groups[name]
        group.incarnations[str(index)] = process.incarnation
        if process.updated:
            group.updated.append(index)
        if process.behind:
            group.behind.append(index)
    return list(groups.values()) or None
