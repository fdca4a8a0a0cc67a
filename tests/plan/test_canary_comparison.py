import math
import random
from collections import Counter
from statistics import mean

import pytest

from benchmarks.canaries.engines import FAULTS, Fault
from benchmarks.canaries.release import releases
from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Comparison, Results, Times
from workerpool.api.serving import Canary
from workerpool.endpoint.results import Company, Tally
from workerpool.plan.canary import confidence
from workerpool.plan.canary.comparison import OVERTIME_SECONDS, OVERTIMES_TO_DEADLINE, add, judge, needs_probes

DEFAULTS = Canary()
DURATION = DEFAULTS.duration_seconds
LATE = DURATION + OVERTIME_SECONDS
DEADLINE = DURATION + OVERTIMES_TO_DEADLINE * OVERTIME_SECONDS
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
    "errors within the tolerance": (GOOD, results(2000, 8), PROMOTE),
    "too few requests to rule out twice as many": (GOOD, results(400, 4), WAIT),
    "errors beyond it that may be chance": (GOOD, results(400, 8), WAIT),
    "a fifth fail": (GOOD, results(50, 10), WORSE),
    "the first three fail": (results(27), results(3, 3), WAIT),
    "the first ten fail": (results(90), results(10, 10), WORSE),
    "both fail alike": (results(90000, 18000), results(10000, 2000), PROMOTE),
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
    "slower, which the old revision's load hides from the median": (
        results(2700, between=[0.02, 0.03, 0.03]),
        results(300, between=[0.03]),
        WORSE,
    ),
    "a few huge prompts": (GOOD, results(300, first=[0.125] * 19 + [60]), PROMOTE),
    "somewhat longer queues": (GOOD, results(1000, first=[0.125] * 3 + [0.25]), PROMOTE),
    "a quarter wait very long": (GOOD, results(1000, first=[0.125] * 3 + [4]), WORSE),
    "a quarter decode just too slowly": (GOOD, results(1000, between=[0.03125] * 3 + [0.057]), WAIT),
    "a quarter decode at half the speed": (GOOD, results(1000, between=[0.03125] * 3 + [0.0625]), WORSE),
    "a quarter decode slowly": (GOOD, results(1000, between=[0.03125] * 3 + [0.09375]), WORSE),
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


PROBES = {"stable_probes": results(600, first=[0.01]), "canary_probes": results(600, first=[0.01])}


@pytest.mark.parametrize(
    ("stable", "canary", "expected"),
    [
        (results(2700), results(300), [PROMOTE, PROMOTE, PROMOTE]),
        (results(2), results(0), [PROMOTE, PROMOTE, PROMOTE]),
        (results(450), results(50), [WAIT, PROMOTE, PROMOTE]),
        (results(450), results(39), [WAIT, WAIT, PROMOTE]),
        (results(450, 450), results(39), [PROMOTE, PROMOTE, PROMOTE]),
        (results(450), results(50, 1), [WAIT, PROMOTE, PROMOTE]),
        (results(81), results(9, 1), [WAIT, WAIT, PROMOTE]),
        (results(81), results(9, 2), [WAIT, WAIT, WORSE]),
        (results(2), results(1, 1), [WAIT, WAIT, WORSE]),
        (results(81, 15), results(9, 2), [WAIT, WAIT, PROMOTE]),
        (results(81), results(9, 9), [WORSE, WORSE, WORSE]),
        (results(450), results(50, first=[0.5]), [WORSE, WORSE, WORSE]),
        (results(450, first=[0.1, 0.125, 0.25]), results(50, first=[0.1, 0.18, 0.25]), [WAIT, WAIT, WORSE]),
        (GOOD, results(400, 8), [WAIT, WORSE, WORSE]),
    ],
)
def test_good_probes_never_outvote_clients(stable, canary, expected):
    counted = Comparison(stable=stable, canary=canary, **PROBES)
    assert [decision(counted, elapsed=seconds) for seconds in (DURATION, LATE, DEADLINE)] == expected


