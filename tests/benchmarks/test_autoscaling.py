"""The simulator against arithmetic, and each baseline against its documented rule. Arrivals are seeded."""

import ctypes
import itertools
import random
import subprocess
import sys
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.autoscaling import workloads
from benchmarks.autoscaling.baselines import BASELINES
from benchmarks.autoscaling.engine import Engine
from benchmarks.autoscaling.fleet import Autoscaler, Fleet, Outcome, Scenario, compiled, endpoint_constants, simulate
from benchmarks.autoscaling.oracle import oracle
from benchmarks.autoscaling.ours import OURS
from benchmarks.autoscaling.sweep import cost, frontier
from benchmarks.autoscaling.workloads import REQUEST, Workload, poisson, warmed
from testbed import paths
from workerpool.endpoint.choosing.choice import Candidate, choose_engine
from workerpool.endpoint.choosing.limit import Reading, next_limit

LENGTHS = np.array([(0, 500, 100), (0, 1000, 200), (0, 1500, 300)], REQUEST)


def fixed(cells):
    return Autoscaler(1, lambda fleet, scenario: itertools.repeat(cells))


def by_time(cells_at):
    return Autoscaler(1, lambda fleet, scenario: (cells_at(fleet.now) for _ in itertools.count()))


def listed(*requests, seconds=100, cold_start=30, initial=1, **engine):
    return Scenario(Workload(np.array(list(requests), REQUEST), seconds), cold_start, Engine(**engine), initial=initial)


def seeded(*rates, seconds_each=600):
    return Workload(poisson(np.array(rates), seconds_each, LENGTHS, seed=1), seconds_each * len(rates))


def observed(scenario, read):
    """What `read` finds at the end of a run with no scaling."""
    seen = []

    def decide(fleet, scenario):
        while True:
            seen.append(read(fleet))
            yield scenario.initial

    simulate(scenario, Autoscaler(scenario.workload.seconds, decide))
    return seen[-1]


def test_a_lone_request_takes_the_time_that_the_model_says():
    in_flight, tokens = observed(listed((1, 3000, 101)), lambda fleet: (fleet.flight_seconds, fleet.loads[2]))
    assert in_flight == pytest.approx(2 * 0.01 + 3000 * 0.0001 + 100 * 0.0101)
    assert tokens == pytest.approx(101)


def test_the_mean_batch_is_that_of_queueing_theory():
    # A second brings 4 * (1000 + 200) * 0.0001 = 0.48 s of work, and 4 * 200 * 0.01 = 8 s of steps that requests share.
    # Processor sharing then holds (8 + 0.48) / (1 - 0.48) requests.
    scenario = Scenario(seeded(4, seconds_each=20_000), 0, initial=1)
    assert observed(scenario, lambda fleet: fleet.flight_seconds / fleet.now) == pytest.approx(16.3, rel=0.05)


@pytest.mark.parametrize(
    ("scenario", "attainment"),
    [
        (listed((0, 1, 300), (0, 1, 300), max_running=2), 1),
        (listed((0, 1, 300), (0, 1, 300), max_running=1), 0.5),
        (listed((0, 1, 300), (0, 1, 300), max_running=1, initial=2), 1),
        (listed((0, 15_000, 1), (0, 15_000, 1)), 0.5),
        (listed((0, 1, 300), step_seconds=0.11), 0),
        (listed((99, 1, 1000)), 1),
    ],
)
def test_a_request_is_on_time_if_its_first_token_and_its_pace_are(scenario, attainment):
    assert simulate(scenario, fixed(scenario.initial)).attainment == attainment


def test_a_starting_cell_is_paid_for_and_serves_nothing():
    early, late = (listed((at, 1, 300), (at, 1, 300), max_running=1) for at in (30, 32))
    assert simulate(early, fixed(2)) == Outcome(pytest.approx(199 / 3600), 0.5, ((0, 1), (1, 2)))
    assert simulate(late, fixed(2)).attainment == 1


def test_a_draining_cell_is_paid_for_until_its_last_request_ends():
    outcome = simulate(listed((0, 1, 1000), (0, 1, 1000), initial=2), fixed(1))
    assert (outcome.gpu_hours * 3600, outcome.attainment) == (pytest.approx(100 + 10.1, abs=0.01), 1)


def test_shrinking_gives_up_a_starting_cell_first():
    outcome = simulate(listed((20, 1, 10)), by_time(lambda now: 2 if now < 11 else 1))
    assert (outcome.gpu_hours * 3600, outcome.attainment) == (pytest.approx(110), 1)


