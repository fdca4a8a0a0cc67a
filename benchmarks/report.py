"""The table of results against their targets, and the plot."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from benchmarks.cases import SIZE
from benchmarks.rig import Figures

# What is shown, how it follows from one run's figures, and the most that it may be.
ROWS: list[tuple[str, Callable[[Figures], float], float | None]] = [
    ("The floor, in seconds", lambda f: f["floor"], None),
    ("A StatefulSet, over the floor", lambda f: f["statefulset"] / f["floor"], None),
    ("One pool of 1,024, over the floor", lambda f: f["one_pool"] / f["floor"], 1.1),
    ("128 pools of 8, over the floor", lambda f: f["many_pools"] / f["floor"], 1.25),
    ("Operator CPU for 1,024 workers, in seconds", lambda f: f["cpu"], None),
    ("CPU per worker at 2,048, over that at 256", lambda f: f["cpu_2048"] / 8 / f["cpu_256"], 1.3),
    ("Replacing a deleted pod, in milliseconds", lambda f: f["replacement"] * 1000, None),
    ("The same, over one bare creation", lambda f: f["replacement"] / f["bare_creation"], 8),
    ("A small pool's time, over that of the large one beside it", lambda f: f["small"] / f["large"], 1 / 3),
    ("Writes per pod, one pool", lambda f: f["writes"] / SIZE, 1.1),
    ("Writes per pod, 128 pools", lambda f: f["many_pools_writes"] / SIZE, 1.1),
    ("Writes in a restart with 2,048 workers, and at rest after it", lambda f: f["restart_writes"], 0),
    ("Peak memory at 1,024 workers, in MB", lambda f: f["memory"], 130),
    ("The same beside 5,000 unrelated pods", lambda f: f["memory_crowded"], 130),
    ("The same after 20 rounds of create and delete", lambda f: f["memory_churned"], 130),
    ("1,000 new pools: from the operator's start to the first pod, in seconds", lambda f: f["first_of_many"], None),
    ("The same, over that for one pool", lambda f: f["first_of_many"] / f["first_of_one"], 3),
    ("1,000 new pools: until all 10,000 workers run, in seconds", lambda f: f["all_running"], None),
    ("1,000 new pools: longest stall of the event loop, in seconds", lambda f: f["new_stall"], 1),
    ("1,000 new pools: peak memory, in MB", lambda f: f["new_memory"], 400),
    ("1,000 running pools: from a restart until all are reconciled, in seconds", lambda f: f["restart"], None),
    ("The same, over a bare list of their objects", lambda f: f["restart"] / f["bare_list"], 3),
    ("1,000 running pools: longest stall of the event loop, in seconds", lambda f: f["running_stall"], 1),
    ("1,000 running pools: peak memory, in MB", lambda f: f["running_memory"], 400),
    ("1,000 running pools: writes in the restart, and at rest after it", lambda f: f["running_writes"], 0),
]
BARS = {
    "floor": "Bare client (the floor)",
    "statefulset": "StatefulSet, no ports",
    "one_pool": "One pool",
    "many_pools": "128 pools of 8",
}


def table(runs: Sequence[Figures]) -> Iterator[str]:
    yield "| Measure | Median | Spread | Target |\n| --- | --- | --- | --- |"
    for title, measure, target in ROWS:
        values = []
        for run in runs:
            with contextlib.suppress(KeyError):  # Its case was not part of this run.
                values.append(measure(run))
        if not values:
            continue
        spread = f"{min(values):.3g} to {max(values):.3g}" if len(values) > 1 else "one run"
        verdict = (
            "" if target is None else f"at most {target:.3g}: {'met' if median(values) <= target else '**missed**'}"
        )
        yield f"| {title} | {median(values):.3g} | {spread} | {verdict} |"


def plot(runs: Sequence[Figures]) -> Iterator[str]:
    """An SVG with a bar for each median and a line for each spread."""
    scale = 380 / max(run.get(name, 0) for run in runs for name in BARS)
    yield '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="190" font-family="sans-serif" font-size="14">'
    yield '<rect width="640" height="190" fill="white"/>'
    yield '<text x="10" y="24" font-weight="bold">Seconds until 1,024 pods run on 128 simulated nodes</text>'
    for row, (name, title) in enumerate(BARS.items()):
        values, y = [run[name] for run in runs if name in run], 44 + 35 * row
        low, high = (180 + scale * value for value in (min(values), max(values)))
        colour = "#2b6cb0" if "pool" in name else "#a0aec0"
        yield f'<text x="170" y="{y + 17}" text-anchor="end">{title}</text>'
        yield f'<rect x="180" y="{y}" width="{scale * median(values):.0f}" height="24" fill="{colour}"/>'
        yield f'<path d="M{low:.0f} {y + 6}v12m0 -6H{high:.0f}m0 -6v12" stroke="black" fill="none"/>'
        yield f'<text x="{high + 8:.0f}" y="{y + 17}">{median(values):.1f}</text>'
    yield "</svg>\n"
