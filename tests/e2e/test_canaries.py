"""Releases under load, with the real endpoint and stand-in engines, and in some tests the real routers.

A release is an edit of the model's `env`, which holds the stand-ins' faults, and of its `path`, which they report.
"""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.drivers.load import Load
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import model, served_by, service_url
from workerpool.api.serving import Canary

PATIENCE = 280
ENDPOINT = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}
DEFAULTS = {"traffic": "10%"}
# Promotion needs 60 answers. On a loaded machine, the two revisions' latencies can differ by more than the default.
BRIEF = {"traffic": "50%", "durationSeconds": 10, "errorTolerance": "5%", "latencyTolerance": "100%"}
TOKEN_SECONDS = 0.1
pytestmark = pytest.mark.timeout(900)


class Releases:
    """A pool whose model `m` serves the release `first`."""

    def __init__(self, real, *engines, runtime="sglang", canary=BRIEF, **fields):
        self.real, self.operator = real, real.operator(f"--endpoint-image={IMAGE}")
        self.model = model("m", runtime, *engines, canary=canary, **fields)
        self.pool = Pool(real, "chat", env=IDENTITY, endpoint=ENDPOINT, models=[self._edited("first")])
        self.pool.settled(PATIENCE)
        served_by(service_url(real, "chat"), "m")

    def _edited(self, name, **knobs):
        knobs = {"TOKEN_SECONDS": TOKEN_SECONDS} | knobs
        self.model |= {"path": name, "env": [{"name": f"STANDIN_{k}", "value": str(v)} for k, v in knobs.items()]}
        return self.model

    def release(self, name, **knobs):
        self.pool.apply(models=[self._edited(name, **knobs)])

    def edit(self, **fields):
        self.model |= fields
        self.pool.apply(models=[self.model])

    def reaches(self, *states):
        status = self.pool.until(lambda body: body["status"]["canaries"][0]["state"] in states, states, PATIENCE)
        return status["canaries"][0]

    def rolled_back(self):
        """Returns the cause, once the canary is gone and the old revision has all its cells."""
        message = self.pool.stalled("RolledBack", PATIENCE)

        def whole(body):
            groups = body["status"]["groups"]
            return is_true(body) and all(g["replicas"] == g["readyReplicas"] == g["desiredReplicas"] for g in groups)

        self.pool.until(whole, "whole again", PATIENCE)
        assert not self.pool.pods(model="m-canary")
        return message.partition("The cause: ")[2]

    def promoted(self):
        canary = self.pool.settled(PATIENCE)["canaries"][0]
        assert (canary["state"], self.pool.pods(model="m-canary")) == ("Stable", {})
        assert self.running() == {self.model["path"]}
        return canary["message"]

    def running(self):
        """The releases that the model's own engines were started with."""
        containers = (pod["spec"]["containers"][0] for pod in self.engines().values())
        words = {word.rpartition("=")[2] for each in containers for word in (*each["command"], *each.get("args", ()))}
        return words & {"first", "bad", "good"}

    def engines(self):
        return self.pool.pods(model="m", component="engine")

    def load(self, clients=8):
        return Load(service_url(self.real, "chat"), "m", clients, [3], prompt="Hello")

    def kill_the_operator(self):
        self.operator.kill()
        self.operator = self.real.operator(f"--endpoint-image={IMAGE}")

    def command(self, name):
        argv = [Path(sys.executable).with_name("workerpool"), name, "chat", "-n", self.real.namespace]
        done = subprocess.run(argv, env={"KUBECONFIG": str(self.real.kubeconfig)}, capture_output=True)
        assert done.returncode == 0, done.stderr


def answered_by(load, release):
    return [stream for stream in list(load.streams) if stream.served_by.get("engine", {}).get("path") == release]


def assert_under_a_twentieth_harmed(load, harmed):
    """Of the requests in the default duration. The clients send steadily, so the rest of it need not be awaited."""
    began = min(stream.began for stream in answered_by(load, "bad"))
    sent, seconds = sum(stream.began >= began for stream in list(load.streams)), time.monotonic() - began
    print(f"{len(harmed)} harmed; {sent} requests in {seconds:.0f} s")
    assert 20 * len(harmed) < sent * max(1, Canary().duration_seconds / seconds)


def test_a_release_that_cuts_a_fifth_of_its_streams_is_rolled_back_and_a_good_one_is_promoted(real):
    releases = Releases(real, canary=DEFAULTS)
    before = releases.pool.uids()
    with releases.load() as load:
        releases.release("bad", CUT_SHARE=0.2)
        assert "of requests failed against 0.0%" in releases.rolled_back()
        harmed = [stream for stream in list(load.streams) if stream.flaw]
        assert harmed and all(stream in answered_by(load, "bad") for stream in harmed)
        assert_under_a_twentieth_harmed(load, harmed)
        assert releases.pool.uids() == before

        releases.model["canary"] = BRIEF
        releases.release("good")
        releases.reaches("Comparing")
        releases.kill_the_operator()
        assert "0.0% of requests failed against 0.0%" in releases.promoted()
    assert len(load.flaws()) == len(harmed)
    assert any(stream.served_by["engine"]["pod"].startswith("chat-m-canary-") for stream in answered_by(load, "good"))


