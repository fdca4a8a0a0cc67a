"""How many cells a group should have, as a function of samples of its load. The simulator runs the same `step`.

capacity.py turns a sample into busy cells, and demand.py averages those. Here the group gets enough cells for that
demand at once, and gives them up only when no hold is left on them.
"""

from dataclasses import dataclass, field, replace
from math import ceil, inf, sqrt
from typing import NamedTuple

from workerpool.plan.autoscaling.capacity import (
    Point,
    Queue,
    Slowdown,
    busy_cells,
    learn_prompt_speed,
    learn_running,
    learn_slowdown,
)
from workerpool.plan.autoscaling.demand import NONE, Demand, Usage, next_demand
from workerpool.plan.autoscaling.load import CellLoad, Sample, Settings
from workerpool.plan.autoscaling.retest import Retest, limit_found, raise_when_due

__all__ = ["CellLoad", "Sample", "Settings", "State", "step", "without_learning"]

# The first six were chosen in the simulator; see docs/autoscaling-benchmark.md.
UTILIZATION = 0.95
SWINGS = 2.4  # The headroom, in standard deviations of demand,
MOST_HEADROOM = 0.75  # up to this share of its level.
HOLD_SECONDS = 180.0  # How long a count is kept, unless ten cold starts are shorter.
BURST_HOLDS = 10  # Among bursts, it is kept up to so many times longer,
BURST_FALL = 0.5  # which is reached when demand's falls are this share of its mean.
SMALL_BATCH = 4
LONGEST_INTERVAL = 10.0  # Samples further apart than this leave a gap, in which anything may have happened.


class Hold(NamedTuple):
    """The group does not shrink below `cells` before `until`."""

    until: float
    cells: int


class Learned(NamedTuple):
    queue: Queue = Queue()
    point: Point = Point()
    slowdown: Slowdown = Slowdown()
    retest: Retest = Retest()


class History(NamedTuple):
    """What is kept between steps, and found out again after a restart."""

    time: float = -inf
    cells: int = 0
    active: float = -inf
    holds: tuple[Hold, ...] = ()
    learned: Learned = Learned()
    demand: Demand | None = None


@dataclass(frozen=True)
class State:
    """Only `cells` and `capacity` need to survive a restart."""

    cells: int
    reason: str = ""
    capacity: float | None = None
    """What one cell achieves while it has a queue: prompt tokens a second for prefill, else running requests."""
    history: History = field(default=History(), repr=False)


def step(state: State, sample: Sample, settings: Settings) -> State:
    past, now = state.history, sample.time
    elapsed = max(0.0, now - past.time)
    known = sample.complete and elapsed <= LONGEST_INTERVAL
    capacity, learned = state.capacity, past.learned
    if known:
        capacity, learned = _learn(capacity, learned, sample, elapsed, settings)
    usage = _usage(sample, elapsed, capacity, learned.slowdown.doubling, settings)
    demand = next_demand(past.demand, usage, min(elapsed, LONGEST_INTERVAL), sample.complete, settings.cold_start)

    asked = _is_asked(sample, usage)
    wanted = max(int(asked), min(_enough(demand), settings.max))
    if not _by_tokens(sample, capacity, settings):  # A cell that would get no request is of no use.
        wanted = min(wanted, max(int(asked), state.cells, ceil(usage.running + usage.queued)))

    # After a restart, a gap or a count that the operator raised, the cells stay until a whole window says otherwise.
    window = max(60.0, 3 * settings.cold_start)
    unsure = not known or state.cells > past.cells
    holds = _with(past.holds, Hold(now + window, state.cells), now) if unsure else past.holds
    holds = _with(holds, Hold(now + _patience(demand, settings), wanted), now)
    cells = max(wanted, min(state.cells, max(1, holds[0].cells)))
    if cells < state.cells and learned.slowdown.doubling is None and _may_slow_down(usage, cells, settings):
        cells = state.cells - 1
        holds = _with(holds, Hold(now + window, cells), now)

    active = now if asked or unsure or sample.starting else past.active
    idle = _is_idle(now - active, cells, window, settings)
    cells = min(settings.max, max(settings.min, 0 if idle else cells))

    # A test goes on only while the capacity is what keeps a cell, so that no step is taken before the last has shown.
    if known and wanted >= cells > max(1, settings.min):
        capacity, learned = _retest(capacity, learned, now, settings)

    reason = state.reason
    if cells != state.cells:
        reason = _reason(cells, usage, demand, now - active if idle else None, settings)
    return State(cells, reason, capacity, History(now, cells, active, holds, learned, demand))


def without_learning(state: State) -> State:
    """For cells that are not those that it learned from. The demand and the holds stay."""
    return replace(state, capacity=None, history=state.history._replace(learned=Learned()))


