"""The endpoint's routing table: each model, its adapters, and the share that goes to its canary."""

from collections.abc import Mapping
from contextlib import suppress

from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import FILE_NAME, CanaryRoute, Table
from workerpool.api.model import Model
from workerpool.manifests import endpoint as manifests
from workerpool.plan.adapters.step import names_to_send
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.sizing import Desired
from workerpool.specs.runtimes import RUNTIMES, lora


def routing_table(
    desired: Desired,
    spec: EndpointSpec,
    canaries: Mapping[str, CanaryRoute],
    memory: Memory,
    newest: int,
    snapshot: Snapshot,
) -> Table:
    """`newest` is the highest version that a replica is known to serve."""
    table = manifests.table(desired.blueprint, spec, version=0)
    routes, models = dict(table.routes), {model.name: model for model in desired.blueprint.spec.models}
    taken = {*routes, *(adapter.name for model in models.values() for adapter in model.adapters or ())}

    def adapters(model: str) -> dict[str, str | None]:
        from_args = {name: sent for name, sent in _from_args(models[model], desired).items() if name not in taken}
        return from_args | names_to_send(models[model], desired, memory.adapters)

    for served, base in table.routes.items():
        canary = canaries.get(base.model)
        routes[served] = base.model_copy(update={"canary": canary})
        tried = adapters(names.canary(base.model)) if canary else {}
        for name, send_as in adapters(base.model).items():
            share = (
                canary.model_copy(update={"send_as": tried[name], "probe": False})
                if canary and tried.get(name)
                else None
            )
            routes[name] = base.model_copy(update={"send_as": send_as, "loaded": bool(send_as), "canary": share})
    table = table.model_copy(update={"routes": routes})

    # The table changes without an edit, so its version counts on from that in the ConfigMap. A replica can be ahead of
    # that if the operator was stopped between a push and a write.
    stored = _stored(snapshot)
    version = stored.version + (stored.model_copy(update={"version": 0}) != table) if stored else 0
    return table.model_copy(update={"version": max(version, newest, snapshot.pool_generation)})


def _from_args(model: Model, desired: Desired) -> dict[str, str]:
    """Only those that every group of engines loads, since a request may reach any."""
    groups = desired.blueprint.engines(model.name)
    loaded = [lora.from_args(model, RUNTIMES[model.runtime], group.settings) for group in groups]
    return {name: sent for own in loaded for name, sent in own.items() if all(name in each for each in loaded)}


def _stored(snapshot: Snapshot) -> Table | None:
    for found in snapshot.objects:
        if (found.kind, found.name) == ("ConfigMap", manifests.name(snapshot.pool)):
            with suppress(KeyError, ValueError):  # Someone may have edited it.
                return Table.model_validate_json(found.content["data"][FILE_NAME])
    return None
