"""`workerpool status`: one pool's status, together with what its pods show."""

import asyncio

from rich.console import Console

from workerpool.api.schema import Json
from workerpool.cli.cluster import POLL_SECONDS, LivePool, persistently, read_pool
from workerpool.cli.output import print_json
from workerpool.cli.status_tree import tree
from workerpool.kube.client import Api
from workerpool.plan.core.observed.cells import Cell
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.routing.routers import can_serve
from workerpool.ports import ranges


async def show(api: Api, namespace: str, name: str, as_json: bool, watch: bool) -> None:
    console, shown, live = Console(soft_wrap=True), None, await read_pool(api, namespace, name)
    while True:
        if (found := report(live)) != shown:
            if as_json:
                print_json(found, one_line=watch)
            else:
                if watch:
                    console.clear()
                console.print(tree(found), soft_wrap=False)
        if not watch:
            return
        await asyncio.sleep(POLL_SECONDS)
        shown, live = found, await persistently(lambda: read_pool(api, namespace, name))


def report(live: LivePool) -> Json:
    found = live.status.model_dump(mode="json", exclude_none=True, exclude={"allocations", "previous_spec"})
    for group in found["groups"]:
        cells = [_cell(live, cell) for cell in live.cells.get(group["name"], {}).values()]
        group |= {"model": live.model_of.get(group["name"], ""), "cells": cells}
    return {"name": live.pool.name, "namespace": live.pool.namespace, "generation": live.generation, **found}


def _cell(live: LivePool, cell: Cell) -> Json:
    workers = [
        {"name": w.name, "node": w.node, "hostPorts": ranges.show(w.host_ports), "problem": _problem(w)}
        for w in cell.workers
    ]
    state = "idle" if cell.state == "starting" and _is_idle_router(live, cell) else cell.state
    marks = {"outOfRouting": cell.withheld, "toRestart": cell.leader.restart_asked}
    return {"index": cell.leader.cell, "state": state, "revision": cell.leader.revision, **marks, "workers": workers}


def _is_idle_router(live: LivePool, cell: Cell) -> bool:
    """A router is ready only once it has engines, so without them it is not on its way to anything."""
    if not (live.blueprint and cell.leader.policy.is_router and cell.leader.ip):
        return False
    wanted = {group.name for group in live.status.groups if group.desired_replicas}
    engines = live.blueprint.engines(cell.leader.model)
    return bool(engines) and not can_serve(group.role for group in engines if group.name in wanted)


def _problem(worker: Worker) -> str | None:
    if problem := worker.ended or (None if worker.ready_since else worker.problem):
        return problem.message
    return worker.unplaced.message if worker.unplaced else "waits for admission" if worker.gated else None
