"""How many cells each group should have in this pass. Later steps see the blueprint only as this step returns it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from workerpool.plan.autoscaling.sizes import Sized, Starts, size_model
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Output
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Desired:
    blueprint: Blueprint  # Its groups have their sizes. A stopped pool keeps their Services, budgets and stable ports.
    groups: Mapping[str, GroupSpec]  # the blueprint's groups, or none while the pool is stopped
    stopped: str | None = None  # if no group should run, the reason that the conditions give
    autoscaled: Mapping[str, Sized] = field(default_factory=dict)
    # The autoscaled groups whose cells beyond `min` may come, go or wait for room without a change in the conditions.
    # A group is not among them before its model first serves.
    elastic: frozenset[str] = frozenset()
    outputs: Sequence[Output] = ()

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(group.model for group in self.groups.values() if group.policy.is_engine))

    def engines(self, model: str) -> list[GroupSpec]:
        return [group for group in self.groups.values() if group.model == model and group.policy.is_engine]

    def routers(self, model: str) -> GroupSpec | None:
        return next((group for group in self.groups.values() if group.model == model and group.policy.is_router), None)

    def fewest(self, group: GroupSpec) -> int:
        """The ready cells that a group needs in order to be complete."""
        return group.autoscale.min if group.autoscale and group.name in self.elastic else group.cells

    def can_spare(self, cells: Cells) -> frozenset[str]:
        """The elastic groups that have their `min` on nodes, and so can do without another cell."""
        placed = {name: sum(not cell.unplaced for cell in staying(cells, name)) for name in self.elastic}
        return frozenset(name for name, count in placed.items() if count >= self.fewest(self.groups[name]))


def size_groups(blueprint: Blueprint, starts: Starts, cells: Cells, memory: Memory, snapshot: Snapshot) -> Desired:
    """A group has the size that the spec or the autoscaler asks for, unless the pool is suspended or shut down."""
    if stopped := why_stopped(blueprint, snapshot):
        return Desired(blueprint, {}, stopped)
    groups, autoscaled, elastic, outputs = dict(blueprint.groups), dict[str, Sized](), set[str](), list[Output]()
    for model in blueprint.spec.models:
        if any(group.autoscale for group in blueprint.engines(model.name)):
            sized, more = size_model(model, blueprint, starts, cells, memory, snapshot)
            outputs += more
            for each in sized:
                name = each.status.group
                groups[name], autoscaled[name] = groups[name].with_indexes(each.status.cells), each
                elastic |= {name} if memory.has_served(model.name) or not groups[name].cells else set()
    blueprint = replace(blueprint, groups=groups) if autoscaled else blueprint
    return Desired(blueprint, blueprint.groups, None, autoscaled, frozenset(elastic), outputs)


def why_stopped(blueprint: Blueprint, snapshot: Snapshot) -> str | None:
    if blueprint.spec.suspend:
        return "Suspended"
    # Only the result that the API server holds counts: were it lost with the pods, the job would run again.
    job, stored = blueprint.job, snapshot.stored.job
    if job and job.shutdown_after_finish and stored and stored.finished and stored.run_id == job.run_id:
        return "JobFinished"
    return None
