"""The share of each route that goes to a canary."""

from collections.abc import Mapping, Sequence

from workerpool.api.endpoint_table import CanaryRoute
from workerpool.api.status import AdapterStatus
from workerpool.plan.adapters.routes import is_for_an_adapter, names_to_send
from workerpool.plan.core.routing.table import Routes
from workerpool.specs.blueprint import Blueprint


def with_canaries(
    routes: Routes, shares: Mapping[str, CanaryRoute], blueprint: Blueprint, adapters: Sequence[AdapterStatus]
) -> Routes:
    """`shares` are by model. The requests for an adapter stay on the stable track until the canary has it too."""
    loaded = {track.of: names_to_send(track.model, blueprint, adapters) for track in blueprint.added_tracks}
    split = {}
    for name, route in routes.items():
        share = shares.get(route.model)
        if share and is_for_an_adapter(route):
            share = _for_an_adapter(share, loaded.get(route.model, {}).get(name))
        split[name] = route.model_copy(update={"canary": share})
    return split


def _for_an_adapter(share: CanaryRoute, loaded_as: str | None) -> CanaryRoute | None:
    if not loaded_as:
        return None
    return share.model_copy(update={"send_as": loaded_as, "probe": False})
