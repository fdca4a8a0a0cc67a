"""Resolving a path once, and fetching before a rollout, in the toy world."""

from dataclasses import replace

import pytest

from tests.plan.world import World
from workerpool.api.downloads import Download, Source
from workerpool.controller.context import OperatorContext, Options
from workerpool.plan.core.observed.snapshot import Problem, Unknown, WriteRefusal
from workerpool.plan.weights.download_pods import BATCH
from workerpool.plan.weights.requests import ReadDownloads, ReadNamespace

PATH = "hf://acme/m"


class WorldWithHub(World):
    def __init__(self):
        self.commit, self.fetches, self.pulls, self.refusals = "a" * 40, {"state": "Ready"}, True, {}
        self.gates, self.has_room = lambda name: False, lambda name: True
        super().__init__(nodes=2)

    def restart(self):
        super().restart()
        options = Options([self.ports], endpoint_image="operator:1")
        self.shared = OperatorContext(options, None, self.shared.cache, None)
        for uid, status in self.stored.items():
            self.shared.set_status(uid, status)

    def serve(self, replicas=2, image="engine:1", gpus=8, args=(), **weights):
        engines = [{"name": "e", "gpus": gpus, "replicas": replicas, "args": list(args)}]
        model = {"name": "m", "path": PATH, "runtime": "sglang", "image": image, "router": {"kind": "none"}}
        self.apply(models=[model | {"engines": engines, "weights": weights}])

    def revisions(self):
        return [worker.record.weights for worker in self.workers(component="engine") if not worker.draining_since]

    def run_nodes(self):
        super().run_nodes()
        for name, pod in self.pods.items():
            if "-fetch" in name and self.pulls and pod["status"].keys() & {"podIP", "containerStatuses"} == {"podIP"}:
                pod["status"]["containerStatuses"] = [{"name": "worker", "state": {"terminated": {"exitCode": 0}}}]
                self.changed(pod)

    def _schedule(self, pod):
        name, gated = pod["metadata"]["name"], "schedulingGates" in pod["spec"]
        if self.gates(name) != gated:
            pod["spec"].pop("schedulingGates") if gated else pod["spec"].update(schedulingGates=[{"name": "queue"}])
            self.changed(pod)
        elif not gated and self.has_room(name):
            super()._schedule(pod)
        elif not gated:
            self._set(pod, "PodScheduled", False)

    def _plan(self, wanted, seen):
        return super()._plan(wanted, replace(seen, refusals=self.refusals))

    def _answer(self, request):
        if not isinstance(request, ReadDownloads):
            return super()._answer(request)
        (pod,), source = self.workers(uid=request.uid), Source(PATH, "safetensors")
        if "-resolve" in pod.name:
            return (Download(source, "Resolved", self.commit),)
        return (Download(source, **self.fetches),) if self.fetches else Unknown("does not answer", pod.created)


@pytest.fixture
def world():
    world = WorldWithHub()
    world.serve()
    world.settle()
    world.commit = "b" * 40
    return world


def test_no_engine_is_created_before_the_revision_is_stored():
    world = WorldWithHub()
    world.serve()
    for _ in range(10):
        world.run_nodes()
        world.deliver()
        world.reconcile(store=False)
    assert ([entry.revision for entry in world.status().weights], world.revisions()) == (["a" * 40], [])
    world.settle()
    assert world.revisions() == ["a" * 40] * 2


def test_a_pod_that_crashes_while_it_resolves_is_reported_and_replaced():
    world = WorldWithHub()
    world.serve()
    world.step()
    (pod,) = world.pods.values()
    crash = {"name": "weights", "state": {"terminated": {"exitCode": 2, "message": "its last words"}}}
    pod["spec"]["nodeName"], pod["status"] = "n0", {"phase": "Failed", "containerStatuses": [crash]}
    world.changed(pod)
    world.run(2)
    assert "its last words" in world.status().condition("Stalled").message
    world.settle()


def test_a_moved_branch_reaches_no_cell_until_a_refresh_and_an_undo_goes_back(world):
    world.restart()
    world.delete("p-m-e-0-0")
    world.run(5)
    world.settle()
    assert world.revisions() == ["a" * 40] * 2
    for weights, commit in (({"refreshId": "2"}, "b"), ({}, "a")):
        world.serve(**weights)
        world.settle()
        assert world.revisions() == [commit * 40] * 2
    assert not world.workers(component="weights")


def test_a_refresh_that_finds_the_same_commit_restarts_nothing(world):
    world.commit, before = "a" * 40, world.workers(component="engine")
    world.serve(refreshId="2")
    world.settle()
    assert world.workers(component="engine") == before


