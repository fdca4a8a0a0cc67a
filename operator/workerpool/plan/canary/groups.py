"""A model while its canary runs: its stable track comes from an earlier spec, and its canary track from today's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.group import Rollout
from workerpool.api.model import Model
from workerpool.api.serving import fraction
from workerpool.specs import model as model_specs
from workerpool.specs.blueprint import Blueprint, Track
from workerpool.specs.group import GroupSpec
from workerpool.specs.routers import has_router, router_of


def canary_name(model: str, stable: str) -> str:
    """What the canary track calls the model itself, or one of its groups."""
    return names.canary(model) + stable.removeprefix(model)


def canary_router_args(model: Model) -> list[str]:
    """A router that tried again would hide its engines' errors. The endpoint asks the stable revision instead."""
    args = list(model.router.args)
    if not has_router(model):
        return args
    for flag in router_of(model).without_retries:
        if flag not in model.router.args:
            args.append(flag)
    return args


def canary_sizes(model: Model, engines: Sequence[GroupSpec]) -> dict[str, int]:
    """Enough cells of each group for its share, within `maxSurge` or else `maxUnavailable`, and at least one."""
    assert model.canary
    share = fraction(model.canary.traffic)
    sizes = {}
    for group in engines:
        if not group.cells and not group.autoscale:
            continue
        for_its_share = math.ceil(round(share * group.cells, 6))
        allowed = group.max_surge or group.max_unavailable
        sizes[group.name] = max(1, min(for_its_share, allowed))
    return sizes


def making_room(
    blueprint: Blueprint, current: Blueprint, model: str, sizes: Mapping[str, int], fitting: Mapping[str, int]
) -> Blueprint:
    """Without `maxSurge`, the canary's GPUs are those of stable cells, but never of the last.

    `fitting` is the size of each autoscaled group and its canary together, where the cluster has no room for more.
    """
    groups = dict(blueprint.groups)
    for group in blueprint.engines(model):
        today = current.groups.get(group.name, group)
        given = 0
        if not today.settings.group.rollout.max_surge:
            given = sizes.get(group.name, 0)
        groups[group.name] = _smaller(group, given, fitting.get(group.name))
    return replace(blueprint, groups=groups)


def with_canary(blueprint: Blueprint, current: Blueprint, model: Model, sizes: Mapping[str, int]) -> Blueprint:
    """Adds a canary track, of the model as `current` has it."""
    canary = _canary_model(model, sizes)
    model_names = [each.name for each in current.spec.models]
    path = f"spec.models[{model_names.index(model.name)}]"

    groups = dict(blueprint.groups)
    for build in model_specs.builders(current.pool, current.spec, canary, path):
        group = build()
        groups[group.name] = replace(group, track="canary")

    tracks = (*blueprint.added_tracks, Track("canary", model.name, canary))
    return replace(blueprint, groups=groups, added_tracks=tracks)


def _smaller(group: GroupSpec, given: int, fitting: int | None) -> GroupSpec:
    """The group once it has given so many cells to the canary."""
    bounds = group.autoscale
    if not bounds:
        last_cell = min(group.cells, 1)
        return replace(group, cells=max(last_cell, group.cells - given))

    room = bounds.max
    if given and fitting is not None:
        room = min(room, fitting)
    most = max(1, room - given)
    fewest = min(bounds.min, max(1, bounds.min - given), most)
    narrowed = bounds.model_copy(update={"min": fewest, "max": most})
    return replace(group, autoscale=narrowed, cells=min(group.cells, most))


def _canary_model(model: Model, sizes: Mapping[str, int]) -> Model:
    engines = []
    for engine in model.engines:
        size = sizes.get(f"{model.name}-{engine.name}")
        if size is None:
            continue
        # Its cells are replaced all at once.
        rollout = Rollout.model_validate(engine.rollout.given() | {"maxSurge": 0, "maxUnavailable": size})
        fixed: dict[str, object] = {"replicas": size, "autoscale": None, "depends_on": [], "rollout": rollout}
        engines.append(engine.model_copy(update=fixed))

    router = model.router.model_copy(update={"depends_on": [], "args": canary_router_args(model)})
    update = {
        "name": names.canary(model.name),
        "served_name": model.served_name or model.name,
        "engines": engines,
        "router": router,
        "canary": None,
        "session_server": None,
    }
    return model.model_copy(update=update)
