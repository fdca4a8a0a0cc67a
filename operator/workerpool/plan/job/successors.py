"""A cell that lost the job's weights is not replaced at once: its successor can get the same address."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.result import Result, Waiting
from workerpool.plan.core.routing.routers import Routing
from workerpool.plan.job.stale_weights import StaleWeights


@dataclass
class Successors:
    allowed: list[MissingCell] = field(default_factory=list)  # the cells that may be created
    result: Result = field(default_factory=Result)


def delay_successors(stale: StaleWeights, missing: Iterable[MissingCell], routing: Routing) -> Successors:
    successors = Successors()
    for cell in missing:
        until = _awaited(stale, cell, routing)
        if until:
            message = f"cell {cell.index} of {cell.group.name} is not replaced until {until}"
            successors.result.waiting.append(Waiting(message))
        else:
            successors.allowed.append(cell)
    return successors


def _awaited(stale: StaleWeights, cell: MissingCell, routing: Routing) -> str | None:
    """What must happen before no request can be sent to the cell's old address."""
    key = cell.group.name, cell.index
    if key not in stale.lost:
        return None
    stops_attempt = stale.lost[key]
    if stops_attempt:
        return "the job has stopped"
    if _may_route_to_a_lost_engine(cell.group.model, routing):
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