def _is_asked(sample: Sample, usage: Usage) -> bool:
    if usage.running or usage.queued or sample.outside or sample.arrivals:
        return True
    return any(cell.tokens for cell in sample.cells)


def _is_idle(quiet_seconds: float, cells: int, window: float, settings: Settings) -> bool:
    if settings.idle_seconds is None:
        return quiet_seconds >= window and cells <= 1
    return quiet_seconds > 0 and quiet_seconds >= settings.idle_seconds


def _learn(
    capacity: float | None, learned: Learned, sample: Sample, elapsed: float, settings: Settings
) -> tuple[float | None, Learned]:
    if not elapsed or settings.target:
        return capacity, learned
    queue, point, slowdown, retest = learned
    if settings.role == "prefill":
        capacity, queue = learn_prompt_speed(capacity, queue, sample.cells, elapsed)
    else:
        capacity, queue = learn_running(capacity, queue, sample.cells, elapsed, settings.max_running, retest.tested)
        point, slowdown = learn_slowdown(point, slowdown, sample.cells, elapsed)
    if queue.found_limit:
        retest = limit_found(retest, sample.time)
    return capacity, Learned(queue, point, slowdown, retest)


def _retest(capacity: float | None, learned: Learned, now: float, settings: Settings) -> tuple[float | None, Learned]:
    if not capacity or settings.target:
        return capacity, learned
    most = inf if settings.role == "prefill" else settings.max_running
    capacity, retest = raise_when_due(capacity, learned.retest, now, settings.cold_start, most)
    return capacity, learned._replace(retest=retest)


def _by_tokens(sample: Sample, capacity: float | None, settings: Settings) -> bool:
    """A prefill engine's gauges can miss requests that it finishes within one step, so its counter is the signal."""
    return settings.role == "prefill" and bool(capacity and sample.cells) and not settings.target


def _usage(sample: Sample, elapsed: float, capacity: float | None, doubling: float | None, settings: Settings) -> Usage:
    cells, prefill = sample.cells, settings.role == "prefill"
    running, queued = sum([cell.running for cell in cells]), sum([cell.waiting for cell in cells])
    if settings.role == "regular" or not cells:  # Else they may be waiting for the other role.
        queued += sample.outside
    limit = settings.target or (None if prefill else capacity) or settings.max_running
    if capacity and elapsed and _by_tokens(sample, capacity, settings):
        busy = sum([cell.tokens for cell in cells]) / elapsed / capacity
    else:
        busy = busy_cells(cells, limit, None if settings.target else doubling)
    return Usage(busy, running, queued, sample.arrivals / elapsed if elapsed else 0.0, limit)


def _enough(demand: Demand) -> int:
    """The level with room for its usual swings, or the present demand or queue if either takes more."""
    steady = (demand.level + min(SWINGS * sqrt(demand.variance), MOST_HEADROOM * demand.level)) / UTILIZATION
    return ceil(max(steady, demand.now, demand.with_queue) - 1e-6)


def _patience(demand: Demand, settings: Settings) -> float:
    """How long a count is kept. Bursts are over before a new cell serves, so only cells left from the last can help."""
    in_burst = demand.now > demand.earlier and demand.usual > NONE
    burstiness = min(1.0, demand.falls / (BURST_FALL * demand.usual) ** 2) if in_burst else 0.0
    return min(HOLD_SECONDS, 10 * settings.cold_start) * (1 + BURST_HOLDS * burstiness)


def _may_slow_down(usage: Usage, cells: int, settings: Settings) -> bool:
    """Whether fewer cells would run batches of a speed that is not known yet. Then they go one at a time."""
    return not settings.target and settings.role != "prefill" and usage.running > SMALL_BATCH * cells


def _with(holds: tuple[Hold, ...], new: Hold, now: float) -> tuple[Hold, ...]:
    """Drops those that are over or that another covers, which leaves one at most for each count, highest first."""
    higher = [hold for hold in holds if hold.until > now and hold.cells > new.cells]
    until = max([hold.until for hold in holds if hold.cells == new.cells] + [new.until])
    return (*higher, Hold(until, new.cells), *[hold for hold in holds if hold.cells < new.cells and hold.until > until])


def _reason(cells: int, usage: Usage, demand: Demand, idle: float | None, settings: Settings) -> str:
    if idle is not None:
        return f"no request for {idle:.0f} s"
    work = max(demand.now, demand.level, demand.with_queue)
    figures = f"{usage.running:.0f} running and {usage.queued:.0f} waiting, work for {work:.1f} cells"
    if cells == settings.max and _enough(demand) > cells:
        return f"at the maximum, with {figures}"
    return f"at the minimum, with {figures}" if cells == settings.min and _enough(demand) < cells else figures
