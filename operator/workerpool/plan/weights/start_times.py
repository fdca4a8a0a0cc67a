"""Splits the latest start of each group of engines into its phases, by the times that Kubernetes has noted."""

from workerpool.api import names
from workerpool.api.status import PoolStatus, Start, timestamp
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.specs.blueprint import Blueprint


def latest_starts(blueprint: Blueprint, cells: Cells, status: PoolStatus) -> list[Start]:
    """A start is noted once, since a pod's time of readiness changes whenever a probe has failed."""
    known = {start.group: start for start in status.starts or ()}
    starts = []
    for name, group in blueprint.groups.items():
        if not group.policy.is_engine:
            continue
        start = known.get(name)
        first_runs = [cell for cell in staying(cells, name) if _is_in_its_first_run(cell)]
        newest = max(first_runs, key=lambda cell: cell.leader.created, default=None)
        if newest and (not start or timestamp(newest.leader.created) > start.time):
            start = _split(newest)
        if start:
            starts.append(start)
    return starts


def _is_in_its_first_run(cell: Cell) -> bool:
    return cell.ready and all(worker.started and not worker.restarts for worker in cell.workers)


def _split(cell: Cell) -> Start:
    """It follows the worker that the others waited for. The times are from several clocks, so they are put in order."""
    worker = max(cell.workers, key=lambda worker: worker.started or 0)
    created = cell.leader.created
    placed = max(worker.placed or 0, created)
    started = max(worker.started or 0, placed)
    ready = max(cell.ready_since or 0, started)

    weights = 0.0
    began = dict(worker.sidecars_started).get(names.WEIGHTS)
    if began and worker.initialized:
        later = [time for _, time in worker.sidecars_started if time > began]  # Each starts after the one before.
        weights = max(min(worker.initialized, started, *later) - max(began, placed), 0)
    return Start(
        group=worker.group,
        worker=worker.name,
        time=timestamp(created),
        scheduling_seconds=round(placed - created),
        image_seconds=round(started - placed - weights),
        weights_seconds=round(weights),
        load_seconds=round(ready - started),
    )
