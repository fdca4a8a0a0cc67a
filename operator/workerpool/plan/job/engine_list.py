"""The ConfigMap in which a trainer watches the engines. `workerpool.trainer` reads it, so fields are only added."""

import json

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.manifests.metadata import metadata
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.specs.blueprint import Blueprint


def engine_list(blueprint: Blueprint, cells: Cells) -> list[Json]:
    """Only a pool that runs something besides its models has one."""
    spec = blueprint.spec
    if not spec.models or not (spec.ray or spec.workers):
        return []

    engines = []
    for cell in every(cells):
        if not cell.leader.policy.is_engine or cell.leaving:
            continue
        url = cell.leader.url(by_name=True)
        if url:
            engines.append(_entry(cell, url, blueprint))

    data = {f"{names.ENGINE_LIST}.json": json.dumps({"engines": engines})}
    name = names.owned(blueprint.pool, names.ENGINE_LIST)
    meta = metadata(blueprint.pool, name) | {"annotations": {names.SPEC_HASH: names.digest(data)}}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}]


def _entry(cell: Cell, url: str, blueprint: Blueprint) -> Json:
    leader = cell.leader
    return {
        "model": leader.model,
        "group": leader.group,
        "cell": leader.cell,
        "address": url.removeprefix("http://"),
        "role": leader.record.role,
        "gpus": _gpus(cell, blueprint),
        "nodes": leader.record.cell_size,
        "incarnation": leader.incarnation,
        "ready": cell.ready,
        "outOfRouting": core_reasons.DRAINING if cell.draining_since else cell.withheld,
        "bootstrapPort": leader.record.ports.get("bootstrap"),
        "pod": leader.name,
        "podUid": leader.uid,
    }


def _gpus(cell: Cell, blueprint: Blueprint) -> int:
    group = blueprint.groups.get(cell.leader.group)
    if not group:
        return 0
    resource = group.settings.gpu_resource
    return int(sum(worker.requests.get(resource, 0) for worker in cell.workers))
