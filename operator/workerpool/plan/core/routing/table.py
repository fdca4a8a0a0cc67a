"""The endpoint's routing table, and its version."""

from collections.abc import Mapping
from contextlib import suppress

from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import FILE_NAME, Route, Table
from workerpool.manifests import endpoint as manifests
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.specs.blueprint import Blueprint

Routes = Mapping[str, Route]  # by the name that clients send as `model`


def model_routes(blueprint: Blueprint) -> Routes:
    """A route for each model, which features may add to. A pool without an endpoint has none."""
    if not blueprint.spec.endpoint:
        return {}
    return manifests.table(blueprint, blueprint.spec.endpoint, version=0).routes


def routing_table(blueprint: Blueprint, spec: EndpointSpec, routes: Routes, newest: int, snapshot: Snapshot) -> Table:
    """`newest` is the highest version that a replica is known to serve."""
    table = manifests.table(blueprint, spec, version=0).model_copy(update={"routes": dict(routes)})

    # The table changes without an edit, so its version counts on from that in the ConfigMap. A replica can be ahead of
    # that if the operator was stopped between a push and a write.
    version = 0
    stored = _stored(snapshot)
    if stored:
        version = stored.version
        if stored.model_copy(update={"version": 0}) != table:
            version += 1

    version = max(version, newest, snapshot.pool_generation)
    return table.model_copy(update={"version": version})


def _stored(snapshot: Snapshot) -> Table | None:
    for found in snapshot.objects:
        if found.kind == "ConfigMap" and found.name == manifests.name(snapshot.pool):
            with suppress(KeyError, ValueError):  # Someone may have edited it.
                return Table.model_validate_json(found.content["data"][FILE_NAME])
    return None
