"""A canary's line of `workerpool diff`."""

from collections.abc import Sequence

from workerpool.api.model import Model
from workerpool.api.serving import Canary
from workerpool.api.status import PoolStatus
from workerpool.plan.canary.groups import canary_name
from workerpool.plan.canary.state import recall
from workerpool.plan.core.change import Change
from workerpool.plan.core.history import Revision, has_served
from workerpool.plan.core.revisions import release_of
from workerpool.specs.blueprint import Blueprint

ACTION = "canary"


def with_canary_line(
    model: Model,
    found: list[Change],
    running: Blueprint | None,
    edited: Blueprint,
    status: PoolStatus,
    history: Sequence[Revision],
) -> list[Change]:
    """New engines of a model with `canary` restart nothing until they are promoted."""
    if not model.canary:
        return found
    engines = _revisions(edited, model.name)
    restarts = [index for index, change in enumerate(found) if change.group in engines and change.action == "restart"]
    if not restarts or has_served(history, model.name, release_of(edited, model.name)):
        return found

    state = "Stable"
    last = recall(status).get(model.name)
    if last and running and engines == _revisions(running, model.name):
        state = last.state

    noted = list(found)
    noted.insert(restarts[0], Change(model.name, ACTION, [], _note(state, model.canary)))
    canary_groups = {canary_name(model.name, group) for group in (*engines, f"{model.name}-router")}
    return [change for change in noted if change.group not in canary_groups]


def tried_first(found: Sequence[Change]) -> set[str]:
    """The models that go on serving as they are while these changes are tried."""
    return {change.group for change in found if change.action == ACTION}


def _revisions(blueprint: Blueprint, model: str) -> dict[str, str]:
    return {group.name: group.revision for group in blueprint.engines(model)}


def _note(state: str, settings: Canary) -> str:
    if state == "Stable":
        trial = f"{settings.traffic} of requests for {settings.duration_seconds} s"
        return f"the new engines first get {trial}, and the cells below restart only if they pass"
    if state == "Promoted":
        return "this release is promoted, and is being rolled out"
    if state == "RolledBack":
        return "this release was rolled back, and the cells below restart only if you promote it"
    return "this release is being tried, and the cells below restart only if it passes"
