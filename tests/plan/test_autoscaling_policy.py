import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerpool.plan.autoscaling.load import CellLoad, LoadSample, PolicySettings
from workerpool.plan.autoscaling.policy import State, step

DEFAULTS = PolicySettings(min=0, max=16, role="regular", max_running=256, cold_start=30)
IMPATIENT = replace(DEFAULTS, target=2, cold_start=1, idle_seconds=5)
WINDOW = 90
HOUR = 3600


class Group:
    """Steps the policy once a second. Requests are spread over the cells, which serve as soon as they are wanted."""

    def __init__(self, cells, settings=DEFAULTS, capacity=None):
        self.state, self.settings, self.time, self.counts = State(cells, capacity=capacity), settings, 1e9, []

    def sample(self, cells=(), starting=0, outside=0, arrivals=0, complete=True, after=1):
        self.time += after
        sample = LoadSample(self.time, tuple(cells), starting, outside, arrivals, complete)
        self.state = step(self.state, sample, self.settings)
        self.counts.append(self.state.cells)
        return self.state.cells

    def serve(self, requests, seconds, limit=256, doubling=1e9, **fields):
        for _ in range(seconds):
            cells = self.state.cells
            each = requests / cells if cells else 0
            running = min(each, limit)
            cell = CellLoad(running, each - running, 100 * running / (1 + running / doubling))
            self.sample([cell] * cells, outside=0 if cells else requests, **fields)
        return self.state.cells


@pytest.mark.parametrize("role", ["regular", "prefill", "decode"])
@pytest.mark.parametrize("request_", [{"outside": 1}, {"arrivals": 1}, {"outside": 1, "complete": False}])
@pytest.mark.parametrize("after", [0, 0.01, 1, 3600])
def test_one_request_wakes_one_cell_in_that_step(role, request_, after):
    group = Group(0, replace(IMPATIENT, role=role, target=1))
    assert group.serve(0, 3) == 0
    assert group.sample(after=after, **request_) == 1


def test_small_overrides_grow_within_seconds_and_sleep_after_idle_seconds():
    group = Group(1, IMPATIENT)
    group.serve(0, 2)
    assert group.serve(8, 2, limit=2, arrivals=2) >= 4
    assert 4 <= group.serve(8, 60, limit=2, arrivals=2) <= 7
    assert re.fullmatch(r"\d running and \d waiting, work for \d.\d cells", group.state.reason)
    assert group.serve(0, 4) > 0
    assert group.serve(0, 1) == 0
    assert group.state.reason == "no request for 5 s"


def test_without_overrides_an_idle_group_goes_to_its_minimum():
    for least in (0, 2):
        group = Group(4, replace(DEFAULTS, min=least))
        assert group.serve(0, WINDOW) == 4
        assert group.serve(0, 2) == least


def test_a_group_shrinks_when_its_demand_falls_but_does_not_end():
    group = Group(1, IMPATIENT)
    assert group.serve(20, 100) >= 10
    assert group.serve(1, 90) == 1


def test_cells_that_are_starting_do_not_compound_the_demand():
    group = Group(1, replace(DEFAULTS, target=10, cold_start=300))
    for _ in range(300):
        group.sample([CellLoad(10, 20, 1000)], starting=group.state.cells - 1)
    assert set(group.counts) == {3}


def test_a_queue_of_quick_requests_takes_fewer_cells_than_one_of_slow_requests():
    def cells(arrivals):
        group = Group(1, replace(DEFAULTS, target=10, cold_start=60))
        group.serve(5, 600, arrivals=arrivals)
        for waiting in range(100):
            group.sample([CellLoad(10, waiting, 1000)], starting=group.state.cells - 1, arrivals=2 * arrivals)
        return group.state.cells

    assert cells(arrivals=5) <= 3
    assert cells(arrivals=0.02) >= 10


def test_clients_that_wait_for_each_quick_answer_get_cells_until_none_queues():
    group = Group(1, replace(DEFAULTS, target=2, cold_start=60))
    group.serve(0, 2)
    assert group.serve(8, 1, limit=2, arrivals=20) == 2
    assert 4 <= group.serve(8, 5, limit=2, arrivals=20) <= 5


@pytest.mark.parametrize("no_request", [{"starting": 1}, {"complete": False}])
def test_what_is_left_of_an_earlier_demand_does_not_wake_a_group(no_request):
    group = Group(1, IMPATIENT)
    group.serve(8, 10)
    assert group.serve(0, 5) == 0
    assert group.sample(**no_request) == 0


