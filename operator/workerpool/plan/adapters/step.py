"""Which adapters each engine should have, and which of them the endpoint may send requests to.

Each path of an adapter is loaded under a name of its own. The endpoint switches to a new one when every serving engine
has it, and the old one is unloaded when every replica of the endpoint has switched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workerpool.api.model import Model
from workerpool.api.status import AdapterStatus, PoolStatus, WeightsStatus
from workerpool.plan.adapters import reasons
from workerpool.plan.adapters.engines import engine_cells, observe_engines
from workerpool.plan.adapters.requests import SyncAdapters, WantedAdapter
from workerpool.plan.adapters.state import recall
from workerpool.plan.adapters.status import next_status, report
from workerpool.plan.adapters.versions import in_the_spec, last_served
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.weights.state import resolved
from workerpool.specs import weights


@dataclass
class AdapterPlan:
    statuses: list[AdapterStatus] = field(default_factory=list)
    withheld: dict[CellKey, str] = field(default_factory=dict)
    unchecked: list[CellKey] = field(default_factory=list)  # serving engines that have not said what they have
    resolved: list[WeightsStatus] = field(default_factory=list)  # what the engines have looked their paths up as
    result: Result = field(default_factory=Result)


def review_adapters(desired: Desired, cells: Cells, snapshot: Snapshot) -> AdapterPlan:
    plan = AdapterPlan()
    for model in _with_lora(desired):
        _review_model(plan, model, desired, cells, snapshot)
    return plan


def sync_adapters(
    desired: Desired, cells: Cells, statuses: Sequence[AdapterStatus], table_is_served: bool, snapshot: Snapshot
) -> Result:
    """`table_is_served` means that no replica of the endpoint has a table from before these `statuses`."""
    result = Result()
    for model in _with_lora(desired):
        groups = desired.engines(model.name)
        # A cell whose group has left the spec is called in the way of the model's other engines.
        any_group = groups[0] if groups else None
        wanted = _wanted(model, statuses, snapshot.stored)
        token = weights.token(snapshot.pool)

        for cell in engine_cells(model, cells):
            group = desired.groups.get(cell.leader.group, any_group)
            if not group or not _can_be_asked(cell):
                continue
            request = SyncAdapters(
                incarnation=cell.leader.incarnation,
                token=token,
                api=group.program.engine_api,
                workers=tuple(cell.workers),
                ready=cell.ready,
                wanted=wanted,
                unload_others=table_is_served,
            )
            result.requests.append(request)
    return result


def _with_lora(desired: Desired) -> list[Model]:
    return [track.model for track in desired.blueprint.tracks if track.model.lora]


def _review_model(plan: AdapterPlan, model: Model, desired: Desired, cells: Cells, snapshot: Snapshot) -> None:
    versions = in_the_spec(model)
    earlier = {}
    for status in recall(snapshot.status):
        if status.model == model.name and status.name in versions:
            earlier[status.name] = status

    in_use = {status.loaded_as for status in earlier.values() if status.loaded_as}
    wanted = {version.loaded_as for version in versions.values()}
    engines = observe_engines(model, cells, in_use, wanted, snapshot)
    _withhold(plan, engines.withheld, desired)
    for cell, said in engines.reports.items():
        if in_use and cell.serving and (not said or said.loaded is None):
            plan.unchecked.append(cell.key)

    edited = snapshot.status.observed_generation != snapshot.pool_generation
    for version in versions.values():
        before = earlier.get(version.name) or AdapterStatus(model=model.name, name=version.name)
        status = next_status(version, before, engines, edited)
        plan.statuses.append(status)
        plan.result.add(report(version, before, status, engines))

        revision = engines.revision_of(version.path)
        if revision:
            plan.resolved.append(WeightsStatus(path=version.path, refresh_id=version.refresh_id, revision=revision))


def _withhold(plan: AdapterPlan, waiting: Sequence[Cell], desired: Desired) -> None:
    for cell in waiting:
        plan.withheld[cell.key] = reasons.ADAPTERS_MISSING

    for cell in waiting:
        # What the autoscaler does shows only in the `Scaling` condition.
        if cell.ready and cell.leader.group not in desired.elastic:
            message = f"pod {cell.leader.name} waits for its adapters"
            plan.result.pending.append(Pending(reasons.LOADING_ADAPTERS, message))
            return


def _wanted(model: Model, statuses: Sequence[AdapterStatus], stored: PoolStatus) -> tuple[WantedAdapter, ...]:
    """The versions that have served, and then those in the spec."""
    versions = []
    for status in statuses:
        served = last_served(status)
        if served and status.model == model.name:
            versions.append(served)
    versions += in_the_spec(model).values()

    revisions = resolved(stored)
    wanted = []
    for version in dict.fromkeys(versions):
        revision = weights.pinned_commit(version.path) or revisions.get((version.path, version.refresh_id), "")
        wanted.append(WantedAdapter(version.loaded_as, version.path, revision))
    return tuple(wanted)


def _can_be_asked(cell: Cell) -> bool:
    if not cell.leader.record.adapters or not cell.whole:
        return False
    return all(worker.ip for worker in cell.workers)
