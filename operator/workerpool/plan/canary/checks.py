"""What the schema cannot say about `canary`. Every check yields `path: cause; fix`."""

from collections.abc import Iterator, Sequence

from workerpool.api.model import Model
from workerpool.api.serving import fraction
from workerpool.plan.canary.groups import canary_name
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def problems(blueprint: Blueprint, model: Model, path: str) -> Iterator[str]:
    if not model.canary:
        return
    if not 0 < fraction(model.canary.traffic) <= 0.5:
        yield f"{path}.canary.traffic: must be more than 0% and at most 50%"
    if model.router.registration == "External":
        yield f"{path}.canary: with registration: External nobody would register its engines; remove one of them"

    own = [group for group in blueprint.groups.values() if group.model == model.name and group.policy.rolls_with_model]
    yield from _names(blueprint, model, own, path)
    for group in own:
        if group.fixed_ports:
            yield f"{path}.canary: it cannot share the stable or pinned ports of {group.settings.path}; remove one"
        if group.settings.group.rollout.type == "OnDelete":
            yield f"{group.settings.path}.rollout.type: a promoted canary is rolled out by itself; remove OnDelete"


def _names(blueprint: Blueprint, model: Model, groups: Sequence[GroupSpec], path: str) -> Iterator[str]:
    taken = {*blueprint.groups, *(other.name for other in blueprint.spec.models)}
    for stable in (model.name, *(group.name for group in groups)):
        name = canary_name(model.name, stable)
        if name in taken:
            cause = "is taken"
        elif len(name) > 63:
            cause = "does not fit a label of 63 characters"
        else:
            continue
        yield f"{path}.canary: it would run as {name}, which {cause}; rename the model or the group"
