"""The rollout of a whole pool: each model by models.py, and each other group by groups.py."""

from collections.abc import Collection

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout.groups import RolloutPlan, roll_group
from workerpool.plan.core.rollout.models import belongs_to, roll_model
from workerpool.plan.core.rollout.situation import Situation
from workerpool.plan.core.routing.routers import Routing


def roll_pool(
    desired: Desired, cells: Cells, routing: Routing, held: Collection[str], memory: Memory, snapshot: Snapshot
) -> RolloutPlan:
    """The groups in `held` are scaled, but give up no cell for their new revision yet."""
    situation = Situation(desired, cells, routing, memory, held, snapshot)
    rollout = RolloutPlan(retired=_retire_removed_groups(desired, cells))

    for model in desired.models:
        rollout.add(roll_model(model, situation))

    for group in desired.groups.values():
        if not group.policy.rolls_with_model:
            rollout.add(roll_group(group, situation))
    return rollout


def _retire_removed_groups(desired: Desired, cells: Cells) -> frozenset[CellKey]:
    """The engines and routers of a model that stays are left to models.py, whatever has become of their groups."""
    models = desired.models
    retired = set()
    for name in cells:
        if name in desired.groups:
            continue
        for cell in staying(cells, name):
            if not belongs_to(cell, models):
                retired.add(cell.key)
    return frozenset(retired)
