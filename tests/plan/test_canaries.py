"""The course of a release in the toy world, where a test says what the endpoint has counted."""

import random
import re
from dataclasses import replace

import pytest

from tests.plan.test_canary_comparison import results
from tests.plan.world import World
from workerpool.api import names
from workerpool.api.endpoint_table import Comparison
from workerpool.plan.canary.requests import ReadComparison
from workerpool.plan.core.requests import SyncEndpoint

GOOD = Comparison(stable=results(2700), canary=results(300))
BAD = Comparison(stable=results(2700), canary=results(300, 60))
SETTINGS = {"durationSeconds": 30, "startDeadlineSeconds": 100}
SPLIT = [{"name": role, "role": role, "replicas": 2, "gpus": 1} for role in ("prefill", "decode")]


class CanaryWorld(World):
    """The model `m`, whose engines' `path` names their release."""

    def __init__(self, *engines, gpus=8, **fields):
        self.counted, self.route, self.generation, self.promoted, self.aborted = Comparison(), None, 0, (), ()
        super().__init__(nodes=1, gpus=gpus)
        self.model = {"name": "m", "runtime": "sglang", "image": "e:1", "canary": SETTINGS, **fields}
        self.edit(path="/old", engines=engines or [{"name": "e", "gpus": 1}])
        self.run(15)
        assert self.canary.state == "Stable"

    def edit(self, **fields):
        self.model |= fields
        self.generation += 1
        self.apply(models=[self.model], suspend=self.model.pop("suspend", False))

    @property
    def canary(self):
        return self.status().canaries[0]

    def paths(self, model="m"):
        pods = (self.pods[worker.name] for worker in self.workers(model=model, component="engine"))
        return sorted(re.search(r"--model-path[= ](\S+)", " ".join(argv(pod)))[1] for pod in pods)

    def can_answer(self):
        serving = [w for w in self.workers(model="m", component="engine") if w.ready_since and not w.draining_since]
        return bool(serving)

    def until(self, state, seconds=200):
        for _ in range(seconds):
            self.run(1, self.can_answer)
            if self.canary.state == state:
                return self.canary
        raise AssertionError(self.canary)

    def restart(self):
        super().restart()
        self.shared.cluster = replace(self.shared.cluster, endpoint_image="operator:1")

    def _plan(self, wanted, seen):
        """The toy world runs no Deployment, so the endpoint is taken to be ready."""
        ready = {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}
        objects = [replace(found, status=ready) if found.kind == "Deployment" else found for found in seen.objects]
        marks = {names.PROMOTE: ",".join(self.promoted), names.ABORT: ",".join(self.aborted)}
        return super()._plan(wanted, replace(seen, pool_generation=self.generation, objects=objects, annotations=marks))

    def mark(self, **marks):
        vars(self).update(marks)
        self.last_passes.clear()

    def _answer(self, request):
        if isinstance(request, SyncEndpoint):
            self.route = request.table.routes["m"].canary
        return self.counted if isinstance(request, ReadComparison) else super()._answer(request)


def argv(pod):
    container = pod["spec"]["containers"][0]
    return [*container["command"], *container.get("args", ())]


def engines(replicas, **fields):
    return {"name": "e", "replicas": replicas, "gpus": 1, **fields}


@pytest.mark.parametrize(
    ("group", "traffic", "old", "new", "share"),
    [
        (engines(1), "10%", 1, 1, 0.1),
        (engines(4), "10%", 3, 1, 0.1),
        (engines(4), "50%", 3, 1, 0.25),
        (engines(4, rollout={"maxUnavailable": 3}), "50%", 2, 2, 0.5),
        (engines(4, rollout={"maxSurge": 1}), "10%", 4, 1, 0.1),
        (engines(30, rollout={"maxSurge": 9}), "10%", 30, 3, 3 / 33),
    ],
)
def test_the_canary_gets_its_cells_from_the_budget_and_no_more_requests_than_they_can_carry(
    group, traffic, old, new, share
):
    world = CanaryWorld(group, gpus=old + new, canary=SETTINGS | {"traffic": traffic})
    world.edit(path="/new")
    world.until("Comparing")
    world.run(10)
    assert (world.paths(), world.paths("m-canary")) == (["/old"] * old, ["/new"] * new)
    assert world.route.share == pytest.approx(share)
    assert world.route.part_of_cells == pytest.approx(new / (old + new))
    assert world.status().condition("Ready") and world.status().condition("Reconciling").reason == "Canary"


