"""examples/rl-rollout.yaml, with real Ray and real llama.cpp engines."""

import re

import pytest
import yaml

from testbed.artifacts.model import is_trained
from testbed.cluster.client import condition, is_true
from testbed.drivers.command import with_role
from testbed.paths import CHECKOUT
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE, RayPool

pytestmark = pytest.mark.timeout(900)


@pytest.mark.skipif(not is_trained(), reason="the model could not be downloaded")
def test_the_rollout_example_outlives_an_engine_and_then_gives_its_pods_back(real):
    real.operator()
    pods = real.watch()
    example = yaml.safe_load((CHECKOUT / "examples" / "rl-rollout.yaml").read_text())
    pool = RayPool(real, example["metadata"]["name"], **example["spec"])

    def logged(text):
        return wait_for(lambda: text in (log := pool.job_log()) and log, f"{text!r} in the job's log", PATIENCE)

    pool.job("Running")
    ports = {entry["worker"]: entry["ports"].get("http") for entry in pool.status()["allocations"]}
    engines = {
        name: f"http://{name}.rl-policy-engine-pods.{real.namespace}.svc:{ports[name]}"
        for name in pool.pods(component="engine")
    }
    log = logged("step 6:")
    victim = "rl-policy-engine-1-0"
    real.delete("pod", victim, grace=1)

    actors = dict(re.findall(r"an actor on (\S+) samples from (\S+)", log))
    assert actors.keys() == set(real.node_ips.values())
    assert set(actors.values()) == set(engines.values())
    assert re.search("Paris|Tokyo|Rome|Cairo", log)
    logged(f"{engines[victim]} is back")
    assert len(pods.uids(victim)) == 2

    job = pool.job("Succeeded")
    assert (job["attempt"], job["failures"]) == (1, 0)
    assert job["startTime"] < job["endTime"]
    status = pool.until(lambda body: not body["status"]["allocations"], "without pods", PATIENCE)
    assert not pool.pods()
    assert status["job"] == job
    assert "evaluation through the router" in with_role(real, "edit")("logs", pool.name, "--job")
    assert condition({"status": status})["reason"] == "JobFinished"
    assert not is_true({"status": status}, "Stalled")
