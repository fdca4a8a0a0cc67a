"""The groups that should exist in this pass, and all else that features tell the core about them.

plan/desired.py fills it in. Later steps see the blueprint only as it is here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workerpool.plan.core import reasons
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Stop:
    """Why no group should run."""

    reason: str  # for the conditions
    cause: str  # for the event of each group that is scaled to zero
    note: str  # for `workerpool diff`


SUSPENDED = Stop(reasons.SUSPENDED, "the pool is suspended", "suspended")


@dataclass(frozen=True)
class FailureKind:
    """A way to fail that a feature finds, and that takes longer to show than a crash.

    An engine that is kept out of routing for such a reason cannot finish its requests, and is not waited for.
    """

    forgiven_seconds: int  # a successor that has been ready for this long starts the count of failures again
    steady_seconds: int  # a successor that has been ready for this long on another node is known to work


FailureKinds = Mapping[str, FailureKind]  # by reason, which `Stalled` then gives as it is


@dataclass(frozen=True)
class Desired:
    # Its groups have their sizes. A stopped pool keeps their Services, budgets and stable ports.
    blueprint: Blueprint
    stopped: Stop | None = None
    # The elastic groups, each with the cells that it must have. Any more may come, go or wait for room without a
    # change in the conditions.
    elastic: Mapping[str, int] = field(default_factory=dict)
    # Why a group has its size, where that is not because the spec asks for it.
    size_causes: Mapping[str, str] = field(default_factory=dict)
    # Groups whose names begin with one of these get no event when they are scaled or rolled.
    silent_prefixes: tuple[str, ...] = ()
    # The groups whose pods cannot be made yet.
    blocked: Collection[str] = ()
    # The nodes that each group's new cells would rather have.
    preferred_nodes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The groups that can spare no pod for now, and from which voluntary evictions are kept.
    in_use: Collection[str] = ()
    failure_kinds: FailureKinds = field(default_factory=dict)
    # If it is set, all other groups are left out, for a feature that asks the core about this one alone.
    only: GroupSpec | None = None

    @cached_property
    def groups(self) -> Mapping[str, GroupSpec]:
        """The blueprint's groups, or none while the pool is stopped."""
        if self.stopped:
            return {}
        if self.only:
            return {self.only.name: self.only}
        return self.blueprint.groups

    @property
    def models(self) -> list[str]:
        """The `model` label of every track that has engines."""
        return list(dict.fromkeys(group.model for group in self.groups.values() if group.policy.is_engine))

    @property
    def stable_models(self) -> list[str]:
        """Those of `models` that clients ask for. Only they count toward the pool's readiness."""
        return [model for model in self.models if self.engines(model)[0].track == "stable"]

    def engines(self, model: str) -> list[GroupSpec]:
        return [group for group in self.groups.values() if group.model == model and group.policy.is_engine]

    def routers(self, model: str) -> GroupSpec | None:
        for group in self.groups.values():
            if group.model == model and group.policy.is_router:
                return group
        return None

    def fewest(self, group: GroupSpec) -> int:
        """The ready cells that a group needs in order to be complete."""
        return self.elastic.get(group.name, group.cells)

    def can_spare(self, cells: Cells) -> frozenset[str]:
        """The elastic groups that have their fewest cells on nodes, and so can do without another."""
        found = set()
        for name, fewest in self.elastic.items():
            placed = sum(not cell.unplaced for cell in staying(cells, name))
            if placed >= fewest:
                found.add(name)
        return frozenset(found)
