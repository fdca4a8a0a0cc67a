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
    added = router_of(model).without_retries if has_router(model) else ()
    return [*model.router.args, *(flag for flag in added if flag not in model.router.args)]


def canary_sizes(model: Model, engines: Sequence[GroupSpec]) -> dict[str, int]:
    """Enough cells of each group for its share, within `maxSurge` or else `maxUnavailable`, and at least one."""
    assert model.canary
    share = fraction(model.canary.traffic)
    return {
        group.name: max(1, min(math.ceil(round(share * group.cells, 6)), group.max_surge or group.max_unavailable))
        for group in engines
        if group.cells or group.autoscale
    }


def making_room(
    blueprint: Blueprint, current: Blueprint, model: str, sizes: Mapping[str, int], fitting: Mapping[str, int]
) -> Blueprint:
    """Without `maxSurge`, the canary's GPUs are those of stable cells, but never of the last.

    `fitting` is the size of each autoscaled group and its canary together, where the cluster has no room for more.
    """
    changed = {}
    for group in blueprint.engines(model):
        surges = current.groups.get(group.name, group).settings.group.rollout.max_surge
        given = 0 if surges else sizes.get(group.name, 0)
        if bounds := group.autoscale:
            most = max(1, min(bounds.max, fitting.get(group.name, bounds.max) if given else bounds.max) - given)
            narrowed = bounds.model_copy(update={"min": min(bounds.min, max(1, bounds.min - given), most), "max": most})
            changed[group.name] = replace(group, autoscale=narrowed, cells=min(group.cells, most))
        else:
            changed[group.name] = replace(group, cells=max(min(group.cells, 1), group.cells - given))
    return replace(blueprint, groups={**blueprint.groups, **changed})


def with_canary(blueprint: Blueprint, current: Blueprint, model: Model, sizes: Mapping[str, int]) -> Blueprint:
    """Adds a canary track, of the model as `current` has it. Its cells are replaced all at once."""
    engines = [
        engine.model_copy(
            update={
                "replicas": sizes[name],
                "autoscale": None,
                "depends_on": [],
                "rollout": Rollout.model_validate(
                    engine.rollout.given() | {"maxSurge": 0, "maxUnavailable": sizes[name]}
                ),
            }
        )
        for engine in model.engines
        if (name := f"{model.name}-{engine.name}") in sizes
    ]
    own = {"name": names.canary(model.name), "served_name": model.served_name or model.name, "engines": engines}
    router = model.router.model_copy(update={"depends_on": [], "args": canary_router_args(model)})
    canary = model.model_copy(update=own | {"router": router, "canary": None, "session_server": None})
    path = f"spec.models[{[each.name for each in current.spec.models].index(model.name)}]"
    groups = dict(blueprint.groups)
    for build in model_specs.builders(current.pool, current.spec, canary, path):
        group = build()
        groups[group.name] = replace(group, track="canary")
    tracks = (*blueprint.added_tracks, Track("canary", model.name, canary))
    return replace(blueprint, groups=groups, added_tracks=tracks)
