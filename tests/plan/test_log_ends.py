"""What of a program's output reaches the status and events."""

import base64
import hashlib
from dataclasses import replace

import pytest

from tests.plan.test_hangs import FIRST, Stalls
from tests.plan.test_job import RayWorld
from tests.plan.world import World
from workerpool.manifests.attempt import PodOptions
from workerpool.manifests.weights import Downloader
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.observed import log_ends, replicas
from workerpool.plan.hangs.requests import ProbeResult
from workerpool.plan.job.requests import FollowJob, JobReport

VALUE = "correct horse"
LOG = f"logging in with {VALUE}\ntorch.OutOfMemoryError: CUDA out of memory"
TOKEN = hashlib.sha256(b"a generated token").hexdigest()
VARIABLE = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "token"}}}
MOUNT = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
MODEL = {"name": "m", "path": "w", "runtime": "sglang", "image": "i", "engines": [{"name": "e"}]}


def template(container, name="worker", **volume):
    volumes = {"volumes": [{"name": "v", **volume}]} if volume else {}
    return {"podTemplate": {"spec": {"containers": [{"name": name, **container}], **volumes}}}


WAYS_TO_GET_A_SECRET = {
    "env": {"env": [VARIABLE]},
    "envFrom": template({"envFrom": [{"secretRef": {"name": "mine"}}]}),
    "volume": template(MOUNT, secret={"secretName": "mine"}),
    "projected": template(MOUNT, projected={"sources": [{"secret": {"name": "mine"}}]}),
    "vault": template(MOUNT, csi={"driver": "secrets-store.csi.k8s.io"}),
    "sidecar": template({"image": "s", "env": [VARIABLE]}, name="sidecar"),
}


class Told:
    """Keeps the text of every event and status."""

    told = ""

    def _do(self, action):
        if isinstance(action, RecordEvent):
            self.told += action.message
        return super()._do(action)

    def step(self):
        super().step()
        self.told += self.status().model_dump_json()


class Crashes(Told, World):
    def __init__(self, **spec):
        super().__init__()
        options = PodOptions(Downloader("operator"), guard_image="operator")
        self.shared.cluster = replace(self.shared.cluster, pod_options=options)
        self.apply(**spec)
        self.settle()

    def crash(self, name, log, container="worker"):
        self.pods[name]["status"] = {"phase": "Pending", "containerStatuses": [crashed(container, log)]}
        self.changed(self.pods[name])
        self.run(3)
        return self.told


class Hangs(Told, Stalls):
    pass


class FailingJob(Told, RayWorld):
    def __init__(self, report, worker_group):
        self.report, self.worker_group = report, worker_group
        super().__init__("failed", backoffLimit=0)

    def edit(self):
        ray = {"image": "r", "workerGroups": [{"name": "w", **self.worker_group}], "job": self.job}
        self.apply(ray=ray | {"job": self.job | {"entrypoint": "train"}})

    def _answer(self, request):
        answer = super()._answer(request)
        return self.report if isinstance(request, FollowJob) and answer.state == "failed" else answer


def crashed(container, log):
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"name": container, "state": state, "lastState": {"terminated": {"exitCode": 1, "message": log}}}


@pytest.mark.parametrize("way", WAYS_TO_GET_A_SECRET)
def test_the_log_of_a_container_that_can_reach_a_users_secret_is_only_described(way):
    told = Crashes(workers=[{"name": "w", "image": "i", **WAYS_TO_GET_A_SECRET[way]}]).crash("p-w-0-0", LOG)
    assert "horse" not in told
    assert "not quoted, since it may hold a value of the Secret" in told
    assert "mentions CUDA out of memory" in told


def test_the_error_of_a_container_runtime_is_treated_as_a_log():
    world = Crashes(workers=[{"name": "w", "image": "i", "env": [VARIABLE]}])
    waiting = {"reason": "CreateContainerError", "message": f"invalid environment variable KEY={VALUE}"}
    world.pods["p-w-0-0"]["status"] = {
        "phase": "Pending",
        "containerStatuses": [{"name": "worker", "state": {"waiting": waiting}}],
    }
    world.changed(world.pods["p-w-0-0"])
    world.run(3)
    assert "cannot create its container" in world.told
    assert "horse" not in world.told


def test_the_operators_own_tokens_leave_a_log_quoted_but_are_masked():
    told = Crashes(models=[MODEL]).crash("p-m-router-0-0", f"bad key {TOKEN} at line 12345678")
    assert "bad key *** at line 12345678" in told


def test_a_guards_log_is_quoted_without_the_pools_key():
    world = Crashes(models=[MODEL])
    assert "p-access-key" in str(world.pods["p-m-e-0-0"]["spec"]["volumes"])
    assert "cannot listen with ***" in world.crash("p-m-e-0-0", f"cannot listen with {TOKEN}", "guard")


