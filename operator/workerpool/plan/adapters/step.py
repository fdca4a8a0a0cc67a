"""Which adapters each engine should have, and which of them the endpoint may send requests to.

Each path of an adapter is loaded under a name of its own. The endpoint switches to a new one when every serving engine
has it, and the old one is unloaded when every replica of the endpoint has switched.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api import downloads, names
from workerpool.api.model import Model
from workerpool.api.status import AdapterStatus, WeightsStatus
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters, WantedAdapter
from workerpool.plan.adapters.state import recall
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Output, Pending
from workerpool.plan.weights.state import resolved
from workerpool.specs import weights

ADAPTERS_MISSING = "AdaptersMissing"


@dataclass(frozen=True)
class Version:
    name: str
    path: str
    refresh_id: str

    @property
    def loaded_as(self) -> str:
        """The ending marks it as the operator's, so that an adapter that someone else loaded is left alone."""
        return f"{re.sub(r'[^A-Za-z0-9]', '-', self.name)}-wp{names.digest([self.name, self.path, self.refresh_id], 8)}"


@dataclass
class AdapterPlan:
    statuses: list[AdapterStatus] = field(default_factory=list)
    withheld: dict[CellKey, str] = field(default_factory=dict)
    resolved: list[WeightsStatus] = field(default_factory=list)  # what the engines have looked their paths up as
    outputs: list[Output] = field(default_factory=list)


def review_adapters(desired: Desired, cells: Cells, snapshot: Snapshot) -> AdapterPlan:
    plan, edited = AdapterPlan(), snapshot.status.observed_generation != snapshot.pool_generation
    for model in _with_lora(desired):
        engines = _engines(model, cells)
        states = {cell: snapshot.report(_request(cell, snapshot)) for cell in engines if cell.leader.record.adapters}
        last = {status.name: status for status in recall(snapshot.status) if status.model == model.name}
        versions = _in_the_spec(model)
        published = {status.loaded_as for name, status in last.items() if status.loaded_as and name in versions}
        wanted = {version.loaded_as for version in versions.values()}
        withheld = [cell for cell in states if _must_wait(cell, published, wanted, states)]
        serving = {
            c: states.get(c, AdapterState(frozenset()))
            for c in engines
            if c.ready and not c.draining_since and c not in withheld
        }
        plan.withheld |= {cell.key: ADAPTERS_MISSING for cell in withheld}
        # What the autoscaler does shows only in the `Scaling` condition.
        if waiting := [
            cell.leader.name for cell in withheld if cell.ready and cell.leader.group not in desired.elastic
        ]:
            plan.outputs.append(Pending("LoadingAdapters", f"pod {waiting[0]} waits for its adapters"))
        for version in versions.values():
            before = last.get(version.name) or AdapterStatus(model=model.name, name=version.name)
            plan.statuses.append(status := _status(version, before, serving, states, edited))
            plan.resolved += _resolved(version, states)
            plan.outputs += _report(version, before, status, bool(engines), states)
    return plan


def sync_adapters(
    desired: Desired, cells: Cells, statuses: Sequence[AdapterStatus], table_is_served: bool, snapshot: Snapshot
) -> Iterator[Output]:
    """`table_is_served` means that no replica of the endpoint has a table from before these `statuses`."""
    stored = resolved(snapshot.stored)
    for model in _with_lora(desired):
        published = (Version(s.name, s.path, s.refresh_id) for s in statuses if s.model == model.name and s.path)
        wanted = tuple(
            WantedAdapter(v.loaded_as, v.path, weights.pinned_commit(v.path) or stored.get((v.path, v.refresh_id), ""))
            for v in dict.fromkeys([*published, *_in_the_spec(model).values()])
        )
        any_group = next(iter(desired.engines(model.name)), None)
        for cell in _engines(model, cells):
            group = desired.groups.get(cell.leader.group, any_group)
            if group and cell.leader.record.adapters and cell.whole and all(worker.ip for worker in cell.workers):
                api, token = group.program.engine_api, weights.token(snapshot.pool)
                yield SyncAdapters(
                    cell.leader.incarnation, token, api, tuple(cell.workers), cell.ready, wanted, table_is_served
                )


def _with_lora(desired: Desired) -> list[Model]:
    return [track.model for track in desired.blueprint.tracks if track.model.lora]


