"""What the policy is told about a group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    """Requests held at the endpoint, or in flight and on no engine. Those that the cells count as waiting are not."""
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


def with_queued(cells: Sequence[CellLoad], queued: float) -> tuple[CellLoad, ...]:
    """The cells as they would look if the requests that wait for them at the endpoint waited in them.

    The endpoint keeps an engine's own queue short, and a queue is what shows a cell's capacity.
    """
    return tuple(replace(cell, waiting=cell.waiting + queued / len(cells)) for cell in cells)


def part_of_queue(cells: Sequence[CellLoad], engines: int, settings: PolicySettings) -> float:
    """How much of the endpoint's queue waits for these cells, which are among so many engines of their model."""
    if not cells:
        return 0
    if settings.role == "regular":
        return len(cells) / engines
    # A request needs both roles, and waits for the one that is full.
    is_full = any(cell.waiting > 0 or cell.running >= settings.max_running for cell in cells)
    return float(is_full)
