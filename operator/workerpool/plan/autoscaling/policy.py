"""How many cells a group should have, as a function of samples of its load. The simulator runs the same `step`.

capacity.py turns a sample into busy cells, and demand.py averages those. Here the group gets enough cells for that
demand at once, and gives them up only when no floor keeps them.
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
from workerpool.plan.autoscaling.demand import NONE, DemandEstimate, Usage, next_demand
from workerpool.plan.autoscaling.load import LoadSample, PolicySettings
from workerpool.plan.autoscaling.retest import Retest, limit_found, raise_when_due

# The first six were chosen in the simulator; see docs/benchmarks.md.
UTILIZATION = 0.95
SWINGS = 2.4  # The headroom, in standard deviations of demand,
MOST_HEADROOM = 0.75  # up to this share of its level.
FLOOR_SECONDS = 180.0  # How long a count is kept, unless ten cold starts are shorter.
BURST_FACTOR = 10  # Among bursts, it is kept up to so many times longer,
BURST_FALL = 0.5  # which is reached when demand's falls are this share of its mean.
SMALL_BATCH = 4
LONGEST_INTERVAL = 10.0  # Samples further apart than this leave a gap, in which anything may have happened.


class Floor(NamedTuple):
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
    floors: tuple[Floor, ...] = ()
    learned: Learned = Learned()
    demand: DemandEstimate | None = None


@dataclass(frozen=True)
class State:
    """Only `cells` and `capacity` need to survive a restart."""

    cells: int
    reason: str = ""
    capacity: float | None = None
    """What one cell achieves while it has a queue: prompt tokens a second for prefill, else running requests."""
    history: History = field(default=History(), repr=False)


def step(state: State, sample: LoadSample, settings: PolicySettings) -> State:
    past = state.history
    now = sample.time
    elapsed = max(0.0, now - past.time)
    known = sample.complete and elapsed <= LONGEST_INTERVAL

    # What can one cell do?
    capacity = state.capacity
    learned = past.learned
    if known:
        capacity, learned = _learn(capacity, learned, sample, elapsed, settings)

    # How many cells does the demand take?
    by_tokens = _by_tokens(sample, capacity, settings)
    usage = _usage(sample, elapsed, capacity, learned.slowdown.doubling, by_tokens, settings)
    demand = next_demand(past.demand, usage, min(elapsed, LONGEST_INTERVAL), sample.complete, settings.cold_start)
    asked = _is_asked(sample, usage)
    wanted = max(int(asked), min(_enough(demand), settings.max))
    if not by_tokens:  # A cell that would get no request is of no use.
        of_use = max(int(asked), state.cells, ceil(usage.running + usage.queued))
        wanted = min(wanted, of_use)

    # After a restart, a gap or a count that the operator raised, the cells stay until a whole window says otherwise.
    window = max(60.0, 3 * settings.cold_start)
    unsure = not known or state.cells > past.cells
    floors = past.floors
    if unsure:
        floors = _with_floor(floors, state.cells, now + window, now)
    floors = _with_floor(floors, wanted, now + _patience(demand, settings), now)

    # The group grows at once, and shrinks as far as its highest floor. Its last cell goes only when it is idle.
    kept = min(state.cells, max(1, floors[0].cells))
    cells = max(wanted, kept)
    if cells < state.cells and _may_slow_down(usage, cells, learned, settings):
        cells = state.cells - 1
        floors = _with_floor(floors, cells, now + window, now)

    active = past.active
    if asked or unsure or sample.starting:
        active = now
    idle = _is_idle(now - active, cells, window, settings)
    if idle:
        cells = 0
    cells = min(settings.max, max(settings.min, cells))

    # A test goes on only while the capacity is what keeps a cell, so that no step is taken before the last has shown.
    if known and wanted >= cells > max(1, settings.min):
        capacity, learned = _retest(capacity, learned, now, settings)

    reason = state.reason
    if cells != state.cells:
        reason = _reason(cells, usage, demand, idle, now - active, settings)
    return State(cells, reason, capacity, History(now, cells, active, floors, learned, demand))


def without_learning(state: State) -> State:
    """For cells that are not those that it learned from. The demand and the floors stay."""
    return replace(state, capacity=None, history=state.history._replace(learned=Learned()))


def _is_asked(sample: LoadSample, usage: Usage) -> bool:
    if usage.running or usage.queued or sample.outside or sample.arrivals:
        return True
    return any(cell.tokens for cell in sample.cells)


def _is_idle(quiet_seconds: float, cells: int, window: float, settings: PolicySettings) -> bool:
    if settings.idle_seconds is None:
        return quiet_seconds >= window and cells <= 1
    return quiet_seconds > 0 and quiet_seconds >= settings.idle_seconds


def _learn(
    capacity: float | None, learned: Learned, sample: LoadSample, elapsed: float, settings: PolicySettings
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


def _retest(
    capacity: float | None, learned: Learned, now: float, settings: PolicySettings
) -> tuple[float | None, Learned]:
    if not capacity or settings.target:
        return capacity, learned
    most: float = settings.max_running
    if settings.role == "prefill":
        most = inf
    capacity, retest = raise_when_due(capacity, learned.retest, now, settings.cold_start, most)
    return capacity, learned._replace(retest=retest)


def _by_tokens(sample: LoadSample, capacity: float | None, settings: PolicySettings) -> bool:
    """A prefill engine's gauges can miss requests that it finishes within one step, so its counter is the signal."""
    return settings.role == "prefill" and bool(capacity and sample.cells) and not settings.target