def _request(cell: Cell, snapshot: Snapshot) -> SyncAdapters:
    return SyncAdapters(cell.leader.incarnation, weights.token(snapshot.pool))


def _engines(model: Model, cells: Cells) -> list[Cell]:
    return [c for c in every(cells) if c.leader.model == model.name and c.leader.policy.is_engine and not c.leaving]


def _in_the_spec(model: Model) -> dict[str, Version]:
    return {each.name: Version(each.name, each.path, model.weights.refresh_id) for each in model.adapters or ()}


def _must_wait(cell: Cell, published: set[str], wanted: set[str], states: Mapping[Cell, AdapterState | None]) -> bool:
    """A new or restarted engine waits for every adapter. One that serves leaves only if it loses one that is in use."""
    state, waiting = states[cell], cell.withheld == ADAPTERS_MISSING
    if not (published or wanted):
        return False
    if not cell.ready or not state or state.loaded is None:
        return waiting or not cell.ready
    # An adapter that fails keeps an engine away only if it is in use and another engine can serve it.
    elsewhere = {
        name for other, its in states.items() if its and other.serving for name in its.loaded or ()
    } & published
    lacking = (published | wanted if waiting else published) - state.loaded
    return any(name not in state.errors or name in elsewhere for name in lacking)


def _status(
    version: Version,
    before: AdapterStatus,
    serving: Mapping[Cell, AdapterState | None],
    states: Mapping[Cell, AdapterState | None],
    edited: bool,
) -> AdapterStatus:
    name, known = version.loaded_as, [s.loaded for s in serving.values() if s and s.loaded is not None]
    update: dict[str, object] = {}
    if len(known) == len(serving) > 0 and all(name in loaded for loaded in known):
        update = {
            "loaded_as": name,
            "path": version.path,
            "refresh_id": version.refresh_id,
            "state": "Ready",
            "message": "",
        }
    elif before.path and known:  # The version that has served is used whenever every serving engine has it.
        last = Version(before.name, before.path, before.refresh_id).loaded_as
        if (lacking := any(last not in loaded for loaded in known)) or len(known) == len(serving):
            update = {"loaded_as": None if lacking else last}
    failed = ((cell, state.errors[name]) for cell, state in states.items() if state and name in state.errors)
    if failure := next(failed, None):
        update |= {"state": "Failed", "message": f"pod {failure[0].leader.name} {failure[1].message}"}
    elif not states and before.state == "Failed" and not before.path and not edited:
        pass  # A model that falls asleep has not mended an adapter that never loaded.
    elif not states and before.loaded_as == name:
        update |= {"state": "Ready", "message": ""}
    elif update.get("loaded_as", before.loaded_as) != name and len(known) == len(serving):
        having = f"{sum(name in loaded for loaded in known)} of {len(known)} serving engines have it"
        update |= {"state": "Loading", "message": having if known else "no engine serves yet"}
    return before.model_copy(update=update)


def _report(
    version: Version,
    before: AdapterStatus,
    status: AdapterStatus,
    awake: bool,
    states: Mapping[Cell, AdapterState | None],
) -> Iterator[Output]:
    subject, answers = f"the adapter {status.name} of {status.model}", [state for state in states.values() if state]
    if status.state == "Failed":
        reasons = (state.errors[version.loaded_as].reason for state in answers if version.loaded_as in state.errors)
        yield Problem(next(reasons, "AdapterFailed"), f"{subject} is not loaded: {status.message}")
    elif status.loaded_as != version.loaded_as:
        if awake:
            verb = "downloading and loading" if downloads.is_remote(version.path) else "loading"
            yield Pending("LoadingAdapters", f"{verb} {subject}")
    elif before.loaded_as != status.loaded_as:
        yield RecordEvent("AdapterLoaded", f"{subject} is served from {version.path}", warning=False)


def _resolved(version: Version, states: Mapping[Cell, AdapterState | None]) -> list[WeightsStatus]:
    """What the first engine that has looked the path up has found."""
    revisions = [state.resolved[version.path] for state in states.values() if state and version.path in state.resolved]
    if not revisions or not revisions[0]:
        return []
    return [WeightsStatus(path=version.path, refresh_id=version.refresh_id, revision=revisions[0])]
