"""What the policy is told about a group."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CellLoad:
    """One serving cell."""

    running: float
    waiting: float
    tokens: float
    """Since the last sample: prompt tokens for prefill, and generated tokens otherwise."""


@dataclass(frozen=True)
class LoadSample:
    time: float
    cells: tuple[CellLoad, ...]
    starting: int
    outside: float
    """Requests held at the endpoint, or in flight and on no engine."""
    arrivals: float
    """Requests that reached the endpoint since the last sample."""
    complete: bool = True
    """False when a source did not answer, so that the figures are only a lower bound."""


@dataclass(frozen=True)
class PolicySettings:
    min: int
    max: int
    role: Literal["regular", "prefill", "decode"]
    max_running: int
    """The engine's own limit, which stands in until a capacity is learned."""
    cold_start: float
    target: int | None = None
    """Overrides the capacity, in running requests."""
    idle_seconds: int | None = None
