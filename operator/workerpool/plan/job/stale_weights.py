"""An engine that restarts under a running job has the weights of `path` again, and the trainer is not told.

`status.job.engines` lists the processes that the attempt relies on. Once it has changed a model's weights, any other
process of that model is kept out of routing until its weights change too, which adds it to the list.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.status import JobEngines
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, find, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Output, Pending, Waiting
from workerpool.plan.core.routing.routers import Routing
from workerpool.plan.job.requests import ReadWeightVersions
from workerpool.specs.group import GroupSpec

STALE_WEIGHTS = "StaleWeights"
UNDER_WAY = ("Submitting", "Running")

Versions = Mapping[str, str | None]  # by incarnation, for those that answered; None for the initial weights


class Entry(NamedTuple):
    """One process in `status.job.engines`."""

    incarnation: str  # its hash, and empty once the weights are lost
    updated: bool = False


@dataclass
class StaleWeights:
    trained: list[str] = field(default_factory=list)  # the models whose weights the attempt has changed
    entries: dict[CellKey, Entry] = field(default_factory=dict)
    withheld: dict[CellKey, str] = field(default_factory=dict)
    fails_attempt: str = ""  # why the attempt must be stopped, if it must
    lost: dict[CellKey, bool] = field(default_factory=dict)  # the cells that lost weights, and whether that stops it
    outputs: list[Output] = field(default_factory=list)

    @property
    def engines(self) -> list[JobEngines] | None:
        groups: dict[str, JobEngines] = {}
        for (name, index), entry in self.entries.items():
            group = groups.get(name) or groups.setdefault(name, JobEngines(group=name, incarnations={}, updated=[]))
            group.incarnations[str(index)] = entry.incarnation
            group.updated.extend([index] if entry.updated else [])
        return list(groups.values()) or None


def find_stale_weights(desired: Desired, cells: Cells, snapshot: Snapshot) -> StaleWeights:
    job, status = desired.blueprint.job, snapshot.status.job
    if not job:
        return StaleWeights()
    if not status or status.state not in UNDER_WAY:  # The next attempt begins with these.
        groups = (group for model in desired.models for group in _updatable(model, desired))
        return StaleWeights(entries={c.key: _entry(c, {}) for group in groups for c in staying(cells, group.name)})

    found = StaleWeights(trained=list(status.trained or ()))
    entries = dict(_stored(status.engines or ()))
    for track in desired.blueprint.tracks:
        model = track.model
        requests = [_request(group, cells) for group in _updatable(model.name, desired)]
        reports = [snapshot.report(request) for request in requests]
        versions = {incarnation: version for report in reports for incarnation, version in (report or {}).items()}
        found.outputs += requests
        if model.name not in found.trained and any(versions.values()):
            found.trained.append(model.name)
        stops = (job.on_stale_weights or _default(model, desired)) == "FailAttempt"
        for group in _updatable(model.name, desired):
            for index in sorted({*group.indexes, *cells.get(group.name, ())}):
                cell, entry = find(cells, group.name, index), entries.get((group.name, index))
                if model.name in found.trained or None in reports:
                    _review(found, group, index, cell, entry, versions, stops)
                elif cell and cell.leader.incarnation in versions:  # It began before any training, and so lost nothing.
                    found.entries[cell.key] = _entry(cell, versions)
                elif entry:
                    found.entries[group.name, index] = entry
    return found


def hold_successors(
    stale: StaleWeights, missing: Iterable[MissingCell], routing: Routing
) -> tuple[list[MissingCell], list[Waiting]]:
    """Returns the cells that may be created. A successor can get the same address, where requests may still be sent."""
    allowed, held = [], []
    for cell in missing:
        stops = stale.lost.get((cell.group.name, cell.index))
        if stops or (stops is not None and _may_hold_a_lost_engine(cell.group.model, routing)):
            until = "the job has stopped" if stops else "no router holds its address"
            held.append(Waiting(f"cell {cell.index} of {cell.group.name} is not replaced until {until}"))
        else:
            allowed.append(cell)
    return allowed, held


def _review(
    found: StaleWeights,
    group: GroupSpec,
    index: int,
    cell: Cell | None,
    entry: Entry | None,
    versions: Versions,
    stops: bool,
) -> None:
    """One position of a model that the attempt has trained, or may have while a restarted operator has yet to ask."""
    key, trained = (group.name, index), group.model in found.trained
    current = _entry(cell, versions) if cell and _runs(cell) else None
    initial = bool(cell and current and cell.leader.incarnation in versions and not current.updated)
    # A wrapper that restarts the engine inside its container shows only in the version.
    if entry and current and entry.incarnation == current.incarnation and not (entry.updated and initial):
        found.entries[key] = current if current.updated else entry
        return

    lost = entry if index in group.indexes else None  # A cell that is no longer wanted has no successor.
    if lost and trained:
        cause = f"cell {index} of {group.name} has lost the weights that the job gave it"
        found.outputs += [RecordEvent(STALE_WEIGHTS, cause, group.name)] if lost.incarnation else []
        found.fails_attempt = found.fails_attempt or (cause if stops else "")
        lost = Entry("")
    if current and current.updated and not (lost and stops):
        found.entries[key] = current
        return
    if lost:
        found.entries[key], found.lost[key] = lost, stops
    if cell and (lost or initial or not cell.serving):  # Any other engine that serves stays until it has answered.
        found.withheld[key] = STALE_WEIGHTS
        if trained and cell.ready:
            lacks = f"pod {cell.leader.name} lacks the weights that the job gave {group.model}"
            found.outputs.append(Pending(STALE_WEIGHTS, f"{lacks}, and gets no requests until the job sends them"))


def _updatable(model: str, desired: Desired) -> list[GroupSpec]:
    return [group for group in desired.engines(model) if (api := group.program.engine_api) and api.weight_version]


def _runs(cell: Cell) -> bool:
    """An engine that is only not ready, as on a node that is cut off, may still have its weights."""
    return not cell.leaving and not any(worker.down or worker.ended for worker in cell.workers)


def _entry(cell: Cell, versions: Versions) -> Entry:
    return Entry(names.digest(cell.leader.incarnation, 8), bool(versions.get(cell.leader.incarnation)))


def _stored(groups: Iterable[JobEngines]) -> Iterator[tuple[CellKey, Entry]]:
    for each in groups:
        updated = set(map(str, each.updated))
        for index in filter(str.isdecimal, each.incarnations):
            yield (each.group, int(index)), Entry(each.incarnations[index], index in updated)


def _request(group: GroupSpec, cells: Cells) -> ReadWeightVersions:
    assert group.program.engine_api
    leaders = tuple(cell.leader for cell in staying(cells, group.name) if cell.ready)
    return ReadWeightVersions(group.name, group.program.engine_api, leaders)


def _default(model: Model, desired: Desired) -> str:
    """Neither a trainer that routes its own requests, nor a router with a fixed list, can be kept from an engine."""
    routers = desired.routers(model.name)
    ours = routers and not routers.static and model.router.registration == "Operator"
    return "KeepOutOfRouting" if ours else "FailAttempt"


def _may_hold_a_lost_engine(model: str, routing: Routing) -> bool:
    routers = (router for (name, _), its in routing.routers.items() if name == model for router in its)
    return any(
        router.state is None or router.state.urls - {engine.url for engine in router.request.engines}
        for router in routers
        if router.request
    )
