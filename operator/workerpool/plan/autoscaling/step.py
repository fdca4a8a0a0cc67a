"""Gives each autoscaled group its cells. sizes.py chooses them, and failed_starts.py has run before."""

import math
from dataclasses import dataclass, field, replace

from workerpool.api.status import FailedStart
from workerpool.plan.autoscaling.failed_starts import Review
from workerpool.plan.autoscaling.sizes import Sized, size_model
from workerpool.plan.autoscaling.state import AutoscalingState
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint


@dataclass
class Scaling:
    blueprint: Blueprint  # what should run, with the chosen cells
    failed_starts: dict[str, FailedStart] = field(default_factory=dict)  # by model
    sized: dict[str, Sized] = field(default_factory=dict)  # by group
    elastic: dict[str, int] = field(default_factory=dict)  # the `min` of each group that may do with so few
    result: Result = field(default_factory=Result)

    @property
    def state(self) -> AutoscalingState:
        sizes = {name: sized.status for name, sized in self.sized.items()}
        return AutoscalingState(sizes, self.failed_starts)

    @property
    def capacities(self) -> dict[tuple[str, str], int]:
        """The requests that a cell runs at once, by its group and the revision that this was learned on."""
        found = {}
        for name, sized in self.sized.items():
            status = sized.status
            if status.capacity and status.revision and self.blueprint.groups[name].role != "prefill":
                found[name, status.revision] = math.ceil(status.capacity)
        return found

    @property
    def size_causes(self) -> dict[str, str]:
        return {name: sized.status.reason for name, sized in self.sized.items()}


def size_groups(review: Review, cells: Cells, memory: Memory, snapshot: Snapshot) -> Scaling:
    blueprint = review.blueprint
    scaling = Scaling(blueprint, review.failed)
    scaling.result.add(review.result)
    for model in blueprint.spec.models:
        if not any(group.autoscale for group in blueprint.engines(model.name)):
            continue
        sized_model = size_model(model, blueprint, review.starts, cells, memory, snapshot)
        scaling.sized.update(sized_model.groups)
        scaling.result.add(sized_model.result)
    if not scaling.sized:
        return scaling

    groups = dict(blueprint.groups)
    for name, sized in scaling.sized.items():
        group = groups[name].with_indexes(sized.status.cells)
        groups[name] = group
        # Until its model has served, the pool waits for every cell that the group starts with.
        if group.autoscale and (memory.has_served(group.model) or not group.cells):
            scaling.elastic[name] = group.autoscale.min
    scaling.blueprint = replace(blueprint, groups=groups)
    return scaling
