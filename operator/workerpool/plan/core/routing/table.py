"""The endpoint's routing table, its version, and when it is stored."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from workerpool.api.endpoint_table import FILE_NAME, Route, Table
from workerpool.manifests import endpoint as manifests
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.specs.blueprint import Blueprint

# Pushes keep the replicas up to date, and the ConfigMap is for one that starts while the operator is down. So while
# engines come and go, it is written only this often.
STORE_SECONDS = 5

Routes = Mapping[str, Route]  # by the name that clients send as `model`


class StoredTable(NamedTuple):
    table: Table
    time: float


def model_routes(blueprint: Blueprint) -> Routes:
    """A route for each model, which features may add to. A pool without an endpoint has none."""
    if not blueprint.spec.endpoint:
        return {}
    return manifests.table(blueprint, blueprint.spec.endpoint, version=0).routes


def with_version(table: Table, known: Sequence[Table], newest: int, pool_generation: int) -> Table:
    """Counts on from the `known` tables and from `newest`, the highest version that a replica is known to serve.

    A replica is ahead of the others if the operator was stopped between a push and a write.
    """
    version = max([newest, *(each.version for each in known)])
    latest = [each for each in known if each.version == version]
    table = table.model_copy(update={"version": version})
    if not latest or any(each != table for each in latest):
        version += 1
    return table.model_copy(update={"version": max(version, pool_generation)})


def differ_only_in_engines(one: Table, other: Table) -> bool:
    """True for equal tables too."""
    return one.model_copy(update={"version": other.version, "services": other.services}) == other


def stored_table(snapshot: Snapshot) -> StoredTable | None:
    for found in snapshot.objects:
        if found.kind == "ConfigMap" and found.name == manifests.name(snapshot.pool):
            with suppress(KeyError, ValueError):  # Someone may have edited it.
                table = Table.model_validate_json(found.content["data"][FILE_NAME])
                return StoredTable(table, found.written or 0)
    return None
