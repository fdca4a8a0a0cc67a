"""Turns the policy's recommendations into the cells that each autoscaled group should have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api.model import Model
from workerpool.api.status import AutoscalingStatus, timestamp
from workerpool.plan.autoscaling.cold_start import ASSUMED_COLD_START_SECONDS, measure_cold_start
from workerpool.plan.autoscaling.indexes import grown, shrunk
from workerpool.plan.autoscaling.load import PolicySettings
from workerpool.plan.autoscaling.requests import GroupToSize, MeasureDemand, Recommendation
from workerpool.plan.autoscaling.state import recall
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

UNPLACED_SECONDS = 5  # A cell may wait this long for one that is on its way out, or for another block of ports.


@dataclass(frozen=True)
class Sized:
    status: AutoscalingStatus
    wanted: int  # more than it gets if there is no room
    demand_known: bool
    no_room: str = ""  # why a cell cannot be placed
    overloaded: bool = False  # as in its Recommendation


@dataclass(frozen=True)
class SizedModel:
    groups: Mapping[str, Sized]
    result: Result


@dataclass
class Starts:
    """What failed_starts.py has found."""

    failing: set[str] = field(default_factory=set)  # groups whose missing cells cannot start
    retrying: set[str] = field(default_factory=set)  # models that wake only to try a failed edit again


@dataclass
class _WantedSize:
    """What a group would get if there were room."""

    group: GroupSpec
    last: AutoscalingStatus | None
    advice: Recommendation | None
    present: Sequence[int]  # the indexes that it has now
    cells: int
    reason: str


def size_model(
    model: Model, blueprint: Blueprint, starts: Starts, cells: Cells, memory: Memory, snapshot: Snapshot
) -> SizedModel:
    engines = blueprint.engines(model.name)
    groups = [group for group in engines if group.autoscale]
    advice = snapshot.report(MeasureDemand(model.name)) or {}
    last_sizes = recall(snapshot.status).sizes
    wanted_sizes = [_wanted(group, last_sizes.get(group.name), advice.get(group.name), cells) for group in groups]
    kept_awake = _why_kept_awake(model, wanted_sizes, blueprint, starts, memory)

    sized = {}
    result = Result()
    for wanted in wanted_sizes:
        if kept_awake and not wanted.cells:
            wanted.cells = 1
            wanted.reason = kept_awake
        sized[wanted.group.name] = _size(wanted, cells, memory, snapshot)
        result.deadlines += _room_deadlines(wanted.group, cells)

    result.requests.append(_request(model, engines, sized, starts, cells))
    return SizedModel(sized, result)


def _wanted(
    group: GroupSpec, last: AutoscalingStatus | None, advice: Recommendation | None, cells: Cells
) -> _WantedSize:
    assert group.autoscale
    present = _present(group, last, advice, cells)
    count = len(present)
    if advice:
        count = advice.cells
    count = min(max(count, group.autoscale.min), group.autoscale.max)

    reason = "its bounds ask for that"
    if advice and advice.cells == count:
        reason = advice.reason
    return _WantedSize(group, last, advice, present, count, reason)


def _present(
    group: GroupSpec, last: AutoscalingStatus | None, advice: Recommendation | None, cells: Cells
) -> list[int]:
    running = [cell.leader.cell for cell in staying(cells, group.name) if not cell.draining_since]
    if not last:
        return running or list(group.indexes)

    present = set(last.cells)
    # Until demand is known, a running cell is kept even if the operator was stopped before it stored that cell.
    if not advice:
        present.update(index for index in running if index < group.most_cells)
    return sorted(present)


def _why_kept_awake(
    model: Model, wanted_sizes: Sequence[_WantedSize], blueprint: Blueprint, starts: Starts, memory: Memory
) -> str:
    # Neither role can answer alone, so prefill and decode wake together and sleep together.
    if model.disaggregated and any(wanted.cells for wanted in wanted_sizes):
        return "prefill and decode run together"
    if blueprint.track(model.name, "canary"):
        return "its canary is compared with it"
    if model.name in starts.retrying:
        return "the edit that did not start is tried again"
    # A model that cannot start would otherwise fall asleep, and pass for ready.
    if not memory.has_served(model.name) and all(wanted.group.cells for wanted in wanted_sizes):
        return "it has yet to serve"
    return ""


def _size(wanted: _WantedSize, cells: Cells, memory: Memory, snapshot: Snapshot) -> Sized:
    group = wanted.group
    assert group.autoscale
    own = {cell.leader.cell: cell for cell in staying(cells, group.name)}
    existing = [own[index] for index in wanted.present if index in own]

    # Without room, one cell waits for it, so that a cluster autoscaler adds a node.
    size = wanted.cells
    reason = wanted.reason
    no_room = _why_no_room(group, existing, snapshot)
    if no_room:
        placed = sum(not cell.unplaced for cell in existing)
        size = min(size, max(placed + 1, group.autoscale.min))
        if size < wanted.cells:
            reason = f"{wanted.cells} are wanted, but only {placed} can be placed"

    indexes = _indexes(wanted, size, own, cells)
    last = wanted.last or AutoscalingStatus(group=group.name, cells=indexes, reason="it starts with that many")
    is_changing = group.name in memory.changes
    cold_start = measure_cold_start(own.values(), last.cold_start_seconds, is_changing, snapshot.now)

    update: dict[str, object] = {"cells": indexes, "cold_start_seconds": cold_start}
    update |= _learned(last, wanted.advice, own.values())
    if size != len(last.cells):
        update["reason"] = reason or last.reason
        update["last_scale_time"] = timestamp(snapshot.now)

    demand_known = bool(wanted.advice and wanted.advice.known)
    overloaded = bool(wanted.advice and wanted.advice.overloaded)
    return Sized(last.model_copy(update=update), wanted.cells, demand_known, no_room, overloaded)


def _indexes(wanted: _WantedSize, size: int, own: Mapping[int, Cell], cells: Cells) -> list[int]:
    group = wanted.group
    if size > len(wanted.present):
        return grown(group, wanted.present, size, cells.get(group.name, {}))

    least_busy: Sequence[int] = ()
    if wanted.advice:
        least_busy = wanted.advice.least_busy
    return shrunk(group, wanted.present, size, own, least_busy)


def _learned(last: AutoscalingStatus, advice: Recommendation | None, cells: Iterable[Cell]) -> dict[str, object]:
    """What one revision's cells achieved says nothing of another's, so it ends when only another's serve."""
    serving = {cell.leader.revision for cell in cells if cell.serving}
    if serving and not last.revision:
        return {"revision": min(serving)}
    if serving and last.revision not in serving:
        return {"revision": min(serving), "capacity": None}
    if advice and advice.revision == last.revision:
        return {"capacity": advice.capacity and round(advice.capacity, 1)}
    return {}


