import math
import random
from collections import Counter

import pytest

from benchmarks.canaries import Fault, releases
from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Comparison, Results
from workerpool.api.serving import Canary
from workerpool.plan.canary import comparison
from workerpool.plan.canary.comparison import OVERTIME_SECONDS, add, judge, needs_probes

DEFAULTS = Canary()
DURATION = DEFAULTS.duration_seconds
LATE = DURATION + OVERTIME_SECONDS
WORSE, PROMOTE, WAIT = "worse", "promote", "wait"


def bucket(seconds):
    return round(BUCKETS_PER_DOUBLING * math.log2(seconds))


def results(requests, errors=0, first=(0.125,), between=(0.03125,)):
    """The replies take the given times in turn."""

    def histogram(times):
        return Counter(bucket(times[reply % len(times)]) for reply in range(requests - errors)) if times else {}

    return Results(requests=requests, errors=errors, first_token=histogram(first), between_tokens=histogram(between))


def decision(counted, settings=DEFAULTS, elapsed=DURATION):
    verdict = judge(counted, settings, elapsed)
    assert not (verdict.worse and verdict.enough)
    return WORSE if verdict.worse else PROMOTE if verdict.enough else WAIT


GOOD = results(2700)
CASES = {
    "nothing yet": (Results(), Results(), WAIT),
    "the same": (GOOD, results(300), PROMOTE),
    "one answer too few": (GOOD, results(299), WAIT),
    "faster": (GOOD, results(300, first=[0.01], between=[0.01]), PROMOTE),
    "errors within the tolerance": (GOOD, results(400, 4), PROMOTE),
    "errors beyond it that may be chance": (GOOD, results(400, 8), WAIT),
    "a fifth fail": (GOOD, results(50, 10), WORSE),
    "the first three fail": (results(27), results(3, 3), WAIT),
    "the first ten fail": (results(90), results(10, 10), WORSE),
    "both fail alike": (results(9000, 1800), results(1000, 200), PROMOTE),
    "the canary mends a broken revision": (results(2700, 2700), results(300), PROMOTE),
    "both are broken": (results(9000, 9000), results(1000, 1000), WAIT),
    "nothing is known of the stable revision": (Results(), results(1000), WAIT),
    "nor is a canary blamed without it": (Results(), results(1000, 500), WAIT),
    "no reply was timed": (GOOD, results(1000, first=[], between=[]), WAIT),
    "embeddings have no time between tokens": (results(2700, between=[]), results(300, between=[]), PROMOTE),
    "replies that are not streamed": (results(2700, first=[]), results(300, first=[]), PROMOTE),
    "a fifth slower": (GOOD, results(300, first=[0.15], between=[0.037]), PROMOTE),
    "slower to the first token": (GOOD, results(50, first=[0.25]), WORSE),
    "slower between tokens": (GOOD, results(50, between=[0.0625]), WORSE),
    "a few huge prompts": (GOOD, results(300, first=[0.125] * 19 + [60]), PROMOTE),
    "somewhat longer queues": (GOOD, results(1000, first=[0.125] * 3 + [0.25]), PROMOTE),
    "a quarter wait very long": (GOOD, results(1000, first=[0.125] * 3 + [4]), WORSE),
    "a quarter decode slowly": (GOOD, results(1000, between=[0.03125] * 3 + [0.0625]), WORSE),
}


@pytest.mark.parametrize("case", CASES)
def test_clients_requests_and_probes_are_judged_alike(case):
    stable, canary, expected = CASES[case]
    assert decision(Comparison(stable=stable, canary=canary)) == expected
    assert decision(Comparison(stable_probes=stable, canary_probes=canary)) == expected


@pytest.mark.parametrize(
    ("canary", "setting"),
    [(results(300, 30), {"errorTolerance": "15%"}), (results(300, first=[0.25]), {"latencyTolerance": "150%"})],
)
def test_a_wider_tolerance_accepts_what_the_default_refuses(canary, setting):
    counted = Comparison(stable=GOOD, canary=canary)
    assert (decision(counted), decision(counted, Canary.model_validate(setting))) == (WORSE, PROMOTE)


@pytest.mark.parametrize(("tolerance", "answers"), [("0%", 3000), ("0.5%", 600), ("5%", 60), ("100%", 60)])
def test_the_sample_that_promotion_needs_follows_from_the_tolerance(tolerance, answers):
    settings = Canary.model_validate({"errorTolerance": tolerance, "latencyTolerance": "0%"})
    decisions = [decision(Comparison(stable=GOOD, canary=results(n)), settings) for n in (answers - 1, answers)]
    assert decisions == [WAIT, PROMOTE]


