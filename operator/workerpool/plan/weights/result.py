"""What following downloads comes to."""

from dataclasses import dataclass, field

from workerpool.api.status import WeightsStatus
from workerpool.plan.core.result import Result
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class WantedPod:
    """A pod that should resolve a group's weights or, on a node, fetch them. download_pods.py keeps it."""

    group: GroupSpec
    node: str | None = None


@dataclass
class Downloads:
    result: Result = field(default_factory=Result)
    pods: list[WantedPod] = field(default_factory=list)
    statuses: list[WeightsStatus] = field(default_factory=list)  # what has been learned about each path
    held: set[str] = field(default_factory=set)  # the groups whose nodes do not have their new weights yet

    def add(self, other: "Downloads") -> None:
        self.result.add(other.result)
        self.pods += other.pods
        self.statuses += other.statuses
        self.held |= other.held
