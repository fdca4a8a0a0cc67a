"""Starts that cannot finish, of a model that may sleep, in the toy world and with the real policy."""

from dataclasses import replace

import pytest

from tests.plan.test_unattended import UnattendedWorld, image
from workerpool.api import names
from workerpool.api.downloads import Download, Source
from workerpool.plan.autoscaling import policy
from workerpool.plan.autoscaling.load import CellLoad, LoadSample
from workerpool.plan.autoscaling.requests import MeasureDemand, Recommendation
from workerpool.plan.core.observed.snapshot import Problem, WriteRefusal
from workerpool.plan.weights.requests import ReadDownloads

IDLE_SECONDS = 8
ASLEEP_SECONDS = 30  # That, a drain, and one more try of a failed edit.
CANNOT_PULL = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
FAULTS = {
    "ImagePullFailed": CANNOT_PULL,
    "ContainerConfigError": {"state": {"waiting": {"reason": "CreateContainerConfigError"}}},
    "CrashLoop": {"state": {"waiting": {"reason": "CrashLoopBackOff"}}},
    "OutOfMemory": {"state": {"waiting": {}}, "lastState": {"terminated": {"reason": "OOMKilled"}}},
}
EXPIRED = Download(Source("hf://o/m", "safetensors"), "Failed", reason="WeightsUnauthorized", message="token expired")


class SleepyWorld(UnattendedWorld):
    """`demand` is the requests in flight, and `faults` has the status of each image's container."""

    def __init__(self, **fields):
        self.faults, self.download, self.refusals = {}, None, {}
        super().__init__(canary=None, **fields)
        self.starts = lambda pod: not image(pod) or not (image(pod) in {*self.faults, *self.broken} or self.download)

    def restart(self):
        super().restart()
        self.states = {}

    def run_nodes(self):
        super().run_nodes()
        for pod in self.pods.values():
            main = next((c for c in pod["spec"]["containers"] if c["name"] == names.MAIN_CONTAINER), {})
            fault = self.faults.get(main.get("image"))
            if image(pod) and self.download:
                fault = {"state": {"waiting": {"reason": "PodInitializing"}}}
            statuses = [{"name": names.MAIN_CONTAINER, **fault}] if fault else []
            started = (fault or image(pod)) and "phase" in pod["status"]
            if started and pod["status"].get("containerStatuses", []) != statuses:
                pod["status"]["containerStatuses"] = statuses
                self.changed(pod)

    def stall(self):
        stalled = self.status().condition("Stalled")
        return stalled and stalled.reason

    def serving(self):
        ready = (w for w in self.workers(component="engine") if w.ready_since and not w.draining_since)
        return sorted({image(self.pods[worker.name]) for worker in ready})

    def sleep(self, always=lambda: True):
        self.demand = 0
        self.run(ASLEEP_SECONDS, always)
        assert self.images() == []

    def wake(self, always=lambda: True):
        self.demand = 1
        self.run(15, always)
        return self.serving()

    def _plan(self, wanted, seen):
        return super()._plan(wanted, replace(seen, refusals=self.refusals))

    def _answer(self, request):
        if isinstance(request, ReadDownloads) and self.download:
            return (self.download,)
        if isinstance(request, MeasureDemand):
            return {group.name: self._recommend(group) for group in request.groups}
        return super()._answer(request)

    def _recommend(self, group):
        cells = tuple(CellLoad(self.demand, 0, self.demand) for _ in group.serving)
        sample = LoadSample(self.now, cells, group.starting, 0 if cells else self.demand, 0)
        settings = replace(group.settings, idle_seconds=IDLE_SECONDS)
        state = policy.step(self.states.get(group.name, policy.State(group.cells)), sample, settings)
        self.states[group.name] = state
        return Recommendation(state.cells, state.reason, None, True)


@pytest.mark.parametrize("path", ["hf://o/m", "/models/m"])
def test_an_edit_that_cannot_be_pulled_stays_stalled_in_sleep_and_what_worked_wakes(path):
    world = SleepyWorld(path=path)
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    world.run(15)
    for _ in range(2):
        world.sleep(always=lambda: world.stall() == "ImagePullFailed")
        world.restart()
        assert world.wake(always=lambda: world.stall() == "ImagePullFailed") == ["e:1"]
    assert "runs as it did before the edit" in world.status().condition("Stalled").message


@pytest.mark.parametrize("reason", FAULTS)
def test_the_first_request_after_a_bad_edit_of_a_sleeping_model_gets_what_worked(reason):
    world = SleepyWorld()
    world.sleep()
    world.faults = {"e:2": FAULTS[reason]}
    world.edit(image="e:2")
    world.run(10, lambda: not world.images())
    assert (world.wake(), world.stall()) == (["e:1"], reason)
    world.sleep(always=world.stall)


