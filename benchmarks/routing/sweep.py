"""Finds the most requests a second at which a rule meets the latency target, and tunes the other rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import TypeVar

from benchmarks.routing.fleet import Fleet, MakeRule, Outcome
from benchmarks.routing.ours import Ours
from benchmarks.routing.peers import PEERS
from benchmarks.routing.workloads import Workload

ATTAINMENT = 0.9
STEP = 1.25
HALVINGS = 3  # of the step, which leaves 3%
LOWEST_SHARE = 0.1  # of the usual load. A rule that fails there has no figure.

Setting = TypeVar("Setting")


@dataclass(frozen=True)
class Curve:
    runs: list[Outcome]
    passed: Outcome | None
    failed: Outcome

    @property
    def per_second(self) -> float:
        """Interpolated between the highest load that met the target and the next."""
        if not self.passed:
            return 0
        share = (self.passed.attainment - ATTAINMENT) / (self.passed.attainment - self.failed.attainment)
        return self.passed.per_second * (1 + share * (self.failed.load / self.passed.load - 1))


def search(workload: Workload, rule: MakeRule, load: float, halvings: int = HALVINGS) -> Curve:
    runs: list[Outcome] = []
    ends: dict[bool, Outcome] = {}  # by whether it passed

    def passes(load: float) -> bool:
        outcome = Fleet(workload, rule).run(max(1, round(load)) if workload.has_turns else load)
        runs.append(outcome)
        ends[outcome.attainment >= ATTAINMENT] = outcome
        return outcome.attainment >= ATTAINMENT

    while len(ends) < 2:
        if load < LOWEST_SHARE * workload.usual_load:
            return Curve(runs, None, ends[False])
        load *= STEP if passes(load) else 1 / STEP
    for _ in range(halvings):
        if workload.has_turns and ends[False].load - ends[True].load <= 1:
            break
        passes(sqrt(ends[True].load * ends[False].load))
    return Curve(runs, ends[True], ends[False])


def tune(workload: Workload, rules: Mapping[Setting, MakeRule]) -> tuple[Setting, float]:
    """The best setting and its load. One is only searched if it meets the target where the best so far fails."""
    best, *others = rules
    if not others:
        return best, workload.usual_load
    curve = search(workload, rules[best], workload.usual_load, 2)
    for setting in others:
        load = curve.failed.load
        if Fleet(workload, rules[setting]).run(load, hopeless=ATTAINMENT).attainment > ATTAINMENT:
            best, curve = setting, search(workload, rules[setting], load * STEP, 2)
    return best, (curve.passed or curve.failed).load


@dataclass(frozen=True)
class Comparison:
    workload: str
    settings: dict[str, tuple[float, ...]]
    peers: dict[str, Curve]
    ours: dict[int, Curve]  # by the count of replicas

    @property
    def best_peer(self) -> str:
        return max(self.peers, key=lambda name: self.peers[name].per_second)


def compare(name: str, tuning: Workload, reported: Workload, replicas: Sequence[int]) -> Comparison:
    each = Comparison(name, {}, {}, {})
    for peer, rules in PEERS.items():
        each.settings[peer], load = tune(tuning, rules)
        each.peers[peer] = search(reported, rules[each.settings[peer]], load)

    # Our first run is then at the best peer's limit, where the waits of the two can be compared.
    limit = each.peers[each.best_peer].passed
    for count in replicas:
        each.ours[count] = search(reported, partial(Ours, replicas=count), limit.load if limit else reported.usual_load)
    return each
