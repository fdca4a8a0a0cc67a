"""What the autoscaler asks of the endpoint and the engines."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.plan.autoscaling.load import PolicySettings
from workerpool.plan.core.observed.snapshot import Request, Worker
from workerpool.specs.engine_api import EngineApi


@dataclass(frozen=True)
class GroupToSize:
    name: str
    settings: PolicySettings
    cells: int  # The policy begins from these two.
    capacity: float | None
    serving: tuple[Worker, ...]  # leaders
    starting: int
    revision: str | None = None  # What was learned holds only for this one.


@dataclass(frozen=True)
class Recommendation:
    cells: int
    reason: str
    capacity: float | None
    known: bool  # whether every source of the last sample answered
    least_busy: tuple[int, ...] = ()  # the serving cells in the order in which to give them up, if some are to go
    revision: str | None = None  # that `capacity` was learned on
    overloaded: bool = False  # whether requests have been waiting while all of its `max` of cells serve


@dataclass(frozen=True)
class MeasureDemand(Request[Mapping[str, Recommendation]]):
    """Samples a model's demand at the endpoint and at its engines, and takes each group through the policy's `step`."""

    model: str
    groups: tuple[GroupToSize, ...] = field(default=(), compare=False)
    engines: tuple[tuple[Worker, EngineApi], ...] = field(default=(), compare=False)  # all that may have requests
