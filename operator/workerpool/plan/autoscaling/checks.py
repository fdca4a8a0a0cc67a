"""What the schema cannot say about `autoscale`. Every check yields `path: cause; fix`."""

from collections.abc import Iterator

from workerpool.api.model import Model
from workerpool.api.serving import MIN_OVER_MAX
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.placeholders import engine_lists


def problems(blueprint: Blueprint, model: Model) -> Iterator[str]:
    for group in blueprint.engines(model.name):
        yield from _of_group(blueprint, model, group)


def _of_group(blueprint: Blueprint, model: Model, group: GroupSpec) -> Iterator[str]:
    if not group.autoscale:
        return
    path = f"{group.settings.path}.autoscale"
    if group.autoscale.min > group.autoscale.max:
        yield f"{path}.min: {MIN_OVER_MAX}"
    if group.settings.group.scaling == "Pool":
        yield f"{group.settings.path}.scaling: the group has autoscale, so spec.replicas does not size it; remove it"
    used = blueprint.job_uses.union(*blueprint.uses.values())
    for name in sorted(used.intersection(engine_lists(model.name))):
        yield f"{path}: $({name}) is a fixed list; remove one of them"
    if model.router.registration == "External":
        yield f"{path}: with registration: External nobody would register a new engine; remove one of them"
    if not group.program.load_metrics or not group.program.engine_api:
        yield f"{path}: the engines' args turn off the metrics that demand is read from; remove that flag"
