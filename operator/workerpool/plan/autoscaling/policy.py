"""How many cells a group should have, as a function of samples of its load. The simulator runs the same `step`."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

UTILIZATION = 0.8
LONGEST_INTERVAL = 10.0  # Samples further apart than this leave a gap, in which anything may have happened.
QUEUE_SECONDS = 3.0  # A shorter queue is only requests waiting for the engine's next batch.


@dataclass(frozen=True)
class CellLoad:
    """One serving cell."""

    running: float
    waiting: float
    tokens: float
    """Since the last sample: prompt tokens for prefill, and generated tokens otherwise."""


@dataclass(frozen=True)
class Sample:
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
class Settings:
    min: int
    max: int
    role: Literal["regular", "prefill", "decode"]
    max_running: int
    """The engine's own limit, which stands in until a capacity is learned."""
    cold_start: float
    target: int | None = None
    idle_seconds: int | None = None


@dataclass(frozen=True)
class State:
    """Only `cells` and `capacity` need to survive a restart."""

    cells: int
    reason: str = ""
    capacity: float | None = None
    """What one cell achieves while it has a queue: prompt tokens a second for prefill, else running requests."""
    time: float | None = None
    active: float = 0.0
    queued: float = 0.0
    peaks: tuple[tuple[float, int], ...] = ()


def step(state: State, sample: Sample, settings: Settings) -> State:
    now = sample.time
    elapsed = 0.0 if state.time is None else now - state.time
    known = sample.complete and 0 < elapsed <= LONGEST_INTERVAL
    full = [cell for cell in sample.cells if cell.waiting and cell.running]
    queued = state.queued + elapsed if full and known else 0.0
    capacity = state.capacity
    if queued >= QUEUE_SECONDS:
        achieved = [cell.tokens / elapsed if settings.role == "prefill" else cell.running for cell in full]
        seen = sum(achieved) / len(achieved)
        if seen and (capacity is None or abs(seen - capacity) > capacity / 4):
            capacity = seen

    requests = sum(cell.running + cell.waiting for cell in sample.cells)
    if settings.role == "regular" or not sample.cells:
        requests += sample.outside
    if settings.role == "prefill" and capacity and not settings.target and elapsed > 0:
        need = sum(cell.tokens for cell in sample.cells) / elapsed / capacity
    else:
        learned = None if settings.role == "prefill" else capacity
        need = requests / (settings.target or learned or settings.max_running)
    busy = bool(requests or sample.outside or sample.arrivals or any(cell.tokens for cell in sample.cells))
    wanted = max(ceil(need / UTILIZATION), int(busy))

    window = max(60.0, 3 * settings.cold_start)
    idle_seconds = window if settings.idle_seconds is None else settings.idle_seconds
    active = now if busy or sample.starting or not known else state.active
    held = wanted if known else max(wanted, state.cells)
    peaks = (*((time, cells) for time, cells in state.peaks if cells > held and now - time < window), (now, held))
    if busy or now - active < idle_seconds:
        cells = max(wanted, min(state.cells, max(1, peaks[0][1])))
    else:
        cells = 0 if known and not sample.starting else state.cells
    cells = min(settings.max, max(settings.min, cells))
    reason = state.reason if cells == state.cells else f"{requests:.0f} requests in flight"
    return replace(
        state, cells=cells, reason=reason, capacity=capacity, time=now, active=active, queued=queued, peaks=peaks
    )
