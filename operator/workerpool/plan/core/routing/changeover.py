"""Whether a model's Service selects its routers or its engines. It changes only to pods that can answer.

Routers that are no longer wanted stay until it has been seen to change; see rollout/models.py and lifecycle/drain.py.
"""

from workerpool.api import names
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.specs.blueprint import Blueprint


def routed_models(blueprint: Blueprint, cells: Cells, snapshot: Snapshot) -> frozenset[str]:
    """The `model` labels of the tracks whose requests go through routers in this pass."""
    routed = set()
    for track in blueprint.tracks:
        model = track.model.name
        if _goes_through_routers(model, blueprint, cells, selected_component(model, snapshot)):
            routed.add(model)
    return frozenset(routed)


def selected_component(model: str, snapshot: Snapshot) -> str | None:
    """What the model's Service selects now, if it has one."""
    name = names.owned(snapshot.pool, model)
    for found in snapshot.objects:
        if found.kind == "Service" and found.name == name:
            component: str | None = found.content["spec"].get("selector", {}).get(names.COMPONENT)
            return component
    return None


def _goes_through_routers(model: str, blueprint: Blueprint, cells: Cells, selected: str | None) -> bool:
    routers = blueprint.routers(model)
    if not routers:
        return selected == "router" and _has_only_prefill_and_decode(_serving(model, cells))
    if selected != "engine" or not routers.cells:
        return True
    return any(cell.leader.policy.is_router for cell in _serving(model, cells))


def _serving(model: str, cells: Cells) -> list[Cell]:
    return [cell for cell in every(cells) if cell.leader.model == model and cell.serving]


def _has_only_prefill_and_decode(serving: list[Cell]) -> bool:
    roles = {cell.leader.record.role for cell in serving if cell.leader.policy.is_engine}
    return roles == {"prefill", "decode"}
