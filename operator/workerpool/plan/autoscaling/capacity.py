"""Learns what one cell can do, and from that how busy the cells are.

A cell is limited in two ways. It runs only so many requests at once, which shows when it has a queue. And the requests
of a batch slow each other, so that on a GPU a quarter of that limit can already take nine tenths of the cell.
"""

from math import ceil, exp, inf
from typing import NamedTuple

from workerpool.plan.autoscaling.load import CellLoad

QUEUE_SECONDS = 4.0  # A shorter queue is only requests waiting for their prompts to be read.
TOLERANCE = 0.15  # The capacity is stored in the status, so a smaller change is not worth a write.
FADE_SECONDS = 1800.0
POINT_SECONDS = 10.0
POINTS = 360


class Queue(NamedTuple):
    """A run of samples in which some cell has been full."""

    samples: int = 0
    seconds: float = 0.0
    achieved: float = 0.0
    largest_batch: float = 0.0
    """It fades with time, and outlasts the run."""


def learn_running(
    capacity: float | None, queue: Queue, cells: tuple[CellLoad, ...], seconds: float, max_running: int
) -> tuple[float | None, Queue]:
    """The requests that a cell runs at once."""
    batch, before = max([cell.running for cell in cells], default=0), queue.largest_batch
    largest = max(batch, before * exp(-seconds / FADE_SECONDS))
    if batch > (capacity or max_running) * (1 + TOLERANCE):
        capacity = batch
    # A queue behind a batch that is still growing, or that has lately been larger, is not caused by the batch's size.
    least, most = (1 - TOLERANCE) * largest, ceil(before)
    full = [cell.running * seconds for cell in cells if _has_queue(cell) and least <= cell.running <= most]
    return _learn(capacity, queue, full, seconds, largest)


def learn_prompt_speed(
    capacity: float | None, queue: Queue, cells: tuple[CellLoad, ...], seconds: float
) -> tuple[float | None, Queue]:
    """The prompt tokens that a cell reads in a second. A cell that beats the figure corrects it, even with no queue."""
    beaten = (capacity or inf) * seconds * (1 + TOLERANCE)
    return _learn(capacity, queue, [cell.tokens for cell in cells if _has_queue(cell) or cell.tokens > beaten], seconds)


def _has_queue(cell: CellLoad) -> bool:
    return cell.waiting > cell.running / 4


def _learn(
    capacity: float | None, queue: Queue, achieved: list[float], seconds: float, largest_batch: float = 0.0
) -> tuple[float | None, Queue]:
    if achieved:
        total = queue.achieved + sum(achieved) / len(achieved)
        queue = Queue(queue.samples + 1, queue.seconds + seconds, total, largest_batch)
        if min(queue.samples, queue.seconds) < QUEUE_SECONDS:
            return capacity, queue
        seen = round(queue.achieved / queue.seconds)
        if seen and (not capacity or abs(seen - capacity) > TOLERANCE * capacity):
            capacity = seen
    return capacity, Queue(largest_batch=largest_batch)


class Point(NamedTuple):
    """Sums over the cells and a few seconds, which give one time for a token at one size of batch."""

    seconds: float = 0.0
    tokens: float = 0.0
    running: float = 0.0
    running_squared: float = 0.0


class Slowdown(NamedTuple):
    """A line, fitted by least squares, through the time for a token (y) against the size of the batch (x)."""

    doubling: float | None = None
    """The batch at which a token takes twice as long as in an empty cell. None while the points do not show it."""
    points: int = 0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0


def learn_slowdown(point: Point, line: Slowdown, cells: tuple[CellLoad, ...], seconds: float) -> tuple[Point, Slowdown]:
    _, tokens, running, squared = point
    for cell in cells:
        if cell.tokens:  # A hung or paused engine says nothing about speed.
            tokens += cell.tokens
            running += cell.running * seconds
            squared += cell.running**2 * seconds
    if point.seconds + seconds < POINT_SECONDS or running < 5 * POINT_SECONDS:
        return Point(point.seconds + seconds, tokens, running, squared), line
    return Point(), _fit(line, squared / running, running / tokens)


def _fit(line: Slowdown, batch: float, token_seconds: float) -> Slowdown:
    points = min(line.points + 1, POINTS)
    new, old = 1 / points, 1 - 1 / points
    dx, dy = batch - line.x, token_seconds - line.y
    x, y = line.x + new * dx, line.y + new * dy
    xx, xy, yy = old * (line.xx + new * dx * dx), old * (line.xy + new * dx * dy), old * (line.yy + new * dy * dy)
    doubling = line.doubling
    if points >= 5 and xx > (x / 20) ** 2:
        if xy > 0 and xy * xy > xx * yy / 2:  # The line explains over half of the variance.
            doubling = max(1.0, y * xx / xy - x)
        elif doubling is None and xx > (x / 3) ** 2:
            doubling = inf
    return Slowdown(doubling, points, x, y, xx, xy, yy)


def busy_cells(cells: tuple[CellLoad, ...], limit: float, doubling: float | None) -> float:
    """The sum of each cell's speed in tokens, as a share of its speed with `limit` requests."""
    slope = 1 / doubling if doubling else 0.0
    return sum([cell.running / (1 + slope * cell.running) for cell in cells]) * (1 + slope * limit) / limit