@pytest.mark.parametrize(("has_queue", "attainment"), [(True, 1), (False, 0.5)])
def test_only_with_our_queue_does_a_new_cell_take_a_request_that_already_waits(has_queue, attainment):
    scenario = listed((30, 1, 300), (30, 1, 300), max_running=1)
    assert simulate(scenario, replace(fixed(2), has_queue=has_queue)).attainment == attainment


def test_the_simulators_limit_is_the_endpoints():
    fleet, chance = Fleet(max_running=40, **endpoint_constants(40)), random.Random(0)
    for _ in range(2000):
        limit, running, waiting = chance.randint(1, 50), chance.randint(0, 40), max(0, chance.randint(-15, 15))
        rate = chance.expovariate(0.1)
        simulated = compiled().next_limit(ctypes.byref(fleet), limit, running, waiting, ctypes.c_double(rate))
        assert simulated == next_limit(limit, running + waiting, rate, [Reading(running, waiting, 40)], False)


def test_the_simulators_choice_is_the_endpoints():
    fleet, chance, cost = Fleet(**endpoint_constants(40)), random.Random(0), compiled().cost
    cost.restype, cost.argtypes = ctypes.c_double, [ctypes.c_void_p, *[ctypes.c_int] * 2, *[ctypes.c_double] * 3]
    for _ in range(500):
        prompt = chance.randint(1, 5000)
        engines = [[chance.randrange(most) for most in (20, 20_000, 100_000, 60_000)] for _ in range(4)]
        costs = [cost(ctypes.byref(fleet), prompt, *engine) for engine in engines]
        assert costs.index(min(costs)) == choose_engine(prompt, [Candidate(*engine, 0, 0) for engine in engines])


def test_the_warm_up_is_not_scored():
    scenario = Scenario(warmed(np.array([(1, 1, 10)], REQUEST), 60), 30, initial=1)
    outcome = simulate(scenario, fixed(1))
    assert (outcome.gpu_hours * 3600, outcome.attainment) == (pytest.approx(60), 1)


@dataclass
class Scripted:
    """A fleet whose requests in flight are given, however many cells it has."""

    serving: int
    starting: int = 0
    now: float = 0
    in_flight: int = 0
    flight_seconds: float = 0

    @property
    def replicas(self):
        return self.serving + self.starting

    def mean_per_pod(self):
        return self.in_flight / self.serving


def changes(name, initial, before, after, seconds, starts=True):
    """With a target of 10, the changes after `before` requests in flight become `after`."""
    autoscaler, fleet, found = BASELINES[name](10), Scripted(initial), []
    decisions = autoscaler.decide(fleet, listed((0, 1, 1)))
    while fleet.now < 1200 + seconds:
        fleet.in_flight = before if fleet.now < 1200 else after
        fleet.now += autoscaler.tick
        fleet.flight_seconds += fleet.in_flight * autoscaler.tick
        cells = max(1, next(decisions))
        if cells != fleet.replicas and fleet.now > 1200:
            found.append((fleet.now - 1200, cells))
        fleet.serving = cells if starts or fleet.now <= 1200 else min(cells, fleet.serving)
        fleet.starting = cells - fleet.serving
    return found


@pytest.mark.parametrize(
    ("name", "initial", "before", "after", "seconds", "starts", "expected"),
    [
        ("HPA", 4, 40, 43, 600, True, []),
        ("HPA", 1, 10, 100, 600, False, [(15, 4), (30, 8), (45, 10)]),
        ("HPA", 4, 40, 10, 600, True, [(300, 1)]),
        ("KPA", 2, 20, 80, 50, False, [(2, 4), (4, 6), (6, 8)]),
        ("KPA", 4, 40, 50, 600, True, [(2, 5)]),
        ("KPA", 4, 40, 10, 600, True, [(20, 3), (40, 2), (60, 1)]),
        ("KubeAI", 1, 10, 30, 900, True, [(10, 2), (310, 3)]),
        ("KubeAI", 2, 20, 10, 900, True, [(630, 1)]),
        ("APA", 2, 20, 200, 40, False, [(10, 3), (20, 6), (30, 12), (40, 24)]),
        ("APA repaired", 2, 20, 200, 40, False, [(10, 3), (20, 4), (30, 5), (40, 6)]),
        ("APA", 2, 20, 0, 600, True, [(90, 1)]),
        ("APA repaired", 2, 20, 0, 600, True, [(380, 1)]),
        ("Ray Serve", 1, 10, 40, 600, False, [(40, 4)]),
        ("Ray Serve", 4, 40, 10, 900, True, [(610, 1)]),
    ],
)
def test_each_baseline_follows_its_rule(name, initial, before, after, seconds, starts, expected):
    assert changes(name, initial, before, after, seconds, starts) == expected


