"""The rollout of a whole pool: each model by generations.py, and each other group by groups.py."""

from collections.abc import Collection

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.rollout import generations, groups
from workerpool.plan.core.rollout.groups import Rollout, Situation
from workerpool.plan.core.routing.routers import Routing


def roll_pool(
    desired: Desired, cells: Cells, routing: Routing, held: Collection[str], memory: Memory, snapshot: Snapshot
) -> Rollout:
    """The groups in `held` are scaled, but give up no cell for their new revision yet."""
    situation = Situation(desired, cells, routing, memory, held, snapshot)
    # The engines and routers of a model that stays are left to generations.py, whatever has become of their groups.
    removed = (cell for name in cells if name not in desired.groups for cell in staying(cells, name))
    retired = frozenset(cell.key for cell in removed if not generations.belongs_to(cell, desired.models))
    rollout = Rollout(retired=retired)
    for model in desired.models:
        rollout = rollout.plus(generations.roll_model(model, situation))
    for group in desired.groups.values():
        if not group.policy.rolls_with_model:
            rollout = rollout.plus(groups.roll_group(group, situation))
    return rollout