def test_good_probes_do_not_hide_what_happens_to_clients():
    probes = {"stable_probes": results(600, first=[0.01]), "canary_probes": results(600, first=[0.01])}
    assert decision(Comparison(stable=results(450), canary=results(50), **probes)) == PROMOTE
    assert decision(Comparison(stable=results(450), canary=results(50, first=[0.5]), **probes)) == WORSE
    assert decision(Comparison(stable=results(81), canary=results(9, 9), **probes)) == WORSE
    assert decision(Comparison(stable=results(81), canary=results(9, 2), **probes)) == WAIT
    assert decision(Comparison(stable=results(81), canary=results(9, 1), **probes)) == PROMOTE


def test_many_slow_requests_in_a_moment_are_not_yet_a_slow_release():
    counted = Comparison(stable=results(9000), canary=results(1000, first=[2]))
    assert [decision(counted, elapsed=seconds) for seconds in (0, 3, 15)] == [WAIT, WAIT, WORSE]


def test_a_doubt_that_lasts_counts_against_the_canary_unless_it_rests_on_a_handful_of_requests():
    many = Comparison(stable=GOOD, canary=results(400, 8))
    assert [decision(many, elapsed=seconds) for seconds in (LATE - 1, LATE)] == [WAIT, WORSE]
    few = Comparison(stable=results(81), canary=results(9, 2), stable_probes=GOOD, canary_probes=GOOD)
    assert [decision(few, elapsed=seconds) for seconds in (LATE - 1, LATE)] == [WAIT, PROMOTE]
    assert decision(Comparison(), elapsed=10 * LATE) == WAIT


def test_a_verdict_gives_the_figures():
    counted = Comparison(stable=GOOD, canary=results(50, 10, first=[2]), stable_probes=results(1))
    verdict = judge(counted, DEFAULTS, 60)
    slow = "requests' median time to first token was 2.0 s against 125 ms"
    sample = "the canary had 50 requests against 2700 and 0 probes against 1 on the old revision"
    assert verdict.worse == f"{sample}; 20.0% of requests failed against 0.0%; {slow}"
    assert verdict.figures.startswith(f"{verdict.worse}; requests' median time between tokens was 31.2 ms against")
    waiting = judge(Comparison(), DEFAULTS, 60).figures
    assert waiting == "the canary had 0 requests against 0 on the old revision; promotion needs 300 good answers"


@pytest.mark.parametrize(
    ("stable", "canary", "elapsed", "expected"),
    [
        (0, 0, 9, False),
        (0, 0, 10, True),
        (900, 100, 100, False),
        (900, 99, 100, True),
        (0, 100, 100, True),
        (2700, 299, 10 * DURATION, True),
        (2700, 300, 10 * DURATION, False),
    ],
)
def test_probes_are_needed_when_the_sample_will_be_too_small(stable, canary, elapsed, expected):
    assert needs_probes(Comparison(stable=results(stable), canary=results(canary)), DEFAULTS, elapsed) == expected


def test_the_counts_of_replicas_add_up():
    one = Comparison(stable=results(3, 1), canary_probes=results(2, first=[1]))
    other = Comparison(stable=results(4, 2), canary_probes=results(2, first=[4]))
    assert add([one, other]) == Comparison(stable=results(7, 3), canary_probes=results(4, first=[1, 4]))
    assert add([]) == Comparison()


def test_looking_after_every_request_keeps_to_the_risk(monkeypatch):
    """At a risk high enough to be seen. An ordinary test at 20% would sooner or later fail nearly every time."""
    monkeypatch.setattr(comparison, "RISK", 0.2)
    chance, missed = random.Random(0), 0
    for _ in range(300):
        hits = 0
        for sample in range(1, 300):
            hits += chance.random() < 0.3
            if not comparison._plausible(0.3, hits / sample, sample):
                missed += 1
                break
    assert 0.05 < missed / 300 <= 0.2


@pytest.mark.parametrize("rate", [0, 3, 30])
def test_in_simulation_an_identical_release_is_promoted(rate):
    outcomes = releases(2, rate, Fault())
    assert {outcome.end for outcome in outcomes} == {"promoted"}
    assert min(outcome.seconds for outcome in outcomes) >= DURATION


@pytest.mark.parametrize("rate", [0.3, 30])
@pytest.mark.parametrize("fault", [Fault(errors=0.2), Fault(slowdown=3)])
def test_in_simulation_a_bad_release_is_rolled_back_before_it_harms_a_twentieth_of_the_requests(fault, rate):
    outcomes = releases(3, rate, fault)
    assert {outcome.end for outcome in outcomes} == {"rolled back"}
    assert max(outcome.harmed for outcome in outcomes) < 0.05
