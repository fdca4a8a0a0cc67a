"""The rollout of one model.

Prefill and decode engines can exchange a KV cache only if they have the same image, model and transport. Those that
do are a generation, and each generation has routers of its own. A model of regular engines has one generation, "".
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from workerpool.api.status import Generation
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, every, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout import budget
from workerpool.plan.core.rollout.groups import (
    Rollout,
    Situation,
    expects_requests,
    is_available,
    is_held,
    is_stuck,
    roll_group,
)
from workerpool.plan.core.routing.routers import can_serve
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.model import earlier_routers, router_source


def belongs_to(cell: Cell, models: Collection[str]) -> bool:
    return cell.leader.policy.rolls_with_model and cell.leader.model in models


def roll_model(model: str, at: Situation) -> Rollout:
    engines, routers = at.desired.engines(model), at.desired.routers(model)
    newest, by_generation = engines[0].generation, dict[str, list[Cell]]()
    cells = [cell for cell in every(at.cells) if not cell.leaving and belongs_to(cell, [model])]
    for cell in cells:
        by_generation.setdefault(cell.leader.generation, []).append(cell)
    changing = bool(by_generation.keys() - {newest})

    # Half a generation serves no one, so none of it begins until all of it is known to be possible.
    hold = changing and any(group.name in at.held for group in (*engines, routers) if group)
    max_updated = _keep_in_step(engines, hold, at) if changing and newest else {}
    rollout = Rollout(retired=_retire_removed_groups(model, cells, at))
    for group in engines:
        rollout = rollout.plus(roll_group(group, at, hold=hold, max_updated=max_updated.get(group.name)))

    lasting, retired = _end_older_generations(by_generation, newest, rollout.retired, at)
    rollout = replace(rollout, retired=retired)
    if not routers:
        return rollout
    for generation in lasting if hold else (newest, *lasting):
        group = _routers_of(generation, routers, at)
        taken = [cell.index for cell in rollout.missing if cell.group.name == group.name]
        rollout = rollout.plus(roll_group(group, at, hold=generation != newest, taken=taken))
    return rollout


def to_remember(blueprint: Blueprint, memory: Memory, snapshot: Snapshot) -> Sequence[Generation]:
    """What the routers of each generation are made from is kept for as long as it is wanted or has pods."""
    wanted = {}
    for track in blueprint.tracks:
        model = track.model
        if model.disaggregated:
            generation = blueprint.engines(model.name)[0].generation
            wanted[model.name, generation] = router_source(blueprint.spec, model)
    running = {(worker.model, worker.generation) for worker in snapshot.workers} if memory.generations else set()
    kept = {(g.model, g.name): g.spec for g in memory.generations if (g.model, g.name) in running} | wanted
    return tuple(Generation(model=model, name=name, spec=spec) for (model, name), spec in kept.items())


def _retire_removed_groups(model: str, cells: Sequence[Cell], at: Situation) -> frozenset[CellKey]:
    """The engines of a group that was removed or renamed serve on until the others can, or need their GPUs."""
    if not (removed := [cell for cell in cells if cell.leader.group not in at.desired.groups]):
        return frozenset()
    engines = at.desired.engines(model)
    successors = [(group, cell) for group in engines for cell in staying(at.cells, group.name)]
    available = [c for group, c in successors if c.leader.generation == group.generation and is_available(group, c, at)]
    routers = [c for c in cells if c.leader.policy.is_router and c.leader.generation == engines[0].generation]
    no_room = any(is_stuck(cell, at.snapshot.now) for _, cell in successors) or any(
        at.snapshot.is_over_quota(group.name) for group in engines
    )
    needed = (
        expects_requests(model, at.desired) and not (available and _serves([*available, *routers], at)) and not no_room
    )
    return frozenset(cell.key for cell in removed if not (needed and cell.serving and cell.leader.policy.is_engine))


def _keep_in_step(engines: Sequence[GroupSpec], hold: bool, at: Situation) -> Mapping[str, int]:
    """How many cells of each group may be new for now, so that prefill and decode advance together."""

    def finished(group: GroupSpec) -> int:
        new = (c for c in staying(at.cells, group.name) if hold or is_held(group, at) or c.is_current(group))
        return sum(cell.ready and (bool(cell.draining_since) or is_available(group, cell, at)) for cell in new)

    progress = {group.name: (finished(group), group.cells) for group in engines if group.cells}
    return budget.limits_in_step(progress) if progress else {}


def _end_older_generations(
    by_generation: Mapping[str, Sequence[Cell]], newest: str, retired: frozenset[CellKey], at: Situation
) -> tuple[list[str], frozenset[CellKey]]:
    """Returns the older generations that go on, and the cells to retire in view of that.

    A generation ends, routers and all, when it loses a role. The last one that serves waits until another does.
    """
    serving = {generation for generation, cells in by_generation.items() if _serves(cells, at)}
    kept_roles = {
        generation: _roles([cell for cell in cells if cell.key not in retired])
        for generation, cells in sorted(by_generation.items())
        if generation != newest
    }
    lasting = [generation for generation, roles in kept_roles.items() if can_serve(roles)]
    for ending in sorted(kept_roles.keys() - lasting, key=lambda generation: (generation not in serving, generation)):
        ready = [cell for cell in by_generation[ending] if cell.ready and cell.leader.policy.is_engine]
        last = {c.leader.record.role: c for c in ready if c.leader.record.role not in kept_roles[ending]}.values()
        still_needed = can_serve(_roles(ready)) and serving.isdisjoint((newest, *lasting))
        # An ending that has begun is not called off merely because the routers have not answered.
        begun = any(cell.draining_since and not at.routing.is_known(cell.leader.model) for cell in last)
        if still_needed and not begun and all(_can_wait(cell, at) for cell in last):
            retired -= {cell.key for cell in last}
            lasting.append(ending)
        else:
            retired |= {cell.key for cell in by_generation[ending] if not _waits_for_the_user(cell, at)}
    return lasting, retired


def _roles(cells: Sequence[Cell]) -> set[str]:
    return {cell.leader.record.role for cell in cells if cell.leader.policy.is_engine}


def _serves(cells: Sequence[Cell], at: Situation) -> bool:
    """Whether the cells of one generation are known to be able to answer a request."""
    group, routers = at.desired.routers(cells[0].leader.model), (cell for cell in cells if cell.leader.policy.is_router)
    routed = (
        not group or not group.cells or any(is_available(group, c, at) and at.routing.is_filled(c) for c in routers)
    )
    return routed and can_serve(_roles([cell for cell in cells if cell.serving]))


def _can_wait(engine: Cell, at: Situation) -> bool:
    """The only cell of a group without surge cannot wait, because its successor needs its place."""
    group = at.desired.groups.get(engine.leader.group)
    return bool(group and (group.cells > 1 or group.max_unavailable < group.cells))


def _waits_for_the_user(cell: Cell, at: Situation) -> bool:
    group = at.desired.groups.get(cell.leader.group)
    return bool(group and group.policy.is_engine and group.settings.group.rollout.type == "OnDelete")


def _routers_of(generation: str, newest: GroupSpec, at: Situation) -> GroupSpec:
    """An older generation's routers are made as they were: the new image or flags may not suit its engines."""
    if generation == newest.generation:
        return newest
    stored = (g.spec for g in at.memory.generations if (g.model, g.name) == (newest.model, generation))
    return earlier_routers(at.desired.blueprint, newest, generation, next(stored, None))