RETRYING, MILES = {"args": ["--retry-max-retries=2"]}, {"kind": "miles"}


@pytest.mark.parametrize(
    ("runtime", "router"), [("sglang", RETRYING), ("vllm", RETRYING), ("sglang", {"kind": "miles"})]
)
def test_only_the_canarys_router_is_kept_from_hiding_errors_by_trying_again(runtime, router):
    world = CanaryWorld(runtime=runtime, router=router)
    world.edit(path="/new")
    world.until("Comparing")
    told = ["--disable-retries" in argv(world.pods[f"p-{model}-router-0-0"]) for model in ("m", "m-canary")]
    assert told == [False, router == RETRYING]


@pytest.mark.parametrize(("before", "after"), [(None, None), (None, {}), ({}, None)])
def test_each_track_has_routers_as_its_own_spec_says(before, after):
    world = CanaryWorld(router=before)
    world.edit(path="/new", router=after)
    world.until("Comparing")
    world.run(2)
    expected = {"m": before is not None, "m-canary": after is not None}
    assert {service.model: service.has_router for service in world.table.services.values()} == expected
    assert {model: bool(world.workers(model=model, component="router")) for model in expected} == expected


def test_a_router_that_a_placeholder_names_does_not_wait_for_the_release():
    world = CanaryWorld()
    caller = {"name": "w", "image": "w:1", "args": ["$(groups.m-router.host)"]}
    world.generation += 1
    world.apply(models=[world.model | {"path": "/new"}], workers=[caller])
    world.until("Comparing")
    assert world.workers(group="w") and world.workers(group="m-router")


def test_aliases_and_clients_hold_at_once_while_a_new_served_name_is_tried():
    world = CanaryWorld()
    world.edit(aliases=["default"])
    world.run(3)
    assert (world.canary.state, world.table.aliases) == ("Stable", {"default": "m"})

    endpoint = {"keysSecret": "keys", "clients": [{"name": "ide", "models": ["new"]}]}
    world.generation += 1
    world.apply(models=[world.model | {"servedName": "new", "aliases": ["other"]}], endpoint=endpoint)
    world.until("Comparing")
    assert (world.table.aliases, world.table.clients["ide"].names) == ({"other": "m"}, ("new", "m", "other"))


def test_a_model_without_a_router_has_a_canary_too():
    world = CanaryWorld({"name": "e", "gpus": 0}, runtime="llamacpp")
    world.counted = GOOD
    world.edit(path="/new")
    world.until("Comparing")
    world.until("Stable")


def test_a_max_surge_that_comes_with_the_release_spares_the_old_cells():
    world = CanaryWorld(engines(2))
    world.edit(path="/new", engines=[engines(2, rollout={"maxSurge": 1})])
    world.until("Comparing")
    assert not [entry for entry in world.log if entry[0] != "create"]


def test_a_good_release_waits_for_the_duration_and_for_evidence():
    world = CanaryWorld(engines(3), gpus=3)
    world.edit(path="/new")
    world.until("Comparing")
    world.run(60)
    assert (world.canary.state, world.canary.probing, world.route.probe) == ("Comparing", True, True)
    world.counted = GOOD
    world.until("Stable")
    world.run(60, world.can_answer)
    assert (world.paths(), world.paths("m-canary"), world.route) == (["/new"] * 3, [], None)

    world.edit(path="/newer")
    world.until("Comparing")
    world.run(28, lambda: world.canary.state == "Comparing" and not world.canary.probing)
    assert world.until("Promoted", 3).message.startswith("the canary had 300 requests against 2700")


def test_a_rejected_release_is_remembered_until_the_engines_spec_changes():
    world = CanaryWorld(engines(2))
    world.counted = BAD
    world.edit(path="/new")
    rejected = world.until("RolledBack").release
    world.edit(engines=[engines(3)], canary=SETTINGS | {"errorTolerance": "50%"})
    world.run(10)
    world.delete("p-m-e-0-0")
    world.restart()
    world.run(30)
    assert (world.paths(), world.paths("m-canary"), world.route) == (["/old"] * 3, [], None)
    assert (world.canary.release, world.status().condition("Stalled").reason) == (rejected, "RolledBack")

    before = len(world.log)
    world.edit(path="/old")
    world.until("Stable", 1)
    world.run(10)
    assert not world.status().condition("Stalled") and world.log[before:] == []