def _why_no_room(group: GroupSpec, cells: Sequence[Cell], snapshot: Snapshot) -> str:
    for cell in cells:
        for worker in cell.workers:
            if worker.unplaced and snapshot.now >= worker.unplaced.since + UNPLACED_SECONDS:
                said = worker.unplaced.message.partition(" preemption:")[0]
                return f"pod {worker.name} fits no node: {said}"

    quota = snapshot.quota_problem(group.name)
    if quota:
        return quota.message
    return ""


def _room_deadlines(group: GroupSpec, cells: Cells) -> list[float]:
    deadlines = []
    for cell in staying(cells, group.name):
        for worker in cell.workers:
            if worker.unplaced:
                deadlines.append(worker.unplaced.since + UNPLACED_SECONDS)
    return deadlines


def _request(
    model: Model, engines: Sequence[GroupSpec], sized: Mapping[str, Sized], starts: Starts, cells: Cells
) -> MeasureDemand:
    groups = {group.name: group for group in engines}
    to_size = [_to_size(groups[name], each.status, starts, cells) for name, each in sized.items()]

    readable = []
    for cell in every(cells):
        group = groups.get(cell.leader.group)
        if not group or not cell.ready or cell.withheld:
            continue
        api = group.program.engine_api
        if api:
            readable.append((cell.leader, api))
    return MeasureDemand(model.name, tuple(to_size), tuple(readable))


def _to_size(group: GroupSpec, status: AutoscalingStatus, starts: Starts, cells: Cells) -> GroupToSize:
    serving = []
    broken = 0
    for cell in staying(cells, group.name):
        if cell.serving:
            serving.append(cell.leader)
        if any(worker.problem or worker.unplaced for worker in cell.workers):
            broken += 1

    # A cell that cannot start must not keep an idle model awake for ever.
    size = len(status.cells)
    starting = 0
    if group.name not in starts.failing:
        starting = max(0, size - len(serving) - broken)

    settings = _policy_settings(group, status)
    return GroupToSize(group.name, settings, size, status.capacity, tuple(serving), starting, status.revision)


def _policy_settings(group: GroupSpec, status: AutoscalingStatus) -> PolicySettings:
    bounds = group.autoscale
    api = group.program.engine_api
    assert bounds and api
    cold_start = bounds.cold_start_seconds
    if cold_start is None:
        cold_start = status.cold_start_seconds or ASSUMED_COLD_START_SECONDS

    return PolicySettings(
        min=bounds.min,
        max=bounds.max,
        role=group.role,
        max_running=api.max_running,
        cold_start=cold_start,
        target=bounds.target,
        idle_seconds=bounds.idle_seconds,
    )
