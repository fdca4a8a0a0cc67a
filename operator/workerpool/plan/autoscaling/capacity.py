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
POINT_SAMPLES = 10
POINT_REQUEST_SECONDS = 50.0
RECENT_POINTS = 10
LINE_POINTS = 120
ESTIMATES = 360
STALE_POINTS = 360


class Queue(NamedTuple):
    """A run of samples in which some cell has been full."""

    samples: int = 0
    seconds: float = 0.0
    achieved: float = 0.0
    largest_batch: float = 0.0
    """It fades with time, and outlasts the run."""
    found_limit: bool = False
    """Whether the last sample completed a run in which cells did no more than their capacity."""


def learn_running(
    capacity: float | None,
    queue: Queue,
    cells: tuple[CellLoad, ...],
    seconds: float,
    max_running: int,
    tested: float | None,
) -> tuple[float | None, Queue]:
    """The requests that a cell runs at once. `tested` is a limit that retest.py is looking for."""
    batch = max([cell.running for cell in cells], default=0)
    largest = max(batch, queue.largest_batch * exp(-seconds / FADE_SECONDS))
    if batch > (capacity or max_running) * (1 + TOLERANCE):
        capacity = batch

    # A queue behind a batch that is still growing, or that has lately been larger, is not caused by the batch's size.
    least = (1 - TOLERANCE) * largest
    most = ceil(queue.largest_batch)
    achieved = []
    for cell in cells:
        if least <= cell.running <= most and (_has_queue(cell) or _stops_at(tested, cell)):
            achieved.append(cell.running * seconds)
    return _learn(capacity, queue, achieved, seconds, largest)


def learn_prompt_speed(
    capacity: float | None, queue: Queue, cells: tuple[CellLoad, ...], seconds: float
) -> tuple[float | None, Queue]:
    """The prompt tokens that a cell reads in a second. A cell that beats the figure corrects it, even with no queue."""
    beaten = (capacity or inf) * seconds * (1 + TOLERANCE)
    achieved = [cell.tokens for cell in cells if _has_queue(cell) or cell.tokens > beaten]
    return _learn(capacity, queue, achieved, seconds)


def _has_queue(cell: CellLoad) -> bool:
    return cell.waiting > cell.running / 4


def _stops_at(tested: float | None, cell: CellLoad) -> bool:
    """A test takes away so little that its queue is short, and must end at the first sign of it."""
    return tested is not None and cell.waiting > 0 and cell.running >= (1 - TOLERANCE) * tested


def _learn(
    capacity: float | None, queue: Queue, achieved: list[float], seconds: float, largest_batch: float = 0.0
) -> tuple[float | None, Queue]:
    if not achieved:
        return capacity, Queue(largest_batch=largest_batch)

    total = queue.achieved + sum(achieved) / len(achieved)
    queue = Queue(queue.samples + 1, queue.seconds + seconds, total, largest_batch)
    if min(queue.samples, queue.seconds) < QUEUE_SECONDS:
        return capacity, queue

    measured = round(queue.achieved / queue.seconds)
    found_limit = not capacity or measured <= capacity * (1 + TOLERANCE)
    differs = not capacity or abs(measured - capacity) > TOLERANCE * capacity
    if measured and differs:
        capacity = measured
    return capacity, Queue(largest_batch=largest_batch, found_limit=found_limit)


class Point(NamedTuple):
    """Sums over the cells and a few seconds, which give one time for a token at one size of batch."""

    samples: int = 0
    tokens: float = 0.0
    running: float = 0.0
    running_squared: float = 0.0


class Line(NamedTuple):
    """The means and covariances that fit a line through the time for a token (y) against the size of the batch (x)."""

    points: int = 0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    def through(self, x: float, y: float, memory: int) -> "Line":
        points = min(self.points + 1, memory)
        weight = 1 / points
        dx = x - self.x
        dy = y - self.y

        xx = (1 - weight) * (self.xx + weight * (dx * dx))
        xy = (1 - weight) * (self.xy + weight * (dx * dy))
        yy = (1 - weight) * (self.yy + weight * (dy * dy))
        return Line(points, self.x + weight * dx, self.y + weight * dy, xx, xy, yy)

    def intercept(self) -> float | None:
        """None unless it explains over half of the variance, or the batches vary widely and it is flat."""
        batches_vary = self.xx > (self.x / 20) ** 2
        if self.points < 5 or not batches_vary:
            return None

        explains_half = self.xy > 0 and self.xy**2 > self.xx * self.yy / 2
        if explains_half:
            return max(0.0, self.y - self.x * self.xy / self.xx)

        batches_vary_widely = self.xx > (self.x / 3) ** 2
        is_flat = self.yy < (self.y / 10) ** 2
        if batches_vary_widely and is_flat:
            return self.y
        return None


class Slowdown(NamedTuple):
    """The time for a token in an empty cell depends on the model and the GPU, and is learned over an hour. What a batch
    adds to it depends on the lengths of the requests, and is taken from the last minutes."""

    doubling: float | None = None
    """The batch at which a token takes twice as long as in an empty cell. None while the points do not show it."""
    empty: float = 0.0
    estimates: int = 0
    line: Line = Line()
    recent: Line = Line()
    stale: int = 0
    """The points since the last estimate."""


def learn_slowdown(point: Point, last: Slowdown, cells: tuple[CellLoad, ...], seconds: float) -> tuple[Point, Slowdown]:
    _, tokens, running, squared = point
    for cell in cells:
        if cell.tokens:  # A hung or paused engine says nothing about speed.
            tokens += cell.tokens
            running += cell.running * seconds
            squared += cell.running**2 * seconds

    if point.samples + 1 < POINT_SAMPLES or running < POINT_REQUEST_SECONDS:
        return Point(point.samples + 1, tokens, running, squared), last
    return Point(), _fit(last, squared / running, running / tokens)


def _fit(last: Slowdown, batch: float, token_seconds: float) -> Slowdown:
    line = last.line.through(batch, token_seconds, LINE_POINTS)
    recent = last.recent.through(batch, token_seconds, RECENT_POINTS)

    empty = last.empty
    estimates = last.estimates
    stale = last.stale + 1
    intercept = line.intercept()
    if intercept is not None:
        estimates = min(estimates + 1, ESTIMATES)
        empty += (intercept - empty) / estimates
        stale = 0

    if not estimates:
        return Slowdown(None, empty, estimates, line, recent, stale)
    # Steady batches cannot correct a wrong estimate. Without one, cells go one at a time, which varies the batches.
    if stale >= STALE_POINTS:
        return Slowdown()

    doubling = inf
    if recent.y > empty:
        doubling = max(1.0, recent.x * empty / (recent.y - empty))
    return Slowdown(doubling, empty, estimates, line, recent, stale)


def busy_cells(cells: tuple[CellLoad, ...], limit: float, doubling: float | None) -> float:
    """The sum of each cell's speed in tokens, as a share of its speed with `limit` requests."""
    slope = 0.0
    if doubling:
        slope = 1 / doubling
    speed = sum([cell.running / (1 + slope * cell.running) for cell in cells])
    return speed * (1 + slope * limit) / limit