def test_the_oracle_has_its_cells_ready_when_the_demand_comes():
    outcome = simulate(Scenario(seeded(4, 20, 4), 120, initial=1), oracle(600, 0.7))
    assert outcome.changes == ((0, 1), (480, 4), (1200, 1))
    assert outcome.attainment > 0.999


@pytest.mark.parametrize(
    "engine", [Engine(), Engine(step_seconds=0.005, request_seconds=0.0003), Engine(max_running=16)]
)
def test_the_policy_follows_a_wave_on_engines_that_it_knows_nothing_about(engine):
    rates = 20 - 10 * np.cos(np.linspace(0, 4 * np.pi, 120))
    scenario = Scenario(replace(seeded(*rates, seconds_each=60), warm_up=1200), 60, engine)
    ours, best = simulate(scenario, OURS), simulate(scenario, oracle(60, 0.8))
    assert ours.attainment > 0.98
    assert ours.gpu_hours < 1.3 * best.gpu_hours


def test_the_cost_of_an_attainment_is_read_from_the_frontier():
    best = frontier([Outcome(30, 0.999), Outcome(10, 0.9), Outcome(40, 0.95)])
    assert [cost(best, share) for share in (0.5, 0.99, 0.999, 0.9999)] == [10, pytest.approx(20), 30, None]


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks.autoscaling", *map(str, arguments)]
    return subprocess.run(command, cwd=paths.CHECKOUT, capture_output=True, text=True)


def test_the_command_prints_a_table_and_draws_a_plot(tmp_path):
    rows = [f"2023-01-01 00:{n // 120:02}:{n // 2 % 60:02}.1234567,1000,100" for n in range(600)]
    for name in ("conv", "code"):
        (tmp_path / workloads.AZURE.format(name)).write_text(
            "\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *rows])
        )
    assert f"has no {workloads.RATES}" in run(tmp_path).stderr
    (tmp_path / workloads.RATES).write_text("seconds,m-large\n0,100\n600,200\n")
    options = ("--workloads", "week-1", "code", "--cold-starts", 30, "--cache", tmp_path / "cache", "--jobs", 1)
    first, cached = run(tmp_path, *options), run(tmp_path, *options, "--plot", tmp_path / "plot.svg")
    assert [line.split(" | ")[:2] for line in first.stdout.splitlines()[2:]] == [
        ["| week-1", "30 s"],
        ["| code", "30 s"],
    ]
    assert cached.stdout == first.stdout
    assert {*BASELINES, "Oracle", "workerpool"} <= {
        each.text for each in ElementTree.parse(tmp_path / "plot.svg").iter()
    }


def test_another_models_week_keeps_its_shape_and_gets_the_mean_of_m_large(tmp_path):
    lengths = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-01-01 00:00:00,1000,100\n"
    (tmp_path / workloads.AZURE.format("conv")).write_text(lengths)
    (tmp_path / workloads.RATES).write_text("seconds,m-large,m-mid\n0,100,3000\n600,300,1000\n")
    mid = workloads.WORKLOADS["mid-week-1"](tmp_path)
    counts, _ = np.histogram(mid.requests["arrival"] - mid.warm_up, [0, 600, 1200])
    assert counts == pytest.approx([18_000, 6000], rel=0.05)
    with pytest.raises(ValueError, match="has no column m-small"):
        workloads.WORKLOADS["small-week-1"](tmp_path)


def test_the_policy_follows_a_change_in_the_lengths_of_requests():
    long_answers = np.array([(0, 200, 2000)], REQUEST)
    later = poisson(np.array([0, 6]), 1800, long_answers, seed=2)
    scenario = Scenario(Workload(np.concatenate([seeded(20, seconds_each=1800).requests, later]), 3600), 60)
    outcome = simulate(scenario, OURS)
    assert outcome.attainment > 0.98
    assert outcome.changes[-1][1] <= 3  # The work is that of 1.8 cells, though 200 requests are in flight.
