"""Weights, adapters, autoscaling and canaries in one model, as in examples/unattended.yaml."""

from dataclasses import replace

import pytest

from tests.plan.test_canaries import GOOD, SETTINGS, CanaryWorld
from workerpool.api import names
from workerpool.api.downloads import Download, Source
from workerpool.manifests.attempt import PodOptions
from workerpool.manifests.weights import Downloader
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters
from workerpool.plan.autoscaling.requests import MeasureDemand, Recommendation
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.plan.core.requests import EndpointState, SyncEndpoint
from workerpool.plan.weights.requests import ReadDownloads

ADAPTERS = [{"name": "a", "path": "/a"}]


class UnattendedWorld(CanaryWorld):
    """The test says what the policy recommends, and which images do not start or refuse adapters."""

    def __init__(self, demand=1, gpus=8, broken=(), **fields):
        self.counted, self.generation, self.promoted, self.aborted = GOOD, 0, (), ()
        self.demand, self.broken, self.refusing = demand, set(broken), set()
        super(CanaryWorld, self).__init__(nodes=1, gpus=gpus)
        self.starts = lambda pod: image(pod) not in self.broken
        engines = [{"name": "e", "gpus": 1, "autoscale": {"min": 0, "max": 8}}]
        self.model = {"name": "m", "path": "hf://o/m", "runtime": "vllm", "image": "e:1", "engines": engines}
        self.edit(**{"adapters": [], "canary": SETTINGS} | fields)
        self.run(40)

    def restart(self):
        super().restart()
        cluster = self.shared.cluster
        self.shared.cluster = replace(cluster, pod_options=PodOptions(Downloader("operator:1")))

    def run_nodes(self):
        super().run_nodes()
        for name, pod in self.pods.items():
            if "-fetch" in name and "phase" in pod["status"] and "containerStatuses" not in pod["status"]:
                pod["status"]["containerStatuses"] = [{"name": "worker", "state": {"terminated": {"exitCode": 0}}}]
                self.changed(pod)

    def images(self, model="m"):
        return sorted(image(self.pods[worker.name]) for worker in self.workers(model=model, component="engine"))

    def _answer(self, request):
        match request:
            case SyncEndpoint():
                self.routes = request.table.routes
                return EndpointState(request.table, request.deployment_status, True)
            case ReadDownloads():
                return (Download(Source("hf://o/m", "safetensors"), "Ready", "a" * 40),)
            case SyncAdapters() if image(self.pods.get(request.workers[0].name)) in self.refusing:
                return AdapterState(frozenset(), {a.loaded_as: Problem("AdapterFailed", "no") for a in request.wanted})
            case SyncAdapters():
                return AdapterState(frozenset(adapter.loaded_as for adapter in request.wanted))
            case MeasureDemand():
                return {group.name: Recommendation(self.demand, "demand", None, True) for group in request.groups}
        return super()._answer(request)


def image(pod):
    return pod and pod["metadata"]["labels"][names.COMPONENT] == "engine" and pod["spec"]["containers"][0]["image"]


def asleep(**fields):
    world = UnattendedWorld(**fields)
    world.demand = 0
    world.run(20)
    assert world.images() == [] and world.status().condition("Ready")
    return world


def test_a_model_that_never_started_does_not_fall_asleep_and_pass_for_ready():
    world = UnattendedWorld(demand=0, broken=["e:1"])
    assert world.images() == ["e:1"] and not world.status().condition("Ready")
    world.edit(image="e:2")
    world.settle()
    assert "CanaryStarted" not in world.events


@pytest.mark.parametrize("canary_before", [SETTINGS, None])
def test_a_release_of_a_sleeping_model_is_no_outage_and_waits_for_the_old_revision(canary_before):
    world = asleep(canary=canary_before)
    world.broken = {"e:1"}
    world.edit(image="e:2", canary=SETTINGS)
    world.run(60, lambda: world.status().condition("Ready"))
    assert (world.canary.state, world.images(), world.images("m-canary")) == ("Starting", ["e:1"], ["e:2"])
    world.broken = set()
    world.run(60, lambda: world.status().condition("Ready"))
    assert "CanaryPromoted" in world.events


def test_a_release_that_cannot_load_an_adapter_in_use_is_rolled_back():
    world = UnattendedWorld(adapters=ADAPTERS)
    world.refusing = {"e:2"}
    world.edit(image="e:2")
    assert "cannot load the adapter a" in world.until("RolledBack").message
    assert world.routes["a"].loaded


def test_on_a_full_cluster_an_autoscaled_group_gives_its_canary_one_cell():
    world = UnattendedWorld(demand=4, gpus=4)
    world.log.clear()
    world.edit(image="e:2")
    world.until("Comparing")
    assert len([pod for verb, pod in world.log if verb == "drain"]) == 1


def test_a_lone_engine_that_is_promoted_by_hand_is_replaced_although_no_second_fits():
    world = UnattendedWorld(gpus=1)
    world.edit(image="e:2")
    world.run(20)
    world.mark(promoted=[world.canary.release])
    world.run(80)
    assert world.images() == ["e:2"]


def test_going_back_during_the_rollout_of_a_promoted_release_needs_no_canary():
    world = UnattendedWorld(demand=4)
    world.edit(image="e:2")
    world.until("Promoted")
    world.until("Stable")
    world.run(8)
    assert set(world.images()) == {"e:1", "e:2"}
    world.events.clear()
    world.edit(image="e:1")
    world.settle()
    assert world.images() == ["e:1"] * 4 and "CanaryStarted" not in world.events


def test_requests_for_an_adapter_that_has_served_are_held_while_it_fails_at_a_wake():
    world = asleep(adapters=ADAPTERS)
    world.demand, world.refusing = 1, {"e:1"}
    world.run(20, lambda: "a" in world.routes)
    assert not world.routes["a"].loaded and world.status().condition("Stalled").reason == "AdapterFailed"
    world.refusing = set()
    world.settle()
    assert world.routes["a"].loaded


def test_sleep_does_not_hide_an_adapter_that_never_loaded_and_an_edit_clears_it():
    world = UnattendedWorld()
    world.refusing = {"e:1"}
    world.edit(adapters=ADAPTERS)
    world.run(10)
    world.demand = 0
    world.run(20, lambda: world.status().condition("Stalled"))
    world.edit(adapters=[{"name": "a", "path": "/b"}])
    world.settle()
