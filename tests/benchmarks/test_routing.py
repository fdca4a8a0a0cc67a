"""The routing simulator against arithmetic, and once from a generated workload to its tables."""

from dataclasses import replace
from functools import partial
from math import inf
from xml.etree import ElementTree

import pytest

from benchmarks.routing import plot, report
from benchmarks.routing.engine import Engine, Job, Model
from benchmarks.routing.fleet import Fleet
from benchmarks.routing.ours import Ours
from benchmarks.routing.peers import PEERS
from benchmarks.routing.sweep import Comparison, search
from benchmarks.routing.workloads import shared_prompts

MODEL = Model(0.01, 0.001, 1e-6, 1e-4, 0, memory_tokens=5000)


def job(number, prefix):
    return Job(number, [(prefix, 3000), (-1 - number, 200)], tokens=3100, output=100)


def test_an_engine_takes_the_time_that_its_model_says_and_forgets_a_prefix_from_its_end():
    engine, jobs, ends = Engine(MODEL), [job(0, 1), job(1, 2), job(2, 1)], []
    for each in jobs:
        engine.take(each, 0)
    while engine.due < inf:
        now = engine.due
        ends += [now for _ in engine.advance()[1]]
    assert ends[0] == pytest.approx(2 * 0.01 + 3100 * 1e-4 + 99 * (0.01 + 0.001 + 3150 * 1e-6))
    assert [each.cached for each in jobs] == [0, 0, 5000 - 3200]
    assert (len(ends), engine.memory.held) == (3, 0)


def test_our_queue_finds_shared_prompts_that_round_robin_reads_again():
    workload = shared_prompts(0, groups=25, count=250)
    workload = replace(workload, model=replace(workload.model, memory_tokens=60_000), usual_load=2)
    ours = search(workload, partial(Ours, replicas=2), 4, halvings=0)
    peers = {name: search(workload, next(iter(rules.values())), 2, halvings=0) for name, rules in PEERS.items()}
    assert ours.per_second > 1.3 * peers["Round robin"].per_second > 0
    assert ours.passed.cached_share > 0.6 > peers["Round robin"].passed.cached_share

    comparisons = [Comparison("shared", dict.fromkeys(PEERS, ()), peers, {2: ours})]
    assert f"| workerpool, 2 replicas | {ours.per_second:.3g}, " in "\n".join(report.rates(comparisons))
    assert f"{peers[comparisons[0].best_peer].passed.first_token_p99:.2f} s" in "\n".join(report.waits(comparisons))
    assert set(PEERS) <= {each.text for each in ElementTree.fromstring(plot.late_requests(comparisons)).iter()}


def test_a_conversations_turn_waits_for_the_last_answer():
    workload = shared_prompts(0, count=40)
    turns = [turn for (turn,) in workload.conversations]
    fleet = Fleet(replace(workload, conversations=[turns], has_turns=True), Ours)
    assert fleet.run(1).attainment == 1
    assert all(b.arrived - a.first_token > 10 for a, b in zip(fleet.calls, fleet.calls[1:], strict=False))