def test_a_few_errors_too_many_extend_the_comparison_until_more_requests_clear_the_canary():
    unlucky = Comparison(stable=results(4968, 13), canary=results(552, 7))
    assert decision(unlucky, elapsed=LATE) == WAIT
    cleared = Comparison(stable=results(5400, 14), canary=results(600, 7))
    assert decision(cleared, elapsed=LATE + 200) == PROMOTE


@pytest.mark.parametrize(("bursts", "expected"), [(1, PROMOTE), (2, WAIT), (8, WORSE)])
def test_after_the_overtime_the_errors_of_one_burst_weigh_as_one(bursts, expected):
    canary = results(400, 8).model_copy(update={"bursts": bursts})
    counted = add([Comparison(stable=GOOD, canary=canary, seconds=LATE)])
    assert decision(counted, elapsed=LATE) == expected


def test_times_of_kinds_that_the_old_revision_has_not_had_do_not_end_the_wait_for_times():
    counted = Comparison(stable=of_kinds(short=(450, 0.1)), canary=of_kinds(long=(50, 2)), **PROBES)
    assert judge(counted, DEFAULTS, LATE).figures.endswith("waits for the times of 40 of the clients' requests")


def of_kinds(**kinds):
    """Each kind has a number of requests, and their time to the first token."""
    times = {kind: Times(first_token={bucket(seconds): count}) for kind, (count, seconds) in kinds.items()}
    whole = sum((Counter(each.first_token) for each in times.values()), Counter())
    return Results(requests=whole.total(), first_token=whole, kinds=times)


@pytest.mark.parametrize(
    ("canary", "expected"),
    [
        (of_kinds(short=(50, 0.1), long=(250, 2)), PROMOTE),
        (of_kinds(short=(50, 0.1), unknown=(250, 20)), PROMOTE),
        (of_kinds(short=(290, 0.5), long=(10, 2)), WORSE),
    ],
    ids=["longer prompts", "prompts that only the canary had", "shorter prompts that take longer"],
)
def test_times_are_compared_within_each_kind_of_request(canary, expected):
    assert decision(Comparison(stable=of_kinds(short=(1000, 0.1), long=(800, 2)), canary=canary)) == expected


@pytest.mark.parametrize(("crowded", "expected"), [(0, WORSE), (250, PROMOTE)])
def test_long_waits_count_only_if_the_canarys_cells_had_no_more_in_flight(crowded, expected):
    canary = results(1000, first=[0.125] * 3 + [4]).model_copy(update={"crowded": {bucket(4): crowded}})
    assert decision(add([Comparison(stable=GOOD, canary=canary, seconds=DURATION)])) == expected


def test_a_canary_that_is_always_crowded_and_always_waits_long_is_rolled_back():
    canary = results(1000, first=[4]).model_copy(update={"crowded": {bucket(4): 1000}})
    assert decision(Comparison(stable=GOOD, canary=canary)) == WORSE


def under_load(in_flight, other, seconds_at, replicas):
    """Each replica's results of a revision that has about so many requests in flight, and the other one `other`."""
    chance, tallies = random.Random(in_flight), [Tally() for _ in range(replicas)]
    for _ in range(1000):
        running = sum(chance.random() < 0.1 for _ in range(10 * in_flight))
        seen = sum(chance.random() < 1 / replicas for _ in range(running))
        tally = chance.choice(tallies)
        tally.requests += 1
        tally.add_between_tokens("", seconds_at(running, chance), Company(seen, other / replicas))
    return [tally.results() for tally in tallies]


def slows_with_its_batch(running, _chance):
    return 0.02 * (1 + running / 32)


def varies_by_chance(_running, chance):
    return 0.02 * chance.lognormvariate(0, 0.3)


def comparison_under_load(old_load, new_load, pace, slowdown, replicas=2):
    stable = under_load(old_load, new_load, pace, replicas)
    canary = under_load(new_load, old_load, lambda *given: slowdown * pace(*given), replicas)
    return add(Comparison(stable=old, canary=new, seconds=LATE) for old, new in zip(stable, canary, strict=True))