@pytest.mark.slow
def test_a_release_three_times_slower_is_rolled_back_and_remembered_while_the_old_one_heals_and_scales(real):
    releases = Releases(real, {"name": "engine", "replicas": 2}, canary=DEFAULTS)
    with releases.load() as load:
        releases.release("bad", TOKEN_SECONDS=3 * TOKEN_SECONDS)
        releases.reaches("Starting")
        releases.kill_the_operator()
        releases.reaches("Comparing")
        releases.kill_the_operator()
        releases.reaches("RolledBack")
        releases.kill_the_operator()
        assert "median time between tokens was" in releases.rolled_back()
        assert_under_a_twentieth_harmed(load, answered_by(load, "bad"))
    assert not load.flaws()

    pods, lost = real.watch(), releases.engines()["chat-m-engine-0-0"]["metadata"]["uid"]
    real.delete("pod", "chat-m-engine-0-0")
    releases.edit(engines=[{"name": "engine", "replicas": 3}])
    wait_for(lambda: len(set(releases.pool.uids(component="engine").values()) - {lost}) == 3, "three cells", PATIENCE)
    releases.rolled_back()
    assert releases.running() == {"first"}
    assert not [pod for pod in pods.created() if "canary" in pod["metadata"]["name"]]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
def test_a_release_that_answers_a_fifth_of_its_requests_with_500_is_rolled_back_and_fails_no_client(real, runtime):
    releases = Releases(real, runtime=runtime, canary=DEFAULTS, router={})  # Its retries must hide nothing.
    with releases.load() as load:
        releases.release("bad", FAIL_SHARE=0.2)
        print(cause := releases.rolled_back())
    assert "failed against 0.0%" in cause
    assert answered_by(load, "bad") and not load.flaws()


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
def test_prefill_and_decode_are_promoted_with_none_harmed_though_the_operator_is_killed_at_each_stage(real, runtime):
    releases = Releases(real, *({"name": role, "role": role} for role in ("prefill", "decode")), runtime=runtime)
    with releases.load() as load:
        releases.release("good")
        for state in ("Starting", "Comparing", "Promoted", "Stable"):
            releases.reaches(state)
            releases.kill_the_operator()
        releases.promoted()
    assert not load.flaws()
    assert all(len({who["path"] for who in stream.served_by.values()}) == 1 for stream in load.streams)
    assert any("canary" in stream.served_by["engine"]["pod"] for stream in load.streams)


@pytest.mark.slow
def test_a_release_that_never_becomes_ready_or_crashes_or_hangs_is_rolled_back(real):
    engines = {"name": "engine", "rollout": {"drainSeconds": 5}}
    releases = Releases(real, engines, canary={"startDeadlineSeconds": 10})
    before = releases.pool.uids()
    with releases.load(2) as load:
        releases.release("bad", LOAD_SECONDS=3600)
        assert releases.rolled_back() == "it did not serve within 10 s: pod chat-m-canary-engine-0-0 is not ready"
        releases.model["canary"] = DEFAULTS
        releases.release("bad", CRASH="no such kernel")
        assert "no such kernel" in releases.rolled_back()
    assert not load.flaws()

    with releases.load() as load:
        releases.release("bad", FREEZE_AFTER=5)
        assert any(cause in releases.rolled_back() for cause in ("of probes failed", "made no progress"))
    print(len(load.flaws()), "of", len(load.streams), releases.rolled_back())
    assert releases.pool.uids() == before


@pytest.mark.slow
def test_without_traffic_probes_decide_and_status_says_so(real):
    releases = Releases(real)
    releases.release("bad", TOKEN_SECONDS=4 * TOKEN_SECONDS)
    status = releases.pool.until(lambda body: body["status"]["canaries"][0].get("probing"), "probing", PATIENCE)
    assert "the endpoint sends probes" in status["canaries"][0]["message"]
    assert "probes' median time between tokens" in releases.rolled_back()
    releases.release("good")
    assert releases.promoted().startswith("the canary had 0 requests against 0 and ")


@pytest.mark.slow
def test_abort_and_promote_override_the_comparison(real):
    releases = Releases(real, canary={"durationSeconds": 3600, "latencyTolerance": "500%"})
    with releases.load(2) as load:
        releases.release("bad")
        releases.reaches("Comparing")
        releases.command("abort")
        assert releases.rolled_back() == "it was aborted by hand"
        releases.command("promote")
        assert releases.promoted() == "it was promoted by hand"

        releases.release("good")
        releases.reaches("Comparing")  # The last decision does not apply to this release.
        releases.command("promote")
        releases.promoted()
    assert not load.flaws()


@pytest.mark.slow
def test_a_sleeping_model_is_woken_for_its_canary_and_sleeps_again_after_either_verdict(real):
    autoscale = {"min": 0, "max": 3, "target": 3, "idleSeconds": 5, "coldStartSeconds": 2}
    releases = Releases(real, {"name": "engine", "autoscale": autoscale})

    def asleep():
        wait_for(lambda: not releases.pool.pods(component="engine"), "the model to sleep", PATIENCE)

    asleep()
    releases.release("bad", CUT_SHARE=1)
    assert "of probes failed" in releases.rolled_back()
    asleep()
    with releases.load() as load:
        wait_for(lambda: len(releases.engines()) > 1, "the old revision to grow", PATIENCE)
        assert releases.running() == {"first"}
        releases.release("good")
        releases.promoted()
    assert not load.flaws()
    asleep()
