"""Which models the job may train, and what follows for each when it loses an engine."""

from workerpool.api.model import Model
from workerpool.api.status import JobModel, Protection
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.specs import placeholders, training
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def trained_groups(blueprint: Blueprint, model: Model) -> list[GroupSpec]:
    engines = blueprint.engines(model.name)
    return [group for group in engines if training.is_trained(blueprint.spec, model, group.program)]


def all_trained_groups(blueprint: Blueprint) -> list[GroupSpec]:
    return [group for track in blueprint.tracks for group in trained_groups(blueprint, track.model)]


def describe(model: Model, shows_versions: bool, desired: Desired, cells: Cells) -> JobModel:
    groups = trained_groups(desired.blueprint, model)
    if not groups:
        cause = "the model is frozen" if model.frozen else "its runtime takes no weights from a trainer"
        return JobModel(name=model.name, protection="None", message=cause)

    protection, message = _protection(model, shows_versions, desired)
    for group in groups:
        if any(cell.leader.restarts_in_place for cell in staying(cells, group.name)):
            message += f"; until the next attempt, the kubelet may restart pods of {group.name} unseen"
    return JobModel(name=model.name, groups=[group.name for group in groups], protection=protection, message=message)


def _protection(model: Model, shows_versions: bool, desired: Desired) -> tuple[Protection, str]:
    job = desired.blueprint.job
    assert job
    if job.on_stale_weights == "FailAttempt":
        return "FailAttempt", "onStaleWeights asks for it"
    if not shows_versions:
        return "FailAttempt", "the job has set no weight version by which a new engine could be checked"
    if job.on_stale_weights:
        return "KeepOutOfRouting", "onStaleWeights asks for it"

    routers = desired.routers(model.name)
    if not routers or routers.static or model.router.registration != "Operator":
        return "FailAttempt", "the operator does not choose which engines get its requests"
    if _bypasses_the_router(model, desired.blueprint):
        return "FailAttempt", "the job is given the engines' addresses and not the router's"
    return "KeepOutOfRouting", "the job sets weight versions, and the operator fills the router"


def _bypasses_the_router(model: Model, blueprint: Blueprint) -> bool:
    uses = blueprint.job_uses.union(*blueprint.uses.values())
    has_addresses = any(placeholders.listed_model(name) == model.name for name in uses)
    return has_addresses and f"models.{model.name}.url" not in uses