@pytest.mark.parametrize("replicas", [1, 2, 4])
@pytest.mark.parametrize(
    ("pace", "slowdown", "expected"),
    [
        (slows_with_its_batch, 1, PROMOTE),
        (slows_with_its_batch, 1.15, PROMOTE),
        (slows_with_its_batch, 1.5, WORSE),
        (varies_by_chance, 1.15, PROMOTE),
    ],
)
def test_an_idler_canary_is_compared_with_the_old_revision_at_its_own_load(pace, slowdown, expected, replicas):
    assert decision(comparison_under_load(14, 2, pace, slowdown, replicas), elapsed=LATE) == expected


def test_a_verdict_gives_the_old_time_at_the_canarys_load():
    counted = comparison_under_load(14, 2, slows_with_its_batch, 1.5)
    assert judge(counted, DEFAULTS, LATE).worse.endswith("ms at the canary's load")


def test_more_load_puts_a_rollback_off_and_earns_no_promotion():
    counted = comparison_under_load(8, 24, slows_with_its_batch, 1)
    assert [decision(counted, elapsed=seconds) for seconds in (DURATION, LATE)] == [WAIT, WORSE]
    assert decision(comparison_under_load(8, 24, slows_with_its_batch, 1.5)) == WORSE


def test_a_short_duration_waits_for_clients_in_proportion():
    brief = Canary(durationSeconds=10)
    timed = Comparison(stable=results(360), canary=results(40), **PROBES)
    assert [decision(timed, brief, seconds) for seconds in (69, 70)] == [WAIT, PROMOTE]
    too_few = Comparison(stable=results(90), canary=results(10), **PROBES)
    assert [decision(too_few, brief, seconds) for seconds in (249, 250)] == [WAIT, PROMOTE]


def test_the_counts_of_replicas_from_before_an_upgrade_can_show_errors_and_nothing_else():
    def old(canary):
        return Comparison.model_validate({"stable": GOOD.model_dump(exclude={"kinds"}), "canary": canary})

    assert decision(add([old(results(50, 10))])) == WORSE
    assert decision(add([old(results(300))]), elapsed=LATE) == WAIT
    assert decision(add([old(results(300, first=[2]))])) == WAIT
    new = Comparison(stable=results(90), canary=results(10, 10), seconds=60)
    assert decision(add([old(results(3000)), new])) == WORSE


def test_replicas_that_restart_in_overtime_get_their_own_time_to_count():
    counted = Comparison(stable=results(450), canary=results(50), seconds=DURATION, **PROBES)
    assert decision(add([counted]), elapsed=LATE) == WAIT


def test_many_slow_requests_in_a_moment_are_not_yet_a_slow_release():
    counted = Comparison(stable=results(9000), canary=results(1000, between=[2]))
    assert [decision(counted, elapsed=seconds) for seconds in (0, 3, 15)] == [WAIT, WAIT, WORSE]


def test_a_canary_that_is_somewhat_slow_while_it_fills_its_cache_is_given_time():
    counted = Comparison(stable=GOOD, canary=results(300, between=[0.047]))
    assert [decision(counted, elapsed=seconds) for seconds in (30, 120)] == [WAIT, WORSE]


def test_a_long_first_queue_is_waited_out():
    counted = Comparison(stable=GOOD, canary=results(300, first=[16]))
    assert [decision(counted, elapsed=seconds) for seconds in (119, 120)] == [WAIT, WORSE]


def test_slow_probes_count_only_until_enough_of_the_clients_requests_are_timed():
    probes = {"stable_probes": results(600), "canary_probes": results(600, first=[1])}
    assert [decision(Comparison(stable=GOOD, canary=results(n), **probes)) for n in (199, 300)] == [WORSE, PROMOTE]


def test_a_doubt_is_borne_until_the_overtime_is_over_and_no_evidence_is_never_enough():
    assert decision(Comparison(stable=GOOD, canary=results(400, 8)), elapsed=LATE - 1) == WAIT
    assert decision(Comparison(), elapsed=10 * LATE) == WAIT


def test_a_verdict_gives_the_figures():
    counted = Comparison(stable=GOOD, canary=results(50, 10, first=[2]), stable_probes=results(1))
    verdict = judge(counted, DEFAULTS, 120)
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