def test_the_old_spec_outlasts_any_number_of_rejected_releases():
    world = CanaryWorld()
    world.counted = BAD
    for number in range(12):
        world.edit(path=f"/new-{number}")
        world.until("RolledBack")
    world.delete("p-m-e-0-0")
    world.run(20)
    assert world.paths() == ["/old"]


def test_an_edit_during_a_release_starts_over_and_is_compared_with_the_last_promoted_one():
    world = CanaryWorld(engines(2))
    world.edit(path="/first")
    first = world.until("Comparing").release
    world.counted = GOOD
    world.edit(path="/second")
    assert world.until("Comparing").release != first
    assert world.paths("m-canary") == ["/second"]
    world.until("Promoted")
    world.counted = BAD
    world.edit(path="/third")
    world.until("RolledBack")
    world.run(60, world.can_answer)
    assert world.paths() == ["/second"] * 2


def test_a_canary_without_room_takes_no_last_cell_and_says_why_it_was_rolled_back():
    world = CanaryWorld(gpus=1)
    world.edit(path="/new")
    assert world.until("RolledBack").message.startswith(
        "it did not serve within 100 s: pod p-m-canary-e-0-0 fits no node, and a canary needs room"
    )


def promote(world, path):
    world.counted = GOOD
    world.edit(path=path)
    world.until("Promoted")
    world.run(60, world.can_answer)
    assert set(world.paths()) == {path}


@pytest.mark.parametrize("meanwhile", [None, "Comparing", "Promoted", "RolledBack"])
def test_a_release_that_has_served_returns_without_a_canary(meanwhile):
    world = CanaryWorld(engines(2))
    promote(world, "/new")
    if meanwhile:
        world.counted = BAD if meanwhile == "RolledBack" else GOOD
        world.edit(path="/newer")
        world.until(meanwhile)
    world.counted = Comparison()
    world.edit(path="/old", engines=[engines(3)])
    world.run(40, lambda: world.canary.state == "Stable" and world.can_answer())
    assert (world.paths(), world.paths("m-canary")) == (["/old"] * 3, [])


def test_a_release_that_was_promoted_by_hand_and_never_served_gets_a_canary_when_it_returns():
    world = CanaryWorld(engines(2))
    world.starts = lambda pod: "/new" not in " ".join(argv(pod))
    world.edit(path="/new")
    world.mark(promoted=[world.until("Starting").release])
    world.run(30)
    world.edit(path="/old")
    world.run(30)
    world.edit(path="/new")
    world.run(30, lambda: world.canary.state == "Starting")