def test_an_edit_that_the_api_server_refuses_stays_stalled_in_sleep():
    world = SleepyWorld()
    world.refused = {"m-e"}
    world.edit(image="e:2")
    world.run(15)
    world.sleep(always=lambda: world.stall() == "Refused")
    assert world.wake() == ["e:1"]


@pytest.mark.parametrize("client_waits", [True, False])
def test_an_edit_that_fits_no_node_gives_way_to_what_worked(client_waits):
    world = SleepyWorld()
    world.sleep()
    world.edit(engines=[world.model["engines"][0] | {"gpus": 2}], image="e:2")
    world.gpus = 1
    assert world.wake() == []
    if client_waits:
        world.now += 600
    else:
        world.sleep()
    assert (world.wake(), world.stall()) == (["e:1"], "Unschedulable")


def test_an_edit_is_tried_again_when_the_model_is_idle_and_so_recovers_by_itself():
    world = SleepyWorld(path="/models/m")
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    assert world.wake() == ["e:1"]
    world.faults = {}
    world.run(30, lambda: world.serving() == ["e:1"])
    world.sleep()
    assert (world.stall(), world.wake()) == (None, ["e:2"])


def test_an_idle_model_tries_a_bad_edit_once_and_then_takes_no_gpu():
    world = SleepyWorld(path="/models/m")
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    world.wake()
    world.log.clear()
    world.sleep()
    world.now += 3600
    world.run(30, lambda: world.stall() and not world.images())
    assert len([pod for verb, pod in world.log if verb == "create" and "-m-e-" in pod]) == 1


def test_a_request_does_not_wait_for_an_edit_that_is_being_tried_again():
    world = SleepyWorld(path="/models/m")
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    world.wake()
    world.faults, world.broken, world.demand = {}, {"e:2"}, 0
    world.run(ASLEEP_SECONDS)
    assert (world.images(), world.wake()) == (["e:2"], ["e:1"])


@pytest.mark.parametrize("mended", ["e:1", "e:3"])
def test_another_edit_ends_the_stall(mended):
    world = SleepyWorld()
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    world.run(15)
    world.sleep()
    world.edit(image=mended)
    assert world.wake(always=lambda: not world.stall()) == [mended]


def test_prefill_and_decode_go_back_together():
    engines = [{"name": r, "role": r, "gpus": 1, "autoscale": {"min": 0, "max": 2}} for r in ("prefill", "decode")]
    world = SleepyWorld(runtime="sglang", engines=engines)
    world.sleep()
    world.faults = {"e:2": CANNOT_PULL}
    world.edit(image="e:2")
    world.wake()
    assert (world.images(), world.serving()) == (["e:1", "e:1"], ["e:1"])
    world.sleep(always=world.stall)


def test_a_wake_with_an_expired_token_frees_its_gpu_and_stays_stalled_until_a_cell_serves():
    world = SleepyWorld()
    world.sleep()
    world.download = EXPIRED
    assert (world.wake(), world.stall()) == ([], "WeightsUnauthorized")
    world.sleep(always=lambda: world.stall() == "WeightsUnauthorized")
    world.restart()
    world.run(30, lambda: not world.images() and "token expired" in world.status().condition("Stalled").message)
    world.download = None
    assert (world.wake(), world.stall()) == (["e:1"], None)


def test_a_wake_whose_pod_is_refused_ends_and_stays_stalled():
    world = SleepyWorld()
    world.sleep()
    world.refusals = {"m-e": WriteRefusal(Problem("Refused", "a webhook says no"), world.now + 10_000)}
    assert world.wake() == []
    world.sleep(always=lambda: world.stall() == "Refused")
    assert world.status().autoscaling[0].cells == []


@pytest.mark.parametrize(("download", "stall"), [(None, "StartTimedOut"), ("Downloading", None)])
def test_a_wake_that_shows_no_fault_and_no_progress_is_given_an_hour(download, stall):
    world = SleepyWorld()
    world.sleep()
    world.broken, world.download = {"e:1"}, download and Download(EXPIRED.source, download)
    world.wake()
    world.demand = 0
    world.now += 3400
    world.run(30, lambda: world.images() and not world.stall())
    world.now += 200
    world.run(ASLEEP_SECONDS)
    assert (world.stall(), bool(world.images())) == (stall, not stall)


def test_a_slow_wake_after_a_failed_one_is_finished_although_its_client_has_left():
    world = SleepyWorld()
    world.sleep()
    world.download = EXPIRED
    world.wake()
    world.sleep()
    world.download, world.broken = None, {"e:1"}
    world.wake()
    world.demand = 0
    world.run(2 * ASLEEP_SECONDS, world.images)