def test_time_spent_starting_is_not_idle():
    group = Group(0, IMPATIENT)
    group.sample(arrivals=1)
    assert {group.sample(starting=1) for _ in range(600)} == {1}
    assert group.serve(0, 4) == 1
    assert group.serve(0, 1) == 0


@pytest.mark.parametrize("unknown", [{"complete": False}, {"after": 60}])
def test_unknown_demand_neither_shrinks_nor_counts_as_idle(unknown):
    group = Group(3, IMPATIENT)
    group.serve(0, 4)
    assert group.serve(0, 600, **unknown) == 3
    assert group.serve(0, 4) == 3
    assert group.serve(0, 1) == 0


def test_an_incomplete_sample_can_still_grow_a_group():
    assert Group(1, IMPATIENT).serve(8, 3, limit=2, complete=False) >= 4


def test_after_a_restart_it_waits_a_window_before_it_shrinks():
    group = Group(6, capacity=40)
    assert group.serve(1, WINDOW) == 6
    assert group.serve(1, 2) == 1
    assert group.state.capacity == 40


def test_until_it_knows_how_batches_slow_down_it_gives_up_one_cell_at_a_time():
    group = Group(6)
    assert group.serve(180, WINDOW + 2, doubling=10) == 5
    assert group.serve(180, 3600, doubling=10) >= 4
    assert min(group.counts) >= 4


def test_a_cell_that_the_operator_added_gets_its_time():
    group = Group(0, IMPATIENT)
    group.serve(0, 100)
    group.state = replace(group.state, cells=1)
    assert group.serve(0, 5) == 1
    assert group.serve(0, 1) == 0


def test_it_asks_again_for_cells_that_the_operator_refused():
    group = Group(1, IMPATIENT)
    group.serve(8, 10, limit=2)
    group.state = replace(group.state, cells=2)
    assert group.serve(8, 1, limit=2) >= 4


def test_capacity_is_what_a_cell_runs_while_it_has_a_queue():
    group = Group(1)
    assert group.serve(12, 120, limit=4) >= 3
    assert group.state.capacity == 4


def test_capacity_does_not_jitter():
    group, seeded, seen = Group(1, replace(DEFAULTS, max=1)), random.Random(1), set()
    for _ in range(2000):
        group.sample([CellLoad(seeded.randint(96, 104), 50, 1000)])
        seen.add(group.state.capacity)
    assert len(seen - {None}) == 1


def test_a_queue_for_prompts_to_be_read_is_not_taken_for_the_capacity():
    group = Group(1, replace(DEFAULTS, max=1))
    for running in [*range(10, 100, 9), *[20] * 30]:
        group.sample([CellLoad(running, 50, 1000)])
    assert group.state.capacity is None


def test_a_cell_that_runs_more_than_its_capacity_corrects_it():
    group = Group(1, replace(DEFAULTS, max=1), capacity=4)
    group.serve(30, 2)
    assert group.state.capacity == 30


@pytest.mark.parametrize("cold_start", [30, 120])
@pytest.mark.parametrize(("clients", "limit"), [(32, 4), (12, 1), (120, 15)])
def test_a_limit_that_has_passed_is_found_out_under_steady_clients(clients, limit, cold_start):
    group = Group(1, replace(DEFAULTS, cold_start=cold_start))
    assert group.serve(clients, 60, limit=limit) >= 8
    assert group.serve(clients, 4 * HOUR) == 1


@pytest.mark.parametrize(("clients", "limit"), [(32, 4), (12, 1), (200, 20), (30, 20)])
def test_a_limit_that_lasts_is_tested_ever_more_rarely_and_with_one_cell_too_few(clients, limit):
    group = Group(1)
    group.serve(clients, 600, limit=limit)
    group.counts.clear()
    group.serve(clients, 8 * HOUR, limit=limit)
    too_few = [cells * limit < clients for cells in group.counts]
    tests = [second for second in range(1, len(too_few)) if too_few[second] and not too_few[second - 1]]
    assert 1 <= len(tests) <= 5
    assert sum(too_few) <= 10 * len(tests)
    assert min(group.counts) >= 0.8 * clients // limit


@pytest.mark.parametrize(("fields", "cells"), [({"max_running": 4}, 9), ({"target": 4}, 9), ({"min": 9}, 9)])
def test_a_limit_that_was_given_or_that_costs_no_cell_is_not_tested(fields, cells):
    group = Group(cells, replace(DEFAULTS, **fields), capacity=4)
    group.serve(32, HOUR, limit=4)
    assert (min(group.counts), group.state.capacity) == (cells, 4)


