"""The endpoint's routes for adapters."""

from collections.abc import Sequence

from workerpool.api.endpoint_table import Route
from workerpool.api.model import Model
from workerpool.api.status import AdapterStatus
from workerpool.plan.core.routing.table import Routes
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.runtimes import RUNTIMES, lora


def with_adapters(routes: Routes, blueprint: Blueprint, statuses: Sequence[AdapterStatus]) -> Routes:
    """Each adapter gets a copy of its model's route."""
    models = {model.name: model for model in blueprint.spec.models}
    extended = dict(routes)
    for served, route in routes.items():
        extended[served] = route
        for name, send_as in names_to_send(models[route.model], blueprint, statuses).items():
            extended[name] = route.model_copy(update={"send_as": send_as, "loaded": bool(send_as)})
    return extended


def is_for_an_adapter(route: Route) -> bool:
    return bool(route.send_as) or not route.loaded


def names_to_send(model: Model, blueprint: Blueprint, statuses: Sequence[AdapterStatus]) -> dict[str, str | None]:
    """For each adapter that is served or on its way: what the engines are sent as `model`, or None if it must wait."""
    found: dict[str, str | None] = {}
    for name, send_as in _from_args(model, blueprint).items():
        if not _is_taken(name, blueprint):
            found[name] = send_as

    apis = [group.program.engine_api for group in blueprint.engines(model.name)]
    form = next((api.adapter_model for api in apis if api), "")
    base = model.served_name or model.name
    for status in statuses:
        if status.model == model.name and (status.path or status.state != "Failed"):
            found[status.name] = status.loaded_as and form.format(base=base, adapter=status.loaded_as)
    return found


def _from_args(model: Model, blueprint: Blueprint) -> dict[str, str]:
    """Only those that every group of engines loads, since a request may reach any."""
    runtime = RUNTIMES[model.runtime]
    loaded = [lora.from_args(model, runtime, group.settings) for group in blueprint.engines(model.name)]
    shared = {}
    for own in loaded:
        for name, send_as in own.items():
            if all(name in other for other in loaded):
                shared[name] = send_as
    return shared


def _is_taken(name: str, blueprint: Blueprint) -> bool:
    """Whether the spec gives this name to a model or to an adapter."""
    taken = {model.served_name or model.name for model in blueprint.spec.models}
    for track in blueprint.tracks:
        taken.update(adapter.name for adapter in track.model.adapters or ())
    return name in taken
