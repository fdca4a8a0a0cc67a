"""How long a group's cells take from getting a node to being ready."""

from collections.abc import Iterable

from workerpool.plan.core.observed.cells import Cell

ASSUMED_COLD_START_SECONDS = 60
JUST_READY_SECONDS = 60
LONGEST_COLD_START_SECONDS = 3600  # The startup probe allows no more, so a longer time is from a lapse in readiness.


def measure_cold_start(cells: Iterable[Cell], last: int | None, is_changing: bool, now: float) -> int | None:
    """The quickest counts, since a slower cell may have had to download.

    A lapse in readiness looks like a slow start, so only a cell that is known to have just started raises the figure.
    """
    times = []
    for cell in cells:
        leader = cell.leader
        if not cell.ready or not cell.ready_since or not leader.placed or leader.restarts:
            continue

        has_just_started = is_changing and cell.ready_since >= now - JUST_READY_SECONDS
        longest = LONGEST_COLD_START_SECONDS
        if last and not has_just_started:
            longest = last

        seconds = max(1, round(cell.ready_since - leader.placed))
        if seconds <= longest:
            times.append(seconds)
    return min(times, default=last)