def _usage(
    sample: LoadSample,
    elapsed: float,
    capacity: float | None,
    doubling: float | None,
    by_tokens: bool,
    settings: PolicySettings,
) -> Usage:
    cells = sample.cells
    running = sum([cell.running for cell in cells])
    queued = sum([cell.waiting for cell in cells])
    if settings.role == "regular" or not cells:  # Else they may be waiting for the other role.
        queued += sample.outside

    limit: float = settings.max_running
    if settings.target:
        limit = settings.target
        doubling = None
    elif capacity and settings.role != "prefill":  # A prefill cell's capacity is not in requests.
        limit = capacity

    if by_tokens and capacity and elapsed:
        busy = sum([cell.tokens for cell in cells]) / elapsed / capacity
    else:
        busy = busy_cells(cells, limit, doubling)

    arrivals = 0.0
    if elapsed:
        arrivals = sample.arrivals / elapsed
    return Usage(busy, running, queued, arrivals, limit)


def _enough(demand: DemandEstimate) -> int:
    """The level with room for its usual swings, or the present demand or queue if either takes more."""
    headroom = min(SWINGS * sqrt(demand.variance), MOST_HEADROOM * demand.level)
    steady = (demand.level + headroom) / UTILIZATION
    return ceil(max(steady, demand.now, demand.with_queue) - 1e-6)


def _patience(demand: DemandEstimate, settings: PolicySettings) -> float:
    """How long a count is kept. Bursts are over before a new cell serves, so only cells left from the last can help."""
    seconds = min(FLOOR_SECONDS, 10 * settings.cold_start)
    in_burst = demand.now > demand.earlier and demand.usual > NONE
    if not in_burst:
        return seconds
    burstiness = min(1.0, demand.falls / (BURST_FALL * demand.usual) ** 2)
    return seconds * (1 + BURST_FACTOR * burstiness)


def _may_slow_down(usage: Usage, cells: int, learned: Learned, settings: PolicySettings) -> bool:
    """Whether fewer cells would run batches of a speed that is not known yet. Then they go one at a time."""
    if learned.slowdown.doubling is not None or settings.target or settings.role == "prefill":
        return False
    return usage.running > SMALL_BATCH * cells


def _with_floor(floors: tuple[Floor, ...], cells: int, until: float, now: float) -> tuple[Floor, ...]:
    """Drops those that are over or that another covers, which leaves one at most for each count, highest first."""
    higher = []
    lower = []
    for floor in floors:
        if floor.cells > cells:
            if floor.until > now:
                higher.append(floor)
        elif floor.cells == cells:
            until = max(until, floor.until)
        elif floor.until > until:
            lower.append(floor)
    return (*higher, Floor(until, cells), *lower)


def _reason(
    cells: int, usage: Usage, demand: DemandEstimate, idle: bool, quiet_seconds: float, settings: PolicySettings
) -> str:
    if idle:
        return f"no request for {quiet_seconds:.0f} s"

    work = max(demand.now, demand.level, demand.with_queue)
    figures = f"{usage.running:.0f} running and {usage.queued:.0f} waiting, work for {work:.1f} cells"
    enough = _enough(demand)
    if cells == settings.max and enough > cells:
        return f"at the maximum, with {figures}"
    if cells == settings.min and enough < cells:
        return f"at the minimum, with {figures}"
    return figures
