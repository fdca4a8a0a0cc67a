"""The ConfigMap in which a trainer watches the engines. `workerpool.trainer` reads it, so fields are only added."""

import json
from collections.abc import Iterator

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.manifests.metadata import metadata
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.specs.blueprint import Blueprint


def engine_list(blueprint: Blueprint, cells: Cells) -> Iterator[Json]:
    """Only a pool that runs something besides its models has one."""
    spec, pool = blueprint.spec, blueprint.pool
    if spec.models and (spec.ray or spec.workers):
        engines = [
            _entry(cell, blueprint) for cell in every(cells) if cell.leader.policy.is_engine and not cell.leaving
        ]
        data = {f"{names.ENGINE_LIST}.json": json.dumps({"engines": [each for each in engines if each["address"]]})}
        meta = metadata(pool, names.owned(pool, names.ENGINE_LIST)) | {
            "annotations": {names.SPEC_HASH: names.digest(data)}
        }
        yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}


def _entry(cell: Cell, blueprint: Blueprint) -> Json:
    first, group = cell.leader, blueprint.groups.get(cell.leader.group)
    return {
        "model": first.model,
        "group": first.group,
        "cell": first.cell,
        "address": (first.url(by_name=True) or "").removeprefix("http://"),
        "role": first.record.role,
        "gpus": int(sum(w.requests.get(group.settings.gpu_resource, 0) for w in cell.workers)) if group else 0,
        "nodes": first.record.cell_size,
        "incarnation": first.incarnation,
        "ready": cell.ready,
        "outOfRouting": "Draining" if cell.draining_since else cell.withheld,
        "bootstrapPort": first.record.ports.get("bootstrap"),
    }
