"""Draws the benchmark's two figures as SVG."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10

from benchmarks.autoscaling.fleet import Outcome
from benchmarks.autoscaling.sweep import ORACLE, Comparison, nines

OURS = "workerpool"
COLOURS = {
    OURS: "#0050c8",
    ORACLE: "black",
    "HPA": "#e69f00",
    "KPA": "#009e73",
    "KubeAI": "#d55e00",
    "APA": "#999999",
    "APA repaired": "#cc79a7",
    "Ray Serve": "#56b4e9",
}
SHARES = (0.5, 0.9, 0.99, 0.999, 0.9999)
Point = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    left: float
    top: float
    width: float
    height: float
    x_max: float
    y_max: float

    def at(self, x: float, y: float) -> Point:
        across = min(x / self.x_max, 1)
        return round(self.left + across * self.width, 1), round(self.top + (1 - y / self.y_max) * self.height, 1)

    def axes(self, title: str, x_ticks: Mapping[float, str]) -> Iterator[str]:
        yield text((self.left, self.top - 10), title, 'font-weight="bold"')
        power = 10 ** floor(log10(self.y_max / 2.5))
        gap = next(power * n for n in (1, 2, 5, 10) if self.y_max / (power * n) <= 8)
        for y in (gap * n for n in range(int(self.y_max / gap) + 1)):
            yield self.line([(0, y), (self.x_max, y)], "#e4e4e4", 1)
            yield text((self.left - 6, self.at(0, y)[1] + 4), f"{y:,g}", 'text-anchor="end"')
        for x, label in x_ticks.items():
            yield self.line([(x, 0), (x, self.y_max)], "#e4e4e4", 1)
            yield text((self.at(x, 0)[0], self.top + self.height + 16), label, 'text-anchor="middle"')

    def line(self, points: Iterable[Point], colour: str, width: float) -> str:
        path = " ".join("{},{}".format(*self.at(*point)) for point in points)
        return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'

    def dot(self, point: Point, colour: str, radius: float) -> str:
        return '<circle cx="{}" cy="{}" r="{}" fill="{}"/>'.format(*self.at(*point), radius, colour)


def text(at: Point, words: str, style: str = "") -> str:
    return f'<text x="{at[0]}" y="{at[1]}" {style}>{words}</text>'


def svg(width: float, height: float, title: str, legend: Mapping[str, str], body: Iterable[str]) -> str:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        text((12, 22), title, 'font-size="15" font-weight="bold"'),
    ]
    left = 18
    for name, colour in legend.items():
        lines += [f'<circle cx="{left}" cy="42" r="5" fill="{colour}"/>', text((left + 9, 46), name)]
        left += 36 + 7 * len(name)
    return "\n".join([*lines, *body, "</svg>", ""])


def _point(outcome: Outcome) -> Point:
    return nines(outcome.attainment), outcome.gpu_hours


def _frontiers(each: Comparison, left: float, top: float, y_max: float) -> Iterator[str]:
    panel = Panel(left, top, 250, 200, nines(SHARES[-1]), y_max)
    yield from panel.axes(f"{each.workload}, {each.cold_start} s", {nines(s): f"{100 * s:g}%" for s in SHARES})
    for name, best in each.frontiers.items():
        points = [_point(outcome) for outcome in best]
        shown = points[: 1 + sum(x < panel.x_max for x, _ in points)]
        yield panel.line(shown, COLOURS[name], 1.5)
        yield from (panel.dot(point, COLOURS[name], 2) for point in shown)
    yield panel.dot(_point(each.ours), COLOURS[OURS], 5.5)


def costs(comparisons: Sequence[Comparison]) -> str:
    """A row for each workload and a column for each cold start."""
    rows = list(dict.fromkeys(each.workload for each in comparisons))
    columns = sorted({each.cold_start for each in comparisons})
    body: list[str] = []
    for each in comparisons:
        row = (other for other in comparisons if other.workload == each.workload)
        y_max = max(o.gpu_hours for other in row for best in (*other.frontiers.values(), [other.ours]) for o in best)
        left, top = 55 + 315 * columns.index(each.cold_start), 90 + 260 * rows.index(each.workload)
        body += _frontiers(each, left, top, 1.03 * y_max)
    title = "GPU-hours against the share of requests within the latency target, by trace and cold start"
    return svg(max(960, 15 + 315 * len(columns)), 65 + 260 * len(rows), title, COLOURS, body)


def replicas(real: Outcome, simulated: Outcome, seconds: int) -> str:
    panel = Panel(40, 85, 700, 200, seconds, 1 + max(cells for _, cells in real.changes + simulated.changes))
    body = list(panel.axes("Cells, serving or starting", {t: f"{t} s" for t in range(0, seconds + 1, 60)}))
    legend = {"Real cluster": "#e69f00", "Simulator": COLOURS[OURS]}
    for outcome, colour, width in zip((real, simulated), legend.values(), (5, 1.5), strict=True):
        ends = [time for time, _ in outcome.changes[1:]] + [seconds]
        steps = (((time, cells), (end, cells)) for (time, cells), end in zip(outcome.changes, ends, strict=True))
        body.append(panel.line((point for step in steps for point in step), colour, width))
    return svg(770, 315, "The same requests on the real cluster and in the simulator", legend, body)
