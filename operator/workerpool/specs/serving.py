"""What the schema cannot say about adapters, autoscaling and canaries. Every check yields `path: cause; fix`."""

from collections.abc import Iterator

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.serving import fraction
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.routers import has_router, router_of

MIN_OVER_MAX = "is more than max; lower it"  # The CRD makes this check too.


def canary_router_args(model: Model) -> list[str]:
    """A router that tried again would hide its engines' errors. The endpoint asks the stable revision instead."""
    added = router_of(model).without_retries if has_router(model) else ()
    return [*model.router.args, *(flag for flag in added if flag not in model.router.args)]


def problems(blueprint: Blueprint) -> Iterator[str]:
    models = blueprint.spec.models
    served = {model.served_name or model.name: f"spec.models[{i}]" for i, model in enumerate(models)}
    for i, model in enumerate(models):
        for j, adapter in enumerate(model.adapters or ()):
            path = f"spec.models[{i}].adapters[{j}]"
            if served.setdefault(adapter.name, path) != path:
                yield f"{path}.name: {served[adapter.name]} is also served as {adapter.name}; rename one of them"
        if model.canary:
            yield from _canary(blueprint, model, f"spec.models[{i}]")
        for group in blueprint.engines(model.name):
            yield from _autoscale(blueprint, model, group)


def _autoscale(blueprint: Blueprint, model: Model, group: GroupSpec) -> Iterator[str]:
    if not group.autoscale:
        return
    path = f"{group.settings.path}.autoscale"
    if group.autoscale.min > group.autoscale.max:
        yield f"{path}.min: {MIN_OVER_MAX}"
    if group.settings.group.scaling == "Pool":
        yield f"{group.settings.path}.scaling: the group has autoscale, so spec.replicas does not size it; remove it"
    if f"models.{model.name}.addrs" in blueprint.job_uses.union(*blueprint.uses.values()):
        yield f"{path}: $(models.{model.name}.addrs) is a fixed list; remove one of them"
    if model.router.registration == "External":
        yield f"{path}: with registration: External nobody would register a new engine; remove one of them"
    if not group.program.load_metrics or not group.program.engine_api:
        yield f"{path}: the engines' args turn off the metrics that demand is read from; remove that flag"


def _canary(blueprint: Blueprint, model: Model, path: str) -> Iterator[str]:
    assert model.canary
    if not 0 < fraction(model.canary.traffic) <= 0.5:
        yield f"{path}.canary.traffic: must be more than 0% and at most 50%"
    if model.router.registration == "External":
        yield f"{path}.canary: with registration: External nobody would register its engines; remove one of them"
    taken = {*blueprint.groups, *(other.name for other in blueprint.spec.models)}
    own = [group for group in blueprint.groups.values() if group.model == model.name and group.policy.rolls_with_model]
    for name in (
        names.canary(model.name) + each.removeprefix(model.name) for each in (model.name, *(g.name for g in own))
    ):
        if name in taken or len(name) > 63:
            cause = "is taken" if name in taken else "does not fit a label of 63 characters"
            yield f"{path}.canary: it would run as {name}, which {cause}; rename the model or the group"
    for group in own:
        if group.fixed_ports:
            yield f"{path}.canary: it cannot share the stable or pinned ports of {group.settings.path}; remove one"
        if group.settings.group.rollout.type == "OnDelete":
            yield f"{group.settings.path}.rollout.type: a promoted canary is rolled out by itself; remove OnDelete"
