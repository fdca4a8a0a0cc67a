"""A model while its canary runs: its own groups come from the stable spec, and the canary is one more model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.group import Rollout
from workerpool.api.model import Model
from workerpool.api.serving import fraction
from workerpool.specs import model as model_specs
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.serving import canary_router_args


def release_of(blueprint: Blueprint, model: str) -> str:
    """What the model's engines are made from. Their number, their routers and their adapters are no part of it."""
    return names.digest({group.name: group.revision_inputs for group in blueprint.engines(model)}, 8)


def can_run_beside(stable: Blueprint, current: Blueprint, model: str) -> bool:
    """Whether the stable spec has the model, and its groups name nothing that has left the pool since."""
    used = {name for group in stable.groups.values() if group.model == model for name in stable.uses[group.name]}
    shared = (name for name in used if name.startswith(("models.", "groups.", "ray.")))
    return bool(stable.engines(model)) and all(name in current.values for name in shared)


def at_stable(current: Blueprint, stable: Blueprint, model: Model) -> Blueprint:
    """The pool with this model as it was, but with today's sizes and with all else that restarts nothing."""
    was = next(each for each in stable.spec.models if each.name == model.name)
    live: dict[str, object] = {"canary": model.canary, "hang_seconds": model.hang_seconds}
    live |= {"adapters": model.adapters} if was.lora and model.lora else {}
    own = {name: group for name, group in stable.groups.items() if group.model == model.name}
    # The order stays, since the first group decides the selector that an HPA uses.
    groups = {name: group for name, group in current.groups.items() if group.model != model.name or name in own}
    for name, group in own.items():
        if (today := groups.get(name, group)).model == model.name:
            groups[name] = replace(group, cells=today.cells, autoscale=today.autoscale, has_canary=True)
    models = [was.model_copy(update=live) if each is model else each for each in current.spec.models]
    return replace(current, spec=current.spec.model_copy(update={"models": models}), groups=groups)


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
    """Adds the model as `current` has it, under the canary's name. Its cells are replaced all at once."""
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
    groups = {
        group.name: group
        for group in (make() for make in model_specs.builders(current.pool, current.spec, canary, path))
    }
    spec = blueprint.spec.model_copy(update={"models": [*blueprint.spec.models, canary]})
    return replace(
        blueprint, spec=spec, groups={**blueprint.groups, **groups}, canaries=(*blueprint.canaries, canary.name)
    )
