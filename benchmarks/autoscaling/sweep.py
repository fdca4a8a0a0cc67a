"""Tunes each baseline and the oracle, and finds what each pays for a given attainment."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import log, sqrt
from pathlib import Path

from benchmarks.autoscaling.baselines import BASELINES
from benchmarks.autoscaling.fleet import Autoscaler, Outcome, Scenario, simulate
from benchmarks.autoscaling.oracle import oracle

ORACLE = "Oracle"
TARGETS = (1, 2, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 256)
BLOCK_SECONDS = (5, 20, 60, 600)
UTILIZATIONS = (0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 1.0, 1.25)
ENOUGH, HOPELESS = 0.999, 0.5  # Beyond these attainments, a sweep goes no further.
REFINEMENTS = 2

Curve = dict[float, Outcome]


class Runs:
    """Simulates one scenario. Outcomes are kept in `cache`, which must be deleted after a change to the simulator."""

    def __init__(self, name: str, scenario: Scenario, cache: Path | None) -> None:
        self.name, self.scenario, self.cache = name, scenario, cache
        lines = cache.read_text().splitlines() if cache and cache.exists() else []
        self.known = {key: Outcome(*figures) for key, *figures in map(json.loads, lines)}

    def outcome(self, label: str, autoscaler: Autoscaler) -> Outcome:
        key = f"{self.name}, {self.scenario.cold_start:g} s, {label}"
        if key not in self.known:
            outcome = self.known[key] = simulate(self.scenario, autoscaler)
            if self.cache:
                with self.cache.open("a") as file:
                    print(json.dumps([key, outcome.gpu_hours, outcome.attainment]), file=file)
        return self.known[key]

    def curve(self, label: str, make: Callable[[float], Autoscaler], grid: Sequence[float], near: float) -> Curve:
        """Walks the grid both ways from its middle, and then halves the step at which attainment falls below `near`."""
        curve: Curve = {}
        middle = len(grid) // 2
        for setting in reversed(grid[:middle]):
            curve[setting] = self.outcome(f"{label} {setting:g}", make(setting))
            if curve[setting].attainment > max(near, ENOUGH):
                break
        for setting in grid[middle:]:
            curve[setting] = self.outcome(f"{label} {setting:g}", make(setting))
            if curve[setting].attainment < min(near, HOPELESS):
                break
        for _ in range(REFINEMENTS):
            falls = [(a, b) for a, b in pairwise(sorted(curve)) if curve[a].attainment >= near > curve[b].attainment]
            for low, high in falls[-1:]:
                between = round(sqrt(low * high), 3)
                curve[between] = self.outcome(f"{label} {between:g}", make(between))
        return curve

    def frontiers(self, near: float) -> dict[str, list[Outcome]]:
        found = {name: list(self.curve(name, make, TARGETS, near).values()) for name, make in BASELINES.items()}
        curves = (self.curve(f"{ORACLE} {n} s", partial(oracle, n), UTILIZATIONS, near) for n in BLOCK_SECONDS)
        found[ORACLE] = [outcome for curve in curves for outcome in curve.values()]
        return {name: frontier(outcomes) for name, outcomes in found.items()}


def frontier(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The outcomes that no other beats on both counts, cheapest first."""
    best: list[Outcome] = []
    for outcome in sorted(outcomes, key=lambda outcome: (outcome.gpu_hours, -outcome.attainment)):
        if not best or outcome.attainment > best[-1].attainment:
            best.append(outcome)
    return best


def nines(attainment: float) -> float:
    """2 for 99% and 3 for 99.9%. Cost is far closer to linear in this than in the share itself."""
    return -log(max(1 - attainment, 1e-6), 10)


def cost(best: Sequence[Outcome], attainment: float) -> float | None:
    """The GPU-hours at which a frontier reaches `attainment`, or None if it never does."""
    if best[0].attainment >= attainment:
        return best[0].gpu_hours
    for low, high in pairwise(best):
        if high.attainment >= attainment:
            span = nines(high.attainment) - nines(low.attainment)
            share = (nines(attainment) - nines(low.attainment)) / span if span else 0
            return low.gpu_hours + share * (high.gpu_hours - low.gpu_hours)
    return None


@dataclass(frozen=True)
class Comparison:
    workload: str
    cold_start: int
    ours: Outcome
    frontiers: dict[str, list[Outcome]]

    def costs(self) -> dict[str, float]:
        """What each other autoscaler pays for our attainment, if it reaches it."""
        paid = {name: cost(best, self.ours.attainment) for name, best in self.frontiers.items()}
        return {name: hours for name, hours in paid.items() if hours}
