"""What the policy is told, from what the endpoint's replicas and the engines answer."""

import asyncio
from types import SimpleNamespace

import pytest

from workerpool.api.endpoint_table import Demand, Traffic
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import Load
from workerpool.controller.handlers.autoscaling import MeasureDemandHandler
from workerpool.plan.autoscaling import policy
from workerpool.plan.autoscaling.load import CellLoad, LoadSample, PolicySettings, with_queued
from workerpool.plan.autoscaling.overload import Overload, next_overload
from workerpool.plan.autoscaling.requests import GroupToSize, MeasureDemand


class Pods:
    """Stands for the pool's pods. An engine is how many requests it runs, or None if it does not answer."""

    def __init__(self):
        self.endpoint, self.awaited = self, []
        self.meter = MeasureDemandHandler(self)

    def sample(self, replicas, engines=(), role="regular", complete=True, capacity=None, revision="a", reused=()):
        self._answer = (
            {str(i): Traffic(demand={"m": d}, reused_tokens=dict(reused)) for i, d in enumerate(replicas)},
            complete,
        )
        leaders = tuple(
            SimpleNamespace(name=f"e{i}", cell=i, incarnation=str(i), running=n) for i, n in enumerate(engines)
        )
        settings = PolicySettings(0, 8, role, 256, 60, 4)
        group = GroupToSize("e", settings, len(leaders), capacity, leaders, 0, revision)
        return asyncio.run(self.meter.run(MeasureDemand("m", (group,), tuple((each, None) for each in leaders))))["e"]

    async def traffic(self, awaiting):
        self.awaited.append(awaiting)
        return self._answer

    def metrics_of(self, leader, _):
        async def load():
            if leader.running is None:
                raise CallFailed("unreachable", "")
            return Load(leader.running, 0, leader.running, (), 0, 0)

        return SimpleNamespace(load=load)


@pytest.fixture
def samples(monkeypatch):
    seen, step = [], policy.step
    monkeypatch.setattr(policy, "step", lambda *given: (seen.append(given[1]), step(*given))[1])
    return seen


@pytest.mark.parametrize(
    ("replicas", "engines", "role", "outside", "complete"),
    [
        ([Demand(in_flight=3, held=3), Demand(in_flight=2, held=1)], [], "regular", 5, True),
        ([Demand(in_flight=7)], [2, 3], "regular", 2, True),
        ([Demand()], [2, 3], "regular", 0, True),
        ([Demand(in_flight=7)], [2, None], "regular", 5, False),
        ([Demand(in_flight=7, held=1)], [2], "decode", 1, True),
        ([Demand(in_flight=7, held=1)], [None], "decode", 1, False),
    ],
)
def test_a_request_counts_once_and_a_silent_source_is_unknown(samples, replicas, engines, role, outside, complete):
    assert Pods().sample(replicas, engines, role).known == complete
    assert (samples[0].outside, samples[0].complete) == (outside, complete)


@pytest.mark.parametrize(
    ("engines", "role", "waiting", "outside"),
    [([2, 2], "regular", [3, 3], 1), ([], "regular", [], 11), ([256], "decode", [6], 0), ([2], "decode", [0], 0)],
)
def test_the_endpoints_queue_counts_once_and_as_that_of_the_cells_it_waits_for(
    samples, engines, role, waiting, outside
):
    Pods().sample([Demand(in_flight=7, queued=4), Demand(in_flight=4, queued=2)], engines, role)
    assert ([cell.waiting for cell in samples[0].cells], samples[0].outside) == (waiting, outside)


def test_a_capacity_is_learned_from_a_queue_that_is_only_at_the_endpoint():
    state = policy.State(1)
    for second in range(10):
        sample = LoadSample(second, with_queued([CellLoad(12, 0, 100)], 20), 0, 0, 1)
        state = policy.step(state, sample, PolicySettings(1, 8, "regular", 256, 60))
    assert state.capacity == 12 and state.cells > 1


def test_the_cell_whose_cache_is_used_least_goes_first_and_then_the_least_busy(monkeypatch):
    monkeypatch.setattr(policy, "step", lambda *_: policy.State(1))
    assert Pods().sample([Demand()], [0, 5, 3, 9], reused={"e0": 900, "e3": 10}).least_busy == (2, 1, 3, 0)


def test_a_group_is_overloaded_only_while_requests_keep_waiting_at_its_maximum():
    def answers(cells, queues):
        overload, found = Overload(), ""
        for second, waiting in enumerate(queues):
            sample = LoadSample(second, (CellLoad(4, int(waiting), 0),) * cells, 0, 0, 0)
            overload = next_overload(overload, sample, PolicySettings(1, 2, "regular", 4, 60))
            found += str(int(overload.holds))
        return found

    assert answers(2, "0110111111011000000") == "0000000001111111110"
    assert answers(1, "1" * 10) == "0" * 10


def test_arrivals_count_from_each_replicas_last_answer(samples):
    pods = Pods()
    pods.sample([Demand(arrivals=100), Demand(arrivals=50)])
    pods.sample([Demand(arrivals=101)], complete=False)
    pods.sample([Demand(arrivals=101), Demand(arrivals=53)])
    pods.sample([Demand(arrivals=0), Demand(arrivals=53)])
    assert [sample.arrivals for sample in samples] == [0, 1, 3, 0]


def test_what_was_learned_ends_with_its_revision():
    pods = Pods()
    assert pods.sample([Demand()], [1], capacity=4, revision=None).capacity == 4
    assert pods.sample([Demand()], [1], capacity=4, revision="a").capacity == 4
    assert pods.sample([Demand()], [1], revision="b").capacity is None


def test_a_sleeping_model_is_polled_without_a_pause_until_a_request_wakes_it():
    pods = Pods()
    assert (pods.sample([Demand()]).cells, pods.meter.pause) == (0, 0)
    pods.sample([], complete=False)
    assert pods.meter.pause > 0
    assert pods.sample([Demand(in_flight=1, arrivals=1)], complete=False).cells == 1
    pods.sample([Demand()])
    assert pods.awaited == [None, "m", "m", None]
