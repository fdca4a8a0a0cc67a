"""Draws the benchmark's figure as SVG."""

from collections.abc import Iterator, Sequence
from math import ceil

from benchmarks.autoscaling.plot import COLOURS, OURS, Panel, svg
from benchmarks.routing.peers import PEERS
from benchmarks.routing.sweep import ATTAINMENT, Comparison

LEGEND = {
    OURS: COLOURS[OURS],
    **dict(zip(PEERS, ("#999999", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9"), strict=True)),
}
MOST_LATE = 25  # percent


def _panel(each: Comparison, left: float, top: float) -> Iterator[str]:
    curves = {**each.peers, OURS: next(iter(each.ours.values()))}
    x_max = 1.1 * max(run.load for curve in curves.values() for run in curve.runs)
    panel = Panel(left, top, 400, 200, x_max, MOST_LATE)
    gap = ceil(x_max / 8)
    yield from panel.axes(each.workload, {x: str(x) for x in range(0, ceil(x_max), gap)})
    yield panel.line([(0, 100 * (1 - ATTAINMENT)), (x_max, 100 * (1 - ATTAINMENT))], "black", 1)
    for name, curve in curves.items():
        points = sorted((run.load, min(MOST_LATE, 100 * (1 - run.attainment))) for run in curve.runs)
        yield panel.line(points, LEGEND[name], 3 if name == OURS else 1.5)
        yield from (panel.dot(point, LEGEND[name], 2) for point in points)


def late_requests(comparisons: Sequence[Comparison]) -> str:
    body: list[str] = []
    for index, each in enumerate(comparisons):
        body += _panel(each, 45 + 460 * (index % 2), 90 + 260 * (index // 2))
    title = "Late requests in percent, against requests a second (for WEKA, conversations at once)"
    return svg(930, 65 + 260 * ceil(len(comparisons) / 2), title, LEGEND, body)
