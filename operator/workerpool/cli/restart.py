"""`workerpool restart`: marks cells, which the operator then rolls as if they were outdated."""

import asyncio

from workerpool.api import names
from workerpool.api.status import timestamp
from workerpool.cli import diff, targets
from workerpool.cli.cluster import LivePool
from workerpool.cli.output import fail, print_json, say
from workerpool.kube.client import Api, ApiError
from workerpool.plan.core.change import Change
from workerpool.plan.core.observed.cells import Cell, every
from workerpool.plan.diff import interruptions

FIELD_MANAGER = "workerpool-restart"


async def restart(api: Api, live: LivePool, target: str | None, as_json: bool) -> None:
    cells = _chosen_cells(live, target)
    if not cells and target == names.ENDPOINT_NAME:
        deployment = f"deployment/{names.owned(live.pool, target)} -n {live.pool.namespace}"
        fail([f"the endpoint is a Deployment, and has no cells; use `kubectl rollout restart {deployment}`"])
    if not cells:
        fail([f"{target or live.title} has no cell that runs; `workerpool status {live.pool.name}` lists the cells"])
    await asyncio.gather(*(_mark(api, live, cell) for cell in cells))

    indexes: dict[str, list[int]] = {}
    for cell in cells:
        group, index = cell.key
        indexes.setdefault(group, []).append(index)
    changes = [Change(group, "restart", indexes[group]) for group in indexes]
    if blueprint := live.blueprint:
        changes += interruptions(blueprint, live.cells, changes, live.status)

    if as_json:
        listed = [change._asdict() for change in changes]
        print_json({"name": live.pool.name, "namespace": live.pool.namespace, "changes": listed})
    else:
        say("\n".join([live.title, *diff.lines(changes)]))


def _chosen_cells(live: LivePool, target: str | None) -> list[Cell]:
    """The cells with a pod that the target names, but for those that are leaving anyway."""
    selects = targets.selector(live, target)
    pods = {pod["metadata"]["name"] for pod in live.pods if selects(pod["metadata"])}

    cells = []
    for cell in every(live.cells):
        if not cell.leaving and any(worker.name in pods for worker in cell.workers):
            cells.append(cell)
    return cells


async def _mark(api: Api, live: LivePool, cell: Cell) -> None:
    """With the UID, a pod that has been replaced since it was listed is not restarted a second time."""
    patch = {"metadata": {"uid": cell.leader.uid, "annotations": {names.RESTART: timestamp(live.now)}}}
    try:
        await api.call("PATCH", "Pod", live.pool.namespace, cell.leader.name, patch, fieldManager=FIELD_MANAGER)
    except ApiError as error:
        if not (error.object_missing or "metadata.uid" in error.message):
            raise
