"""Turns the policy's recommendations into the cells that each autoscaled group should have."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.status import AutoscalingStatus, timestamp
from workerpool.plan.autoscaling import policy
from workerpool.plan.memory import Memory
from workerpool.plan.observed.cells import Cell, Cells, every, staying
from workerpool.plan.observed.snapshot import Snapshot
from workerpool.plan.requests import GroupToSize, MeasureDemand, Recommendation
from workerpool.plan.result import Deadline, Output
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.worker import WorkerSpec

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


def size_model(
    model: Model, blueprint: Blueprint, cells: Cells, memory: Memory, seen: Snapshot
) -> tuple[list[Sized], list[Output]]:
    engines = blueprint.engines(model.name)
    groups = [group for group in engines if group.autoscale]
    advice = seen.report(MeasureDemand(model.name)) or {}
    present = {group.name: _present(group, cells, memory, group.name in advice) for group in groups}
    wanted = {g.name: _clamped(g, advice[g.name].cells if g.name in advice else len(present[g.name])) for g in groups}
    kept = _why_kept_awake(model, groups, blueprint, memory)
    # Neither role can answer alone, so prefill and decode wake together and sleep together.
    awake = model.disaggregated and any(wanted.get(group.name, 0) for group in engines)
    sized, outputs = [], list[Output]()
    for group in groups:
        its = advice.get(group.name)
        reason = its.reason if its and its.cells == wanted[group.name] else "its bounds ask for that"
        if awake and not wanted[group.name]:
            wanted[group.name], reason = 1, "prefill and decode run together"
        elif kept and not wanted[group.name]:
            wanted[group.name], reason = 1, kept
        sized.append(_size(group, present[group.name], wanted[group.name], reason, its, cells, memory, seen))
        outputs += (
            Deadline(w.unplaced.since + UNPLACED_SECONDS)
            for c in staying(cells, group.name)
            for w in c.workers
            if w.unplaced
        )
    return sized, [*outputs, _request(model, engines, sized, cells)]


def _why_kept_awake(model: Model, groups: Sequence[WorkerSpec], blueprint: Blueprint, memory: Memory) -> str:
    if names.canary(model.name) in blueprint.canaries:
        return "its canary is compared with it"
    # A model that cannot start would otherwise fall asleep, and pass for ready.
    return "it has yet to serve" if not memory.has_served(model.name) and all(group.cells for group in groups) else ""


def _clamped(group: WorkerSpec, cells: int) -> int:
    assert group.autoscale
    return min(max(cells, group.autoscale.min), group.autoscale.max)


def _present(group: WorkerSpec, cells: Cells, memory: Memory, advised: bool) -> list[int]:
    """Until demand is known, a running cell is kept even if the operator was stopped before it stored that cell."""
    last = memory.autoscaling.get(group.name)
    running = [cell.first.cell for cell in staying(cells, group.name) if not cell.draining_since]
    if not last:
        return running if group.name in memory.started and running else list(group.indexes)
    return sorted({*last.cells, *(() if advised else (index for index in running if index < group.most_cells))})


def _size(
    group: WorkerSpec,
    present: Sequence[int],
    wanted: int,
    reason: str,
    advice: Recommendation | None,
    cells: Cells,
    memory: Memory,
    seen: Snapshot,
) -> Sized:
    assert group.autoscale
    its = {cell.first.cell: cell for cell in staying(cells, group.name)}
    no_room = next(_lack_of_room(group, [its[index] for index in present if index in its], seen), "")
    placed = sum(index in its and not its[index].unplaced for index in present)
    size = min(wanted, max(placed + 1, group.autoscale.min)) if no_room else wanted

    last = memory.autoscaling.get(group.name)
    if size > len(present):
        indexes = _grown(group, present, size, cells.get(group.name, {}))
    else:
        indexes = _shrunk(group, present, size, its, advice.least_busy if advice else ())
    if not last:
        last = AutoscalingStatus(group=group.name, cells=indexes, reason="it starts with that many")
    started_since = seen.now - JUST_READY_SECONDS if group.name in memory.changes else math.inf
    cold_start = _cold_start(its.values(), last.cold_start_seconds, started_since)
    update: dict[str, object] = {"cells": indexes, "cold_start_seconds": cold_start}
    if advice:
        update["capacity"] = advice.capacity and round(advice.capacity, 1)
    if size != len(last.cells):
        reason = f"{wanted} are wanted, but only {placed} can be placed" if size < wanted else reason
        update |= {"reason": reason or last.reason, "last_scale_time": timestamp(seen.now)}
    return Sized(last.model_copy(update=update), wanted, bool(advice and advice.known), no_room)


def _lack_of_room(group: WorkerSpec, cells: Sequence[Cell], seen: Snapshot) -> Iterator[str]:
    for worker in (worker for cell in cells for worker in cell.workers):
        if worker.unplaced and seen.now >= worker.unplaced.since + UNPLACED_SECONDS:
            yield f"pod {worker.name} fits no node: {worker.unplaced.message.partition(' preemption:')[0]}"
    if quota := seen.quota_problem(group.name):
        yield quota.message


def _grown(group: WorkerSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell]) -> list[int]:
    """A cell that drains is taken back first. An index whose pods are being deleted comes last, as it has to wait."""

    def wait(index: int) -> int:
        return 1 if index not in cells else 2 if cells[index].leaving else 0

    free = sorted(set(range(group.most_cells)).difference(present), key=lambda index: (wait(index), index))
    return sorted([*present, *free[: size - len(present)]])


def _shrunk(
    group: WorkerSpec, present: Sequence[int], size: int, cells: Mapping[int, Cell], least_busy: Sequence[int]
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
        if cell.ready and cell.ready_since and cell.first.placed and not cell.first.restarts:
            seconds = max(1, round(cell.ready_since - cell.first.placed))
            if seconds <= (last if last and cell.ready_since < started_since else LONGEST_COLD_START_SECONDS):
                times.append(seconds)
    return min(times, default=last)


def _request(model: Model, engines: Sequence[WorkerSpec], sized: Sequence[Sized], cells: Cells) -> MeasureDemand:
    by_name, to_size = {group.name: group for group in engines}, []
    for status in (each.status for each in sized):
        group = by_name[status.group]
        bounds, api = group.autoscale, group.program.engine_api
        assert bounds and api
        given = bounds.cold_start_seconds
        cold_start = (status.cold_start_seconds or ASSUMED_COLD_START_SECONDS) if given is None else given
        settings = policy.Settings(
            bounds.min, bounds.max, group.role, api.max_running, cold_start, bounds.target, bounds.idle_seconds
        )
        its = staying(cells, group.name)
        serving = tuple(cell.first for cell in its if cell.serving)
        # A cell that cannot start must not keep an idle model awake for ever.
        broken = sum(any(worker.problem or worker.unplaced for worker in cell.workers) for cell in its)
        starting = max(0, len(status.cells) - len(serving) - broken)
        to_size.append(GroupToSize(group.name, settings, len(status.cells), status.capacity, serving, starting))
    ready = (c.first for c in every(cells) if c.ready and not c.withheld and c.first.group in by_name)
    readable = tuple((leader, api) for leader in ready if (api := by_name[leader.group].program.engine_api))
    return MeasureDemand(model.name, tuple(to_size), readable)
