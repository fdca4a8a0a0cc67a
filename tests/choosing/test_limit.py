import pytest

from workerpool.endpoint.choosing.limit import FIRST_LIMIT, Reading, first_limit, next_limit


@pytest.mark.parametrize(
    ("max_running", "capacity", "limit"), [(None, None, FIRST_LIMIT), (4, None, 4), (256, 100, 100), (8, 100, 8)]
)
def test_the_first_limit_is_the_capacity_within_what_the_engine_can_run(max_running, capacity, limit):
    assert first_limit(max_running, capacity) == limit


ENGINE_CASES = {
    "a limit that is not reached stays": (64, 10, 0, Reading(10, 0), 64),
    "an engine that runs all it gets is given as many again": (64, 64, 0, Reading(64, 0), 130),
    "but no more than it can run": (64, 64, 0, Reading(64, 0, 100), 100),
    "an engine at its most gets that many": (64, 64, 0, Reading(4, 60, 4), 4),
    "and those that are on their way": (4, 4, 100, Reading(4, 0, 4), 9),
    "a long queue brings the limit down to the batch and an eighth": (200, 200, 0, Reading(80, 120), 90),
    "a queue that is soon worked off does not": (200, 120, 100, Reading(80, 40), 200),
    "nor does a short one": (64, 3, 0, Reading(1, 2), 64),
    "a short queue lets the limit follow a growing batch": (81, 81, 0, Reading(80, 1), 90),
    "an engine that runs nothing is still sent requests": (64, 64, 0, Reading(0, 64), 2),
}


@pytest.mark.parametrize(
    ("limit", "requests", "per_second", "reading", "expected"), ENGINE_CASES.values(), ids=ENGINE_CASES
)
def test_an_engines_limit_follows_its_gauges(limit, requests, per_second, reading, expected):
    assert next_limit(limit, requests, per_second, [reading], has_router=False) == expected


ROUTER_CASES = {
    "it grows while the router leaves an engine idle": (8, [Reading(4, 4, 4), Reading(0, 0, 4)], 10),
    "it is what all run once all are at their most": (20, [Reading(4, 10, 4), Reading(4, 2, 4)], 8),
    "one full role is enough": (60, [Reading(2, 50, role="prefill"), Reading(8, 0, role="decode")], 14),
}


@pytest.mark.parametrize(("limit", "readings", "expected"), ROUTER_CASES.values(), ids=ROUTER_CASES)
def test_a_routers_limit_follows_all_its_engines(limit, readings, expected):
    assert next_limit(limit, limit, 0, readings, has_router=True) == expected


@pytest.mark.parametrize("fits", [1, 7, 64, 1000])
@pytest.mark.parametrize("limit", [1, 64, 5000])
def test_under_endless_demand_the_limit_settles_just_above_what_fits(fits, limit):
    limits = []
    for _ in range(20):
        running = min(limit, fits)
        limit = next_limit(limit, limit, 0, [Reading(running, limit - running)], has_router=False)
        limits.append(limit)
    assert fits < limits[-2] == limits[-1] <= fits * 9 / 8 + 2