@pytest.mark.parametrize(
    ("fetches", "pulls", "condition", "words"),
    [
        ({"state": "Downloading", "done_bytes": 2**30, "total_bytes": 2**32}, True, "Reconciling", "25% of 4.0 GiB"),
        ({"state": "Failed", "reason": "WeightsDiskFull", "message": "free it"}, True, "Stalled", "free it"),
        ({"state": "Ready"}, False, "Reconciling", "fetching the weights and the image"),
        (None, True, "Reconciling", "does not answer"),
    ],
)
def test_no_cell_is_drained_until_its_node_has_the_weights_and_the_image(world, fetches, pulls, condition, words):
    world.fetches, world.pulls = fetches, pulls
    world.serve(image="engine:2", refreshId="2")
    world.run(60, lambda: world.revisions() == ["a" * 40] * 2)
    assert words in world.status().condition(condition).message
    world.fetches, world.pulls = {"state": "Ready"}, True
    world.settle()
    assert world.revisions() == ["b" * 40] * 2


@pytest.mark.parametrize("flag", ["--load-format=mistral", "--chat-template=/mnt/workerpool/model/original/chat.jinja"])
def test_no_cell_is_drained_until_its_node_has_the_files_that_a_new_flag_asks_for(world, flag):
    world.fetches = {"state": "Failed", "reason": "WeightsNotFound", "message": "it has no such file"}
    world.serve(args=[flag])
    world.run(60, lambda: not any(verb == "drain" for verb, _ in world.log))
    assert world.status().condition("Stalled").reason == "WeightsNotFound"

    world.fetches = {"state": "Ready"}
    world.settle()
    assert [flag in pod["spec"]["containers"][0]["args"] for pod in world.pods.values()] == [True, True]


def test_a_flag_that_asks_for_no_file_needs_no_pod_that_fetches(world):
    world.serve(args=["--context-length=512"])
    world.settle()
    assert not [name for _, name in world.log if "-fetch" in name]


def test_a_quota_with_no_room_for_the_pods_that_fetch_does_not_stop_a_rollout(world):
    world.refusals = {BATCH: WriteRefusal(Problem("QuotaExceeded", "exceeded quota"), world.now + 1000)}
    world.serve(image="engine:2")
    world.settle()
    assert {pod["spec"]["containers"][0]["image"] for pod in world.pods.values()} == {"engine:2"}


def test_a_look_up_that_fits_no_node_stalls_by_the_scheduling_deadline():
    world = WorldWithHub()
    world.has_room = lambda name: False
    world.serve()
    world.run(595, lambda: not world.status().condition("Stalled"))
    assert "fits no node" in world.status().condition("Reconciling").message
    world.run(10)
    assert world.status().condition("Stalled").reason == "Unschedulable"
    world.has_room = lambda name: True
    world.settle()


def test_a_look_up_that_a_queue_holds_is_named():
    world = WorldWithHub()
    world.gates = lambda name: True
    world.serve()
    world.run(5)
    assert "waits for admission" in world.status().condition("Reconciling").message


@pytest.mark.parametrize("obstacle", ["gate", "full node"])
def test_a_pod_that_fetches_and_gets_no_node_does_not_stop_a_rollout(world, obstacle):
    world.gates = lambda name: obstacle == "gate" and "-fetch" in name
    world.has_room = lambda name: "-fetch" not in name
    world.fetches = None
    world.serve(image="engine:2", refreshId="2")
    world.run(20, lambda: world.revisions() == ["a" * 40] * 2)
    world.settle()
    assert world.revisions() == ["b" * 40] * 2


def test_pods_that_have_fetched_give_their_room_to_a_new_cell():
    world = WorldWithHub()
    world.serve(replicas=4, gpus=4)
    world.settle()
    world.has_room = lambda name: "-fetch" in name or not world.workers(component="weights")
    world.serve(replicas=4, gpus=4, image="engine:2")
    world.settle()
    assert {pod["spec"]["containers"][0]["image"] for pod in world.pods.values()} == {"engine:2"}


def test_a_pod_mounts_the_folder_of_its_namespaces_uid(world):
    spec = world.pods["p-m-e-0-0"]["spec"]
    folders = [mount["subPath"] for mount in spec["containers"][0]["volumeMounts"] if "subPath" in mount]
    assert {folder.rsplit("/", 2)[0] for folder in folders} == {"by_uid/ns-uid"}
    [sidecar] = (container for container in spec["initContainers"] if container["name"] == "weights")
    assert {"--namespace-uid=ns-uid", "--namespace-created=1"} < set(sidecar["command"])


def test_while_the_namespace_cannot_be_read_no_cell_is_made_and_none_is_given_up_for_a_rollout(world):
    answer = world._answer
    world._answer = lambda request: Unknown("forbidden") if isinstance(request, ReadNamespace) else answer(request)
    world.restart()
    world.log.clear()
    world.serve(replicas=3, image="engine:2", gpus=0)
    world.run(60)
    assert world.log == []
    world._answer = answer
    world.settle()
    assert "NAMESPACE-UID" not in str(world.pods)