NO_IMAGE = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
CRASHING = {"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}


class DyingWorld(CanaryWorld):
    """One GPU. After `kill`, the engine is replaced, and no engine of the old release becomes ready again."""

    def __init__(self):
        self.container = None
        super().__init__(gpus=1)

    def kill(self, container):
        self.container = container
        self.starts = lambda pod: not self._is_old(pod)
        self.delete("p-m-e-0-0")

    def run_nodes(self):
        super().run_nodes()
        for pod in self.pods.values():
            just_placed = "phase" in pod["status"] and "containerStatuses" not in pod["status"]
            if self.container and self._is_old(pod) and just_placed:
                pod["status"]["containerStatuses"] = [{"name": "worker", **self.container}]
                self.changed(pod)

    def _is_old(self, pod):
        return "-e-" in pod["metadata"]["name"] and "/old" in " ".join(argv(pod))

    def stall(self):
        stalled = self.status().condition("Stalled")
        return stalled.message if stalled else ""


@pytest.mark.parametrize(
    ("container", "seconds"),
    [(NO_IMAGE, 75), (CRASHING, 75), ({}, 120)],
    ids=["its tag is gone", "it crashes", "it is never ready"],
)
def test_a_fix_takes_the_only_gpu_from_an_old_revision_that_cannot_serve(container, seconds):
    world = DyingWorld()
    world.kill(container)
    world.run(10)
    world.edit(path="/new")
    world.run(seconds, lambda: "serves" not in world.stall())
    assert (world.paths(), world.paths("m-canary"), world.can_answer()) == (["/new"], [], True)
    assert "the old revision cannot serve" in world.canary.message


def test_an_old_revision_that_fails_for_a_moment_keeps_the_release_waiting():
    world = DyingWorld()
    world.kill(NO_IMAGE)
    world.edit(path="/new")
    world.run(45)
    assert (world.canary.state, world.paths()) == ("Starting", ["/old"])


def test_a_rejected_release_stays_out_when_the_old_revision_dies_and_the_status_says_so():
    world = DyingWorld()
    world.edit(path="/new")
    world.mark(aborted=[world.until("Starting").release])
    world.run(5)
    assert "the old revision serves" in world.stall()
    world.kill(NO_IMAGE)
    world.run(90, lambda: "serves" not in world.stall())
    assert world.paths() == ["/old"] and "cannot pull" in world.stall()


def test_a_deleted_canary_starts_again_and_one_that_is_not_ready_is_probed_and_not_promoted():
    world = CanaryWorld()
    world.counted = GOOD
    world.edit(path="/new")
    world.until("Comparing")
    world.delete("p-m-canary-e-0-0")
    world.until("Starting", 3)
    assert world.route is None
    world.until("Comparing")
    world.starts = lambda pod: "canary" not in pod["metadata"]["name"]
    world.run(60)
    assert (world.canary.state, world.route.share, world.route.probe) == ("Comparing", 0, True)


def test_a_canary_that_crashes_once_is_rolled_back():
    world = CanaryWorld()
    world.edit(path="/new")
    world.until("Comparing")
    pod = world.pods["p-m-canary-e-0-0"]
    pod["status"]["containerStatuses"] = [{"name": "worker", "restartCount": 1, "state": {"running": {}}}]
    world.changed(pod)
    assert world.until("RolledBack", 2).message == "pod p-m-canary-e-0-0 crashed and was restarted"


def test_a_release_waits_while_the_pool_is_suspended():
    world = CanaryWorld()
    world.edit(path="/new", suspend=True)
    world.run(150)
    assert not world.pods
    world.edit()
    world.run(20)
    assert (world.canary.state, world.paths(), world.paths("m-canary")) == ("Comparing", ["/old"], ["/new"])


def test_a_decision_by_hand_applies_to_one_release():
    world = CanaryWorld()
    world.edit(path="/new")
    release = world.until("Comparing").release
    world.mark(aborted=[release])
    assert world.until("RolledBack", 1).message == "it was aborted by hand"
    world.edit(path="/old")
    world.until("Stable")
    world.edit(path="/new")
    world.mark(promoted=[release, world.until("Comparing").release])
    world.until("Stable", 20)
    world.run(30, world.can_answer)
    assert world.paths() == ["/new"]


def test_a_release_that_must_go_out_without_a_canary_says_so():
    world = CanaryWorld()
    world.edit(path="/new")
    world.until("Comparing")
    world.objects = {key: body for key, body in world.objects.items() if key[0] != "ControllerRevision"}
    world.until("Stable", 2)
    assert world.events.count("CanarySkipped") == 1


@pytest.mark.parametrize("groups", [[engines(3)], SPLIT], ids=["regular", "prefill and decode"])
@pytest.mark.parametrize("counted", [GOOD, BAD], ids=["good", "bad"])
def test_the_operator_may_be_killed_at_any_time_with_its_last_status_unwritten(groups, counted):
    size, chance = sum(group["replicas"] for group in groups), random.Random(0)
    world = CanaryWorld(*groups, gpus=size)
    world.counted = counted
    world.edit(path="/new")
    for _ in range(130):
        world.run(1, world.can_answer)
        if chance.random() < 0.3:
            world.now += 1
            world.run_nodes()
            world.deliver()
            world.reconcile(store=False)
            world.restart()
        assert counted is GOOD or "/new" not in world.paths()
    world.run(20)
    expected = ("Stable", ["/new"] * size) if counted is GOOD else ("RolledBack", ["/old"] * size)
    assert (world.canary.state, world.paths(), world.paths("m-canary")) == (*expected, [])
