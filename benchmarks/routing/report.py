"""The benchmark's tables, as Markdown."""

from collections.abc import Iterator, Sequence
from math import prod

from benchmarks.routing.fleet import Outcome
from benchmarks.routing.peers import PEERS
from benchmarks.routing.sweep import Comparison, Curve

GAIN, WORST_LOSS = 0.2, -0.05  # The goal.


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for row in (head, ["---"] * len(head), *rows):
        yield f"| {' | '.join(row)} |"
    yield ""


def _mean(curves: Sequence[Curve]) -> float:
    return float(prod(curve.per_second for curve in curves) ** (1 / len(curves)))


def _rate(per_second: float) -> str:
    return f"{per_second:.3g}" if per_second else "-"


def _gain(ours: float, best: float, goal: float) -> str:
    if not best:
        return "-"
    gain = ours / best - 1
    return f"{gain:+.1%}" + ("" if gain >= goal else " (miss)")


def rates(comparisons: Sequence[Comparison]) -> Iterator[str]:
    rows = []
    means = {name: _mean([each.peers[name] for each in comparisons]) for name in PEERS}
    for name, mean in means.items():
        cells = [f"{_rate(each.peers[name].per_second)} {_setting(each.settings[name])}" for each in comparisons]
        rows.append([name, *map(str.strip, cells), _rate(mean)])

    for count in comparisons[0].ours:
        cells = []
        for each in comparisons:
            ours, best = each.ours[count].per_second, each.peers[each.best_peer].per_second
            cells.append(f"{_rate(ours)}, {_gain(ours, best, WORST_LOSS)}")
        mean = _mean([each.ours[count] for each in comparisons])
        name = "workerpool" if count == 1 else f"workerpool, {count} replicas"
        rows.append([name, *cells, f"{_rate(mean)}, {_gain(mean, max(means.values()), GAIN)}"])
    return _table(("Rule", *(each.workload for each in comparisons), "Geometric mean"), rows)


def _setting(setting: Sequence[float]) -> str:
    return f"({', '.join(map(str, setting))})" if setting else ""


def _wait_cells(outcome: Outcome | None) -> list[str]:
    if not outcome or not outcome.per_second:
        return ["-"] * 4
    waits = outcome.first_token_median, outcome.first_token_p99, outcome.first_token_longest
    return [*(f"{seconds:.2f} s" for seconds in waits), f"{outcome.cached_share:.0%}"]


def waits(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """At the highest load at which the best peer met the target."""
    rows = []
    for each in comparisons:
        rows.append([each.workload, each.best_peer, *_wait_cells(each.peers[each.best_peer].passed)])
        rows.append(["", "workerpool", *_wait_cells(next(iter(each.ours.values())).runs[0])])
    return _table(("Workload", "Rule", "Median first token", "99th percentile", "Longest", "Tokens cached"), rows)