def test_a_prefill_speed_from_a_slow_minute_is_found_out():
    group = Group(9, replace(DEFAULTS, role="prefill"), capacity=1000)
    for _ in range(4 * HOUR):
        cells = group.state.cells
        group.sample([CellLoad(1, 0, 8000 / cells)] * cells)
    assert (group.counts[600] >= 9, group.state.cells) == (True, 1)


@pytest.mark.parametrize("cells", [1, 8])
def test_a_slowdown_that_has_passed_is_found_out_under_steady_clients(cells):
    group = Group(cells)
    for second in range(60):
        group.serve(4 + second / 2, 1, doubling=0.1)
    assert group.serve(32, 4 * HOUR) == 1


@pytest.mark.parametrize(("doubling", "least", "most"), [(1e9, 1, 1), (15, 2, 5)])
def test_batches_that_slow_down_grow_a_group_before_it_has_a_queue(doubling, least, most):
    group = Group(1)
    for requests in range(5, 150):
        group.serve(requests, 2, doubling=doubling)
    assert least <= group.state.cells <= most


def test_a_hung_cell_teaches_nothing():
    group = Group(1)
    for running in range(5, 150):
        group.sample([CellLoad(running, 0, 0)])
    assert group.state.cells == 1


def test_long_prompts_grow_prefill_and_not_decode():
    prefill, decode = (Group(1, replace(DEFAULTS, role=role)) for role in ("prefill", "decode"))
    for waiting in range(3, 33):
        prefill.sample([CellLoad(1, waiting, 10_000)], starting=prefill.state.cells - 1, arrivals=2)
        decode.sample([CellLoad(2, 0, 100)], outside=waiting, arrivals=2)
    assert prefill.state.capacity == 10_000
    assert prefill.state.cells > 1
    assert decode.state.cells == 1


@pytest.mark.parametrize("running", [0, 1])
def test_prefill_is_sized_by_tokens_whatever_its_gauges_say(running):
    group = Group(1, replace(DEFAULTS, role="prefill"), capacity=10_000)
    for _ in range(300):
        cells = group.state.cells
        group.sample([CellLoad(running, 0, min(10_000, 25_000 / cells))] * cells)
    assert 3 <= group.state.cells <= 4


def test_cells_are_kept_between_bursts_that_keep_coming():
    group = Group(1, replace(DEFAULTS, target=10, min=1))
    for _ in range(20):
        group.serve(60, 20)
        between = group.serve(1, 200)
    assert between >= 5
    assert group.serve(1, 2000) == 1


def test_one_burst_is_not_expected_to_come_again():
    group = Group(1, replace(DEFAULTS, target=10, cold_start=120))
    group.serve(0, 2)
    assert group.serve(60, 120) >= 6
    assert group.serve(0, 480) == 0


counts = st.integers(0, 500)
samples = st.fixed_dictionaries(
    {
        "cells": st.lists(st.builds(CellLoad, counts, counts, st.integers(0, 10**6)), max_size=4),
        "starting": st.integers(0, 2),
        "outside": counts,
        "arrivals": counts,
        "complete": st.booleans(),
        "after": st.sampled_from([-5, 0, 0.001, 1, 1, 5, 9, 11, 10**6]),
    }
)
any_settings = st.builds(
    PolicySettings,
    min=st.integers(0, 2),
    max=st.integers(2, 12),
    role=st.sampled_from(["regular", "prefill", "decode"]),
    max_running=st.integers(1, 4096),
    cold_start=st.sampled_from([0, 1, 30, 3600]),
    target=st.none() | st.integers(1, 100),
    idle_seconds=st.none() | st.integers(0, 10),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(any_settings, st.lists(samples | st.just({"after": 9}), max_size=30))
def test_any_samples_keep_the_promises(chosen, fields):
    group = Group(2, chosen)
    for sample in fields:
        before, cells = group.state, group.sample(**sample)
        assert chosen.min <= cells <= chosen.max
        assert group.state.reason if cells != before.cells else group.state.reason == before.reason
        assert len(group.state.history.floors) <= chosen.max + 1
        if not sample.get("complete", True) or sample["after"] > 10:
            assert cells >= before.cells
        if sample.get("outside") or sample.get("arrivals") or (sample.get("starting") and before.cells):
            assert cells >= 1