def test_a_busy_canary_is_probed_for_a_lack_of_times_only_after_half_of_the_duration():
    untimed = Comparison(stable=GOOD, canary=results(300, first=[], between=[]))
    assert [needs_probes(untimed, DEFAULTS, seconds) for seconds in (10, 149, 150)] == [False, False, True]


def test_the_counts_of_replicas_add_up():
    one = Comparison(stable=results(3, 1), canary=of_kinds(a=(2, 1)), seconds=5)
    other = Comparison(stable=results(4, 2), canary=of_kinds(a=(1, 1), b=(2, 4)), seconds=9)
    assert add([one, other]) == Comparison(stable=results(7, 3), canary=of_kinds(a=(3, 1), b=(2, 4)), seconds=9)
    assert add([]) == Comparison()


def test_looking_after_every_request_keeps_to_the_risk(monkeypatch):
    """At a risk high enough to be seen. An ordinary test at 20% would sooner or later fail nearly every time."""
    monkeypatch.setattr(confidence, "RISK", 0.2)
    chance, missed = random.Random(0), 0
    for _ in range(300):
        hits = 0
        for sample in range(1, 300):
            hits += chance.random() < 0.3
            if not confidence.is_plausible(0.3, hits / sample, sample):
                missed += 1
                break
    assert 0.05 < missed / 300 <= 0.2


@pytest.mark.parametrize(
    ("workload", "rate"),
    [("Single prompts", 0), ("Chats", 3), ("Agents", 30), ("Chats and a bad client", 3), ("Worked examples", 3)],
)
def test_in_simulation_an_identical_release_is_promoted(workload, rate):
    (outcome,) = releases(1, workload, rate, Fault(), seed=2)
    assert outcome.end == "promoted", outcome.cause
    assert outcome.seconds >= DURATION


@pytest.mark.parametrize(
    ("fault", "workload", "rate"),
    [
        ("Prompts over 1,024 tokens get 400", "Chats", 3),
        ("Half get 503", "Chats and a bad client", 30),
        ("10% end in an error event", "Agents", 30),
        ("10% end in an error event", "Slow chats", 30),
        ("No prefix cache", "Chats", 30),
    ],
)
def test_in_simulation_a_bad_release_is_rolled_back_before_a_twentieth_of_the_requests_meet_it(fault, workload, rate):
    (outcome,) = releases(1, workload, rate, FAULTS[fault], seed=2)
    assert outcome.end == "rolled back", outcome.cause
    assert outcome.met_fault < 0.05


@pytest.fixture(scope="module")
def slower_with_few_clients():
    """One request is over 1% of such a release's, so a single release says little."""
    return releases(10, "Single prompts", 0.3, FAULTS["1.5 times slower"], seed=2)


def test_in_simulation_a_slower_release_with_few_clients_is_rolled_back(slower_with_few_clients):
    assert {outcome.end for outcome in slower_with_few_clients} == {"rolled back"}


def test_in_simulation_under_a_twentieth_of_few_clients_requests_meet_a_slower_release(slower_with_few_clients):
    assert mean(outcome.met_fault for outcome in slower_with_few_clients) < 0.05


@pytest.mark.parametrize("fault", ["Prefill is 3 times slower", "No prefix cache"])
def test_in_simulation_a_fault_that_probes_do_not_meet_is_found_in_few_requests(fault):
    (outcome,) = releases(1, "Single prompts", 0.3, FAULTS[fault], seed=3)
    assert outcome.end == "rolled back", outcome.cause


@pytest.mark.parametrize("workload", ["Single prompts", "Slow chats"])
def test_in_simulation_a_slower_release_beside_one_busy_cell_is_rolled_back(workload):
    (outcome,) = releases(1, workload, 3, FAULTS["1.5 times slower"], seed=5)
    assert outcome.end == "rolled back", outcome.cause


def test_in_simulation_a_few_refused_clients_outweigh_hundreds_of_good_probes():
    (outcome,) = releases(1, "Chats", 0.3, FAULTS["Prompts over 1,024 tokens get 400"], seed=2)
    assert outcome.end == "rolled back", outcome.cause