def test_a_users_secret_is_not_taken_for_a_generated_one_by_its_name():
    ray = {"image": "r", "auth": {"secret": {"name": "p-ray-token", "key": "token"}}}
    told = Crashes(ray=ray).crash("p-ray-head-0-0", LOG)
    assert ("horse" in told, "Secret p-ray-token" in told) == (False, True)


def test_a_router_counts_as_holding_its_engines_keys():
    keyed = {"name": "e", "env": [VARIABLE], "args": ["--api-key=$(KEY)"]}
    told = Crashes(models=[MODEL | {"engines": [keyed]}]).crash("p-m-router-0-0", LOG)
    assert ("horse" in told, "Secret mine" in told) == (False, True)


@pytest.mark.parametrize(("container", "quoted"), [("worker", True), ("weights", False)])
def test_the_credentials_for_downloads_count_only_for_the_container_that_downloads(container, quoted):
    cached = MODEL | {"path": f"hf://org/name@{'1' * 40}", "weights": {"secret": "mine"}}
    told = Crashes(models=[cached]).crash("p-m-e-0-0", LOG, container)
    assert ("horse" in told, "Secret mine" in told) == (quoted, not quoted)


def test_a_refused_flag_is_named_only_if_the_spec_has_it():
    log = "error: unrecognized arguments: --tensor-paralel 2 --correct-horse"
    world = Crashes(workers=[{"name": "w", "image": "i", "env": [VARIABLE], "args": ["--tensor-paralel", "2"]}])
    told = world.crash("p-w-0-0", log)
    assert ("horse" in told, "unrecognized arguments: --tensor-paralel" in told) == (False, True)


def test_an_engine_with_a_secret_is_still_found_to_be_too_old():
    world = Crashes(models=[MODEL | {"runtime": "vllm", "env": [VARIABLE]}])
    assert "vLLM 0.18 or later" in world.crash("p-m-e-0-0", "error: unrecognized arguments: --shutdown-timeout 120")


@pytest.mark.parametrize("volumes", [["push-token", "pool-key"], ["push-token", "client-keys"]])
def test_an_endpoints_log_is_quoted_unless_it_has_keys(volumes):
    owner = {"kind": "ReplicaSet", "name": "d-1"}
    spec = {
        "containers": [{"name": "endpoint", "volumeMounts": [{"name": name} for name in volumes]}],
        "volumes": [{"name": name, "secret": {"secretName": f"the-{name}"}} for name in volumes],
    }
    meta = {"name": "r", "labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]}
    body = {"metadata": meta, "spec": spec, "status": {"containerStatuses": [crashed("endpoint", LOG)]}}
    assert ("horse" in replicas.replica(body, "d", 0).problem.message) == ("client-keys" not in volumes)


@pytest.mark.parametrize("env", [[], [VARIABLE]])
def test_a_hung_engines_last_lines_follow_the_same_rule(env):
    world = Hangs(env=env)
    world.stall(FIRST, ProbeResult(hung=True, log_end=f"{LOG} {TOKEN}"))
    world.run(20)
    assert "CUDA out of memory" in world.told
    assert ("horse" in world.told, TOKEN[:8] in world.told) == (not env, False)


@pytest.mark.parametrize("way", [None, *WAYS_TO_GET_A_SECRET])
def test_a_failed_jobs_log_and_cause_follow_the_same_rule_for_the_secrets_of_every_ray_node(way):
    report = JobReport("failed", f"runtime_env setup failed: {VALUE} {TOKEN}", f"{LOG} {TOKEN}\n")
    world = FailingJob(report, WAYS_TO_GET_A_SECRET.get(way, {}))
    world.run(30)
    job = world.status().job
    assert ("runtime_env setup failed" in job.message, "CUDA out of memory" in job.log_tail) == (True, True)
    assert ("horse" in world.told, TOKEN[:8] in world.told) == (not way, False)


def test_so_does_the_log_of_a_job_that_succeeds():
    world = FailingJob(JobReport("succeeded", log_tail=LOG), {"env": [VARIABLE]})
    world.run(30)
    assert (world.status().job.state, "Secret mine" in world.status().job.log_tail) == ("Succeeded", True)
    assert "horse" not in world.told


def test_no_cut_of_a_token_leaves_more_than_a_few_of_its_digits():
    for cut in range(8, len(TOKEN)):
        assert log_ends.quotable(f"{TOKEN[-cut:]} and {TOKEN[:cut]}", secrets=()) == "*** and ***"


def test_a_token_is_masked_in_base64_too_and_addresses_and_paths_are_not():
    assert log_ends.quotable(f"token: {base64.b64encode(TOKEN.encode()).decode()}", secrets=()) == "token: ***=="
    plain = "Thread 0x00007f3a9c1b4740 in /models/Qwen3-235B-A22B/model-00001-of-00118.safetensors: 1073741824 bytes"
    assert log_ends.quotable(plain, secrets=()) == plain
