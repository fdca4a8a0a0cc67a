"""Turns the policy's recommendations into the cells that each autoscaled group should have."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api.model import Model
from workerpool.api.status import AutoscalingStatus, timestamp
from workerpool.plan.autoscaling import policy
from workerpool.plan.autoscaling.requests import GroupToSize, MeasureDemand, Recommendation
from workerpool.plan.autoscaling.state import recall
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Deadline, Output
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

UNPLACED_SECONDS = 5  # A cell may wait this long for one that is on its way out, or for another block of ports.
ASSUMED_COLD_START_SECONDS = 60
JUST_READY_SECONDS = 60
LONGEST_COLD_START_SECONDS = 3600  # The startup probe allows no more, so a longer time is from a lapse in readiness.


@dataclass(frozen=True)
class Sized:
    status: AutoscalingStatus
    wanted: int  # more than it gets if there is no room
    demand_known: bool
    no_room: str = ""  # why a cell cannot be placed


@dataclass
class Starts:
    """What failed_starts.py has found."""

    failing: set[str] = field(default_factory=set)  # groups whose missing cells cannot start
    retrying: set[str] = field(default_factory=set)  # models that wake only to try a failed edit again


def size_model(
    model: Model, blueprint: Blueprint, starts: Starts, cells: Cells, memory: Memory, snapshot: Snapshot
) -> tuple[list[Sized], list[Output]]:
    engines = blueprint.engines(model.name)
    groups = [group for group in engines if group.autoscale]
    advice = snapshot.report(MeasureDemand(model.name)) or {}
    present = {group.name: _present(group, cells, snapshot, group.name in advice) for group in groups}
    wanted = {group.name: _wanted(group, present[group.name], advice.get(group.name)) for group in groups}

    kept_awake = _why_kept_awake(model, groups, blueprint, starts, memory)
    # Neither role can answer alone, so prefill and decode wake together and sleep together.
    if model.disaggregated and any(count for count, _ in wanted.values()):
        kept_awake = "prefill and decode run together"

    sized, outputs = [], list[Output]()
    for group in groups:
        count, reason = wanted[group.name]
        if kept_awake and not count:
            count, reason = 1, kept_awake
        sized.append(_size(group, present[group.name], count, reason, advice.get(group.name), cells, memory, snapshot))
        outputs += _room_deadlines(group, cells)
    return sized, [*outputs, _request(model, engines, sized, starts, cells)]


def _wanted(group: GroupSpec, present: Sequence[int], advice: Recommendation | None) -> tuple[int, str]:
    count = _clamped(group, advice.cells if advice else len(present))
    if advice and advice.cells == count:
        return count, advice.reason
    return count, "its bounds ask for that"


def _why_kept_awake(
    model: Model, groups: Sequence[GroupSpec], blueprint: Blueprint, starts: Starts, memory: Memory
) -> str:
    if blueprint.track(model.name, "canary"):
        return "its canary is compared with it"
    if model.name in starts.retrying:
        return "the edit that did not start is tried again"
    # A model that cannot start would otherwise fall asleep, and pass for ready.
    return "it has yet to serve" if not memory.has_served(model.name) and all(group.cells for group in groups) else ""


def _room_deadlines(group: GroupSpec, cells: Cells) -> Iterator[Deadline]:
    for cell in staying(cells, group.name):
        for worker in cell.workers:
            if worker.unplaced:
                yield Deadline(worker.unplaced.since + UNPLACED_SECONDS)


def _clamped(group: GroupSpec, cells: int) -> int:
    assert group.autoscale
    return min(max(cells, group.autoscale.min), group.autoscale.max)


def _present(group: GroupSpec, cells: Cells, snapshot: Snapshot, advised: bool) -> list[int]:
    """Until demand is known, a running cell is kept even if the operator was stopped before it stored that cell."""
    last = recall(snapshot.status).sizes.get(group.name)
    running = [cell.leader.cell for cell in staying(cells, group.name) if not cell.draining_since]
    if not last:
        return running or list(group.indexes)
    return sorted({*last.cells, *(() if advised else (index for index in running if index < group.most_cells))})


def _size(
    group: GroupSpec,
    present: Sequence[int],
    wanted: int,
    reason: str,
    advice: Recommendation | None,
    cells: Cells,
    memory: Memory,
    snapshot: Snapshot,
) -> Sized:
    assert group.autoscale
    its = {cell.leader.cell: cell for cell in staying(cells, group.name)}
    no_room = next(_lack_of_room(group, [its[index] for index in present if index in its], snapshot), "")
    placed = sum(index in its and not its[index].unplaced for index in present)
    size = min(wanted, max(placed + 1, group.autoscale.min)) if no_room else wanted

    last = recall(snapshot.status).sizes.get(group.name)
    if size > len(present):
        indexes = _grown(group, present, size, cells.get(group.name, {}))
    else:
        indexes = _shrunk(group, present, size, its, advice.least_busy if advice else ())
    if not last:
        last = AutoscalingStatus(group=group.name, cells=indexes, reason="it starts with that many")
    started_since = snapshot.now - JUST_READY_SECONDS if group.name in memory.changes else math.inf
    cold_start = _cold_start(its.values(), last.cold_start_seconds, started_since)
    update: dict[str, object] = {"cells": indexes, "cold_start_seconds": cold_start}
    update |= _learned(last, advice, its.values())
    if size != len(last.cells):
        reason = f"{wanted} are wanted, but only {placed} can be placed" if size < wanted else reason
        update |= {"reason": reason or last.reason, "last_scale_time": timestamp(snapshot.now)}
    return Sized(last.model_copy(update=update), wanted, bool(advice and advice.known), no_room)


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


def _lack_of_room(group: GroupSpec, cells: Sequence[Cell], snapshot: Snapshot) -> Iterator[str]:
    for worker in (worker for cell in cells for worker in cell.workers):
        if worker.unplaced and snapshot.now >= worker.unplaced.since + UNPLACED_SECONDS:
            yield f"pod {worker.name} fits no node: {worker.unplaced.message.partition(' preemption:')[0]}"
    if quota := snapshot.quota_problem(group.name):
        yield quota.message


def _grown(group: GroupSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell]) -> list[int]:
    """A cell that drains is taken back first. An index whose pods are being deleted comes last, as it has to wait."""

    def wait(index: int) -> int:
        return 1 if index not in cells else 2 if cells[index].leaving else 0

    free = sorted(set(range(group.most_cells)).difference(present), key=lambda index: (wait(index), index))
    return sorted([*present, *free[: size - len(present)]])


def _shrunk(
    group: GroupSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell], least_busy: Sequence[int]
) -> list[int]:
    """What serves least is given up."""

    def worth(index: int) -> tuple[object, ...]:
        if not (cell := cells.get(index)):
            return (False,)
        busy = least_busy.index(index) if index in least_busy else len(least_busy)
        return True, not cell.unplaced, cell.serving, cell.is_current(group), busy, -index

    return sorted(sorted(present, key=worth)[len(present) - size :])


def _cold_start(cells: Iterable[Cell], last: int | None, started_since: float) -> int | None:
    """The quickest counts, since a slower cell may have had to download.

    A lapse in readiness looks like a slow start, so only a cell that is known to have just started raises the figure.
    """
    times = []
    for cell in cells:
        if cell.ready and cell.ready_since and cell.leader.placed and not cell.leader.restarts:
            seconds = max(1, round(cell.ready_since - cell.leader.placed))
            if seconds <= (last if last and cell.ready_since < started_since else LONGEST_COLD_START_SECONDS):
                times.append(seconds)
    return min(times, default=last)


def _request(
    model: Model, engines: Sequence[GroupSpec], sized: Sequence[Sized], starts: Starts, cells: Cells
) -> MeasureDemand:
    by_name = {group.name: group for group in engines}
    to_size = tuple(_to_size(by_name[each.status.group], each.status, starts, cells) for each in sized)
    ready = (c.leader for c in every(cells) if c.ready and not c.withheld and c.leader.group in by_name)
    readable = tuple((leader, api) for leader in ready if (api := by_name[leader.group].program.engine_api))
    return MeasureDemand(model.name, to_size, readable)


def _to_size(group: GroupSpec, status: AutoscalingStatus, starts: Starts, cells: Cells) -> GroupToSize:
    bounds, api = group.autoscale, group.program.engine_api
    assert bounds and api
    cold_start = bounds.cold_start_seconds
    if cold_start is None:
        cold_start = status.cold_start_seconds or ASSUMED_COLD_START_SECONDS
    settings = policy.Settings(
        bounds.min, bounds.max, group.role, api.max_running, cold_start, bounds.target, bounds.idle_seconds
    )
    its = staying(cells, group.name)
    serving = tuple(cell.leader for cell in its if cell.serving)
    # A cell that cannot start must not keep an idle model awake for ever.
    broken = sum(any(worker.problem or worker.unplaced for worker in cell.workers) for cell in its)
    starting = 0 if group.name in starts.failing else max(0, len(status.cells) - len(serving) - broken)
    return GroupToSize(group.name, settings, len(status.cells), status.capacity, serving, starting, status.revision)
