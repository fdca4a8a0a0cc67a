"""The rollout of a whole pool: each model by generations.py, and each other group by groups.py."""

from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout import dry_run, generations, groups
from workerpool.plan.core.rollout.groups import Rollout, Situation
from workerpool.plan.core.routing.routers import Routing
from workerpool.plan.sizing import Desired
from workerpool.plan.weights import downloads


def roll_pool(desired: Desired, cells: Cells, routing: Routing, memory: Memory, snapshot: Snapshot) -> Rollout:
    unproven, dry_runs = dry_run.check_new_revisions(desired, cells, snapshot)
    for group in (group for group in desired.groups.values() if group.weights):
        old = (
            cell
            for cell in staying(cells, group.name)
            if cell.leader.cell in group.indexes and not cell.is_current(group)
        )
        fetched, outputs = downloads.prefetch(
            desired.blueprint, group, old if group.settings.group.rollout.type == "Rolling" else (), snapshot
        )
        unproven, dry_runs = unproven if fetched else unproven | {group.name}, [*dry_runs, *outputs]
    situation = Situation(desired, cells, routing, memory, unproven, snapshot)
    # The engines and routers of a model that stays are left to generations.py, whatever has become of their groups.
    removed = (cell for name in cells if name not in desired.groups for cell in staying(cells, name))
    retired = frozenset(cell.key for cell in removed if not generations.belongs_to(cell, desired.models))
    rollout = Rollout(retired=retired, outputs=dry_runs)
    for model in desired.models:
        rollout = rollout.plus(generations.roll_model(model, situation))
    for group in desired.groups.values():
        if not group.policy.rolls_with_model:
            rollout = rollout.plus(groups.roll_group(group, situation))
    return rollout
