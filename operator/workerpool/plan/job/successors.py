"""When an engine that the job may train is created, and how it is marked.

A cell that lost the job's weights is not replaced at once, since its successor can get the same address.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.plan.core.actions import Action, Create
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.result import Result, Waiting
from workerpool.plan.core.routing.routers import Routing
from workerpool.plan.job import reasons
from workerpool.plan.job.engines import Reach, TrainedEngines


@dataclass
class Successors:
    allowed: list[MissingCell] = field(default_factory=list)  # the cells that may be created
    result: Result = field(default_factory=Result)


def delay_successors(engines: TrainedEngines, missing: Iterable[MissingCell], routing: Routing) -> Successors:
    successors = Successors()
    for cell in missing:
        until = _awaited(engines, cell, routing)
        if until:
            message = f"cell {cell.index} of {cell.group.name} is not replaced until {until}"
            successors.result.waiting.append(Waiting(message))
        else:
            successors.allowed.append(cell)
    return successors


def mark_new_engines(engines: TrainedEngines, created: Result) -> Result:
    """One that is created during an attempt is out of its Services from the start, even if the operator then stops."""
    actions: list[Action] = []
    for action in created.actions:
        if isinstance(action, Create) and action.group in engines.groups and not action.leader:
            leader, *followers = action.pods
            actions.append(replace(action, pods=[_marked(leader, engines.reach), *followers]))
        else:
            actions.append(action)
    return replace(created, actions=actions)


def _marked(pod: Json, reach: Reach) -> Json:
    labels = dict(pod["metadata"]["labels"])
    annotations = dict(pod["metadata"]["annotations"])
    if reach == Reach.NOTHING:
        annotations[names.UNUSED] = "true"
    else:
        labels[names.SERVING] = "false"
        annotations[names.OUT_OF_ROUTING] = reasons.STALE_WEIGHTS
    return pod | {"metadata": pod["metadata"] | {"labels": labels, "annotations": annotations}}


def _awaited(engines: TrainedEngines, cell: MissingCell, routing: Routing) -> str | None:
    """What must happen before no request can be sent to the cell's old address."""
    if cell.group.name not in engines.groups:
        return None
    key = cell.group.name, cell.index
    if engines.reach == Reach.ENDING_ATTEMPT or engines.stale.lost.get(key):
        return "the job has stopped"
    if key in engines.stale.lost and _may_route_to_a_lost_engine(cell.group.model, routing):
        return "no router holds its address"
    return None


def _may_route_to_a_lost_engine(model: str, routing: Routing) -> bool:
    for (name, _), routers in routing.routers.items():
        if name != model:
            continue
        for router in routers:
            if not router.request:
                continue
            if router.state is None:
                return True
            wanted = {engine.url for engine in router.request.engines}
            if router.state.urls - wanted:
                return True
    return False
