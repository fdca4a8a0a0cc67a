"""The rollout of one model: its engines in step with each other, and then the routers of each generation."""

from collections.abc import Collection, Mapping, Sequence

from workerpool.plan.core.observed.cells import Cell, CellKey, every, staying
from workerpool.plan.core.rollout import budget, generations
from workerpool.plan.core.rollout.groups import RolloutPlan, roll_group
from workerpool.plan.core.rollout.situation import Situation, expects_requests, is_available, is_held, is_stuck
from workerpool.plan.core.routing.changeover import selected_component
from workerpool.specs.group import GroupSpec


def belongs_to(cell: Cell, models: Collection[str]) -> bool:
    return cell.leader.policy.rolls_with_model and cell.leader.model in models


def roll_model(model: str, situation: Situation) -> RolloutPlan:
    engines = situation.desired.engines(model)
    routers = situation.desired.routers(model)
    newest = engines[0].generation
    cells = _staying_cells(model, situation)
    changes_generation = any(cell.leader.generation != newest for cell in cells)

    # Half a generation serves no one, so none of it begins until all of it is known to be possible.
    hold = changes_generation and _is_any_held(engines, routers, situation)

    max_updated: Mapping[str, int] = {}
    if changes_generation and newest:
        max_updated = _keep_in_step(engines, hold, situation)

    rollout = RolloutPlan(retired=_retire_removed_groups(model, cells, situation))
    for group in engines:
        rollout.add(roll_group(group, situation, hold=hold, max_updated=max_updated.get(group.name)))

    lasting: list[str] = []
    if changes_generation:
        lasting, rollout.retired = generations.end_older(cells, newest, rollout.retired, situation)

    if not routers:
        return rollout
    if "" in lasting and not any(cell.leader.policy.is_router and not cell.leader.generation for cell in cells):
        lasting.remove("")  # Those engines were called directly, and routers for prefill and decode cannot take them.
    if hold:
        rollout.add(_roll_routers(routers, lasting, situation))
    else:
        rollout.add(_roll_routers(routers, [newest, *lasting], situation))
    return rollout


def _staying_cells(model: str, situation: Situation) -> list[Cell]:
    models = [model]
    return [cell for cell in every(situation.cells) if not cell.leaving and belongs_to(cell, models)]


def _is_any_held(engines: Sequence[GroupSpec], routers: GroupSpec | None, situation: Situation) -> bool:
    if routers and routers.name in situation.held:
        return True
    return any(group.name in situation.held for group in engines)


def _roll_routers(newest: GroupSpec, wanted_generations: Sequence[str], situation: Situation) -> RolloutPlan:
    rollout = RolloutPlan()
    for generation in wanted_generations:
        group = generations.routers_of(generation, newest, situation)
        taken = [cell.index for cell in rollout.missing if cell.group.name == group.name]
        rollout.add(roll_group(group, situation, hold=generation != newest.generation, taken=taken))
    return rollout


def _keep_in_step(engines: Sequence[GroupSpec], hold: bool, situation: Situation) -> Mapping[str, int]:
    """How many cells of each group may be new for now, so that prefill and decode advance together."""
    progress = {}
    for group in engines:
        if group.cells:
            progress[group.name] = (_count_finished(group, hold, situation), group.cells)

    if not progress:
        return {}
    return budget.limits_in_step(progress)


def _count_finished(group: GroupSpec, hold: bool, situation: Situation) -> int:
    """How many of its cells pass for new, and are available or were so until they began to drain."""
    hold = hold or is_held(group, situation)
    finished = 0
    for cell in staying(situation.cells, group.name):
        passes_for_current = hold or cell.is_current(group)
        if not passes_for_current or not cell.ready:
            continue
        if cell.draining_since or is_available(group, cell, situation):
            finished += 1
    return finished


def _retire_removed_groups(model: str, cells: Sequence[Cell], situation: Situation) -> frozenset[CellKey]:
    """The engines of a group that was removed or renamed serve on until the others can, or need their GPUs."""
    groups = situation.desired.groups
    removed = [cell for cell in cells if cell.leader.group not in groups]
    if not removed:
        return frozenset()

    engines = situation.desired.engines(model)
    still_needed = (
        expects_requests(model, situation.desired)
        and not _successors_serve(engines, cells, situation)
        and not _successors_lack_room(engines, situation)
    )

    routers_are_called = selected_component(model, situation.snapshot) == "router"

    retired = set()
    for cell in removed:
        if routers_are_called and cell.leader.policy.is_router:
            continue
        if still_needed and cell.serving and cell.leader.policy.is_engine:
            continue
        retired.add(cell.key)
    return frozenset(retired)


def _successors_serve(engines: Sequence[GroupSpec], cells: Sequence[Cell], situation: Situation) -> bool:
    available = []
    for group in engines:
        for cell in staying(situation.cells, group.name):
            if cell.leader.generation == group.generation and is_available(group, cell, situation):
                available.append(cell)
    if not available:
        return False

    newest = engines[0].generation
    routers = [cell for cell in cells if cell.leader.policy.is_router and cell.leader.generation == newest]
    return generations.serves([*available, *routers], situation)


def _successors_lack_room(engines: Sequence[GroupSpec], situation: Situation) -> bool:
    snapshot = situation.snapshot
    for group in engines:
        if snapshot.is_over_quota(group.name):
            return True
        if any(is_stuck(cell, snapshot.now) for cell in staying(situation.cells, group.name)):
            return True
    return False
