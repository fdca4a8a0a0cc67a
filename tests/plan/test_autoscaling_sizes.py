"""What the plan makes of the policy's recommendations, in the toy world."""

from dataclasses import replace

import pytest

from tests.plan.world import World
from workerpool.plan.autoscaling.requests import MeasureDemand, Recommendation


class AdvisedWorld(World):
    def __init__(self, *engines, **options):
        super().__init__(**options)
        self.advice = None
        bounds = {"gpus": 1, "autoscale": {"min": 0, "max": 8}}
        engines = [bounds | engine for engine in engines]
        self.model = {"name": "m", "path": "org/m", "runtime": "sglang", "image": "e:1", "engines": engines}
        self.apply(models=[self.model])
        self.run(12)

    def restart(self):
        super().restart()
        self.shared.cluster = replace(self.shared.cluster, endpoint_image="operator:1")

    def advise(self, seconds=12, least_busy=(), **cells):
        self.advice = {f"m-{name}": Recommendation(n, "why", None, True, least_busy) for name, n in cells.items()}
        self.run(seconds)

    def indexes(self, group="m-e"):
        return [worker.cell for worker in self.workers(group=group)]

    def scaling(self):
        return next(each for each in self.status().conditions if each.type == "Scaling")

    def _plan(self, wanted, seen):
        """A model sleeps only once it has served, which takes an endpoint."""
        objects = [replace(o, status={"readyReplicas": 2}) if o.kind == "Deployment" else o for o in seen.objects]
        return super()._plan(wanted, replace(seen, objects=objects))

    def _answer(self, request):
        return self.advice if isinstance(request, MeasureDemand) else super()._answer(request)


def test_a_group_starts_at_replicas_and_keeps_its_cells_while_demand_is_unknown_also_after_a_restart():
    world = AdvisedWorld({"name": "e", "replicas": 2})
    assert (world.indexes(), world.scaling().reason) == ([0, 1], "DemandUnknown")
    world.advise(e=4)
    assert (world.indexes(), world.scaling().reason) == ([0, 1, 2, 3], "Steady")
    world.advice = None
    world.restart()
    world.run(30, always=lambda: world.indexes() == [0, 1, 2, 3])


def test_a_group_that_has_lost_its_status_keeps_its_running_cells():
    world = AdvisedWorld({"name": "e"})
    world.advise(e=4)
    world.advice, world.stored = None, {}
    world.restart()
    world.log.clear()
    world.run(30)
    assert (world.indexes(), world.log) == ([0, 1, 2, 3], [])


def test_a_capacity_outlives_sleep_and_not_a_release():
    def learn(cells, capacity):
        status = world.status().autoscaling[0]
        world.advice = {"m-e": Recommendation(cells, "why", capacity, True, revision=status.revision)}
        world.run(30)
        return world.status().autoscaling[0].capacity

    world = AdvisedWorld({"name": "e"})
    assert learn(2, 4) == learn(0, 4) == learn(2, 4) == 4
    world.apply(models=[world.model | {"image": "e:2"}])
    assert learn(2, 4) is None
    assert learn(2, 50) == 50


def test_the_table_has_what_was_learned_and_the_short_status_says_when_requests_wait_at_the_maximum():
    world = AdvisedWorld({"name": "e", "autoscale": {"min": 1, "max": 2}})
    revision = world.status().autoscaling[0].revision
    world.advice = {"m-e": Recommendation(2, "why", 11.5, True, revision=revision, overloaded=True)}
    world.run(20)
    [service] = world.table.services.values()
    assert [group.capacity for group in service.groups] == [12]
    states = {each.type: (each.status, each.reason) for each in world.status().conditions}
    assert (states["Ready"], states["Reconciling"]) == (("True", "Serving"), ("False", "AtMaximum"))


def test_advice_is_kept_within_the_bounds():
    world = AdvisedWorld({"name": "e", "autoscale": {"min": 2, "max": 3}})
    world.advise(e=9)
    assert world.indexes() == [0, 1, 2]
    world.advise(e=0)
    assert len(world.indexes()) == 2


def test_the_least_busy_cells_drain_and_one_that_still_does_is_taken_back_before_any_is_made():
    world = AdvisedWorld({"name": "e", "replicas": 4})
    world.busy = {world.workers(group="m-e", cell=2)[0].uid}
    world.advise(e=2, least_busy=(0, 2, 3, 1))
    assert (world.status().autoscaling[0].cells, world.indexes()) == ([1, 3], [1, 2, 3])
    assert world.scaling().reason == "ScalingDown"
    world.log.clear()
    world.advise(e=3)
    assert world.log == [("undrain", "p-m-e-2-0")]


def test_a_wake_does_not_wait_for_the_last_cell_to_be_gone():
    world = AdvisedWorld({"name": "e"})
    world.advise(0, e=0)
    while ("delete", "p-m-e-0-0") not in world.log:
        world.step()
    world.advise(0, e=1)
    for _ in range(2):  # The nodes do nothing meanwhile.
        world.reconcile()
    assert world.indexes() == [0, 1]


def test_without_room_one_cell_waits_until_there_is_some():
    world = AdvisedWorld({"name": "e", "gpus": 8}, nodes=2)
    world.advise(30, e=6)
    assert (len(world.indexes()), world.scaling().reason) == (3, "NoRoom")
    assert world.status().autoscaling[0].reason == "6 are wanted, but only 2 can be placed"
    world.nodes += ["n2", "n3"]
    world.run(30)
    assert sorted(bool(worker.node) for worker in world.workers(group="m-e")) == [False] + [True] * 4


@pytest.mark.parametrize(("advice", "cells"), [((0, 0), (0, 0)), ((3, 0), (3, 1)), ((0, 2), (1, 2))])
def test_prefill_and_decode_sleep_only_together(advice, cells):
    world = AdvisedWorld({"name": "p", "role": "prefill"}, {"name": "d", "role": "decode"})
    world.advise(p=advice[0], d=advice[1])
    assert (len(world.indexes("m-p")), len(world.indexes("m-d"))) == cells


def test_a_slow_start_raises_the_cold_start_and_a_lapse_in_readiness_does_not():
    def unready_for(seconds):
        world.starts = lambda pod: "router" in pod["metadata"]["name"]
        world.run(seconds)
        world.starts = lambda pod: True
        world.run(5)
        return world.status().autoscaling[0].cold_start_seconds

    world = AdvisedWorld({"name": "e"})
    first = world.status().autoscaling[0].cold_start_seconds
    world.advise(100, e=1)
    assert unready_for(3) == first < 5
    world.advise(e=0)
    world.advise(0, e=1)
    assert 35 < unready_for(40) < 45
