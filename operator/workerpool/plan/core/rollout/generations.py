"""The generations of a model: which of them serve, when an older one ends, and what its routers are made from.

Prefill and decode engines can exchange a KV cache only if they have the same image, model and transport. Those that
do are a generation, and each generation has routers of its own. A model of regular engines has one generation, "".
"""

from collections.abc import Collection, Iterable, Sequence

from workerpool.api.status import Generation
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout.situation import Situation, is_available, rolls_on_delete
from workerpool.plan.core.routing.routers import GenerationKey, can_serve
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.model import earlier_routers, router_source


def serves(cells: Sequence[Cell], situation: Situation) -> bool:
    """Whether the cells of one generation are known to be able to answer a request."""
    if not can_serve(_roles(cell for cell in cells if cell.serving)):
        return False

    group = situation.desired.routers(cells[0].leader.model)
    if not group or not group.cells:
        return True
    if group.model not in situation.routing.routed and "regular" in _roles(cells):
        return True

    routers = [cell for cell in cells if cell.leader.policy.is_router]
    return any(is_available(group, router, situation) and situation.routing.is_filled(router) for router in routers)


def end_older(
    cells: Sequence[Cell], newest: str, retired: frozenset[CellKey], situation: Situation
) -> tuple[list[str], frozenset[CellKey]]:
    """Returns the older generations of a model's cells that go on, and the cells to retire in view of that.

    A generation ends, routers and all, when it loses a role. The last one that serves waits until another does.
    """
    by_generation = _by_generation(cells)
    serving = {generation for generation, members in by_generation.items() if serves(members, situation)}

    lasting = []
    ending = {}  # each with the roles that it has left
    for generation in sorted(by_generation.keys() - {newest}):
        roles = _roles(cell for cell in by_generation[generation] if cell.key not in retired)
        if can_serve(roles):
            lasting.append(generation)
        else:
            ending[generation] = roles

    # Those that serve are the first to be asked to wait.
    for generation in sorted(ending, key=lambda name: name not in serving):
        members = by_generation[generation]
        spared: Collection[CellKey] = ()
        if serving.isdisjoint([newest, *lasting]):
            spared = _engines_to_spare(members, ending[generation], situation)

        if spared:
            retired = retired.difference(spared)
            lasting.append(generation)
        else:
            retired = retired.union(cell.key for cell in members if not _waits_for_the_user(cell, situation))
    return lasting, retired


def routers_of(generation: str, newest: GroupSpec, situation: Situation) -> GroupSpec:
    """An older generation's routers are made as they were: the new image or flags may not suit its engines."""
    if generation == newest.generation:
        return newest

    source = None
    for stored in situation.memory.generations:
        if stored.model == newest.model and stored.name == generation:
            source = stored.spec
            break
    return earlier_routers(situation.desired.blueprint, newest, generation, source)


def to_remember(blueprint: Blueprint, memory: Memory, snapshot: Snapshot) -> Sequence[Generation]:
    """What the routers of each generation are made from is kept for as long as it is wanted or has pods."""
    kept: dict[GenerationKey, Generation] = {}
    if memory.generations:
        running = {(worker.model, worker.generation) for worker in snapshot.workers}
        for stored in memory.generations:
            if (stored.model, stored.name) in running:
                kept[stored.model, stored.name] = stored

    for track in blueprint.tracks:
        model = track.model
        if model.disaggregated:
            name = blueprint.engines(model.name)[0].generation
            source = router_source(blueprint.spec, model)
            kept[model.name, name] = Generation(model=model.name, name=name, spec=source)
    return tuple(kept.values())


def _by_generation(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    by_generation: dict[str, list[Cell]] = {}
    for cell in cells:
        by_generation.setdefault(cell.leader.generation, []).append(cell)
    return by_generation


def _roles(cells: Iterable[Cell]) -> set[str]:
    return {cell.leader.record.role for cell in cells if cell.leader.policy.is_engine}


def _engines_to_spare(cells: Sequence[Cell], roles_left: Collection[str], situation: Situation) -> list[CellKey]:
    """One ready engine of each role that a generation is losing, or none if it cannot go on with those."""
    ready = [cell for cell in cells if cell.ready and cell.leader.policy.is_engine]
    if not can_serve(_roles(ready)):
        return []

    last_of_role = {}
    for engine in ready:
        role = engine.leader.record.role
        if role not in roles_left:
            last_of_role[role] = engine

    for engine in last_of_role.values():
        # An ending that has begun is not called off merely because the routers have not answered.
        if engine.draining_since and not situation.routing.is_known(engine.leader.model):
            return []
        if not _can_wait(engine, situation):
            return []
    return [engine.key for engine in last_of_role.values()]


def _can_wait(engine: Cell, situation: Situation) -> bool:
    """The only cell of a group without surge cannot wait, because its successor needs its place."""
    group = situation.desired.groups.get(engine.leader.group)
    if not group:
        return False
    return group.cells > 1 or group.max_unavailable < group.cells


def _waits_for_the_user(cell: Cell, situation: Situation) -> bool:
    group = situation.desired.groups.get(cell.leader.group)
    if not group:
        return False
    return group.policy.is_engine and rolls_on_delete(group)
