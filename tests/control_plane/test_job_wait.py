"""What a job waits for, what is kept from it, and the commands that docs/ray.md gives for waiting on it."""

import contextlib
import shlex

from testbed import paths
from testbed.cluster.client import ApiError
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for

EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}


def test_a_job_is_submitted_only_once_ray_no_longer_lists_a_lost_node(sim):
    sim.add_nodes(1)
    sim.operator()
    ray = {"image": "ray:1", "workerGroups": [{"name": "w", "replicas": 2}]}
    pool, neighbour = Pool(sim, "rl", ray=ray), Pool(sim, "neighbour", ray=ray)
    pool.settled()
    neighbour.settled()
    head = sim.pod_server("rl-ray-head-0-0")
    head.set(lost_nodes=1)
    pool.apply(ray=ray | {"job": {"entrypoint": "train"}})
    waiting = "waiting for Ray to notice a lost node: it lists 4 nodes, and the pool has 3"
    pool.until(lambda body: body["status"]["job"]["message"] == waiting, "waiting for Ray")
    assert not head.jobs()
    head.set(lost_nodes=0)
    job = pool.until(lambda body: body["status"]["job"]["state"] == "Running", "running the job")["job"]
    assert (job["attempt"], head.jobs()) == (1, [job["submissionId"]])


def test_the_documented_wait_does_not_pass_on_the_previous_run(sim):
    lines = (paths.CHECKOUT / "docs/ray.md").read_text().splitlines()
    commands = [
        shlex.split(line.removesuffix("&&"))[1:] for line in lines if line.startswith("kubectl wait workerpool/rl")
    ]

    def passes(timeout):
        return all(sim.kubectl(*command, f"--timeout={timeout}", check=False).returncode == 0 for command in commands)

    def finish(run):
        running = {"runId": run, "state": "Running"}
        pool.until(lambda body: body["status"]["job"].items() >= running.items(), f"running the {run} job")
        sim.pod_server("rl-ray-head-0-0").set(job="SUCCEEDED")

    sim.add_nodes(1)
    with sim.operator():
        pool = Pool(sim, "rl", ray={"image": "ray:1", "job": {"entrypoint": "train", "runId": "first"}})
        finish("first")
        pool.until(lambda body: body["status"]["job"]["state"] == "Succeeded", "done")
    pool.spec["ray"]["job"]["runId"] = "second"
    pool.apply()
    assert not passes("1s")
    sim.operator()
    finish("second")
    assert passes("60s")


def test_evictions_are_kept_off_an_attempt_while_it_runs_and_a_lost_node_costs_it_no_failure(sim):
    def evictable():
        path = {name: sim.path("pod", name, "eviction", dryRun="All") for name in pool.pods()}
        allowed = set()
        for name in path:
            with contextlib.suppress(ApiError):
                sim.request("POST", path[name], EVICTION | {"metadata": {"name": name}})
                allowed.add(name)
        return allowed

    def left_to_karpenter():
        annotations = {name: pod["metadata"]["annotations"] for name, pod in pool.pods().items()}
        return {name for name in annotations if "karpenter.sh/do-not-disrupt" not in annotations[name]}

    def runs(attempt):
        wanted = {"attempt": attempt, "state": "Running"}
        return pool.until(lambda body: body["status"]["job"].items() >= wanted.items(), f"at attempt {attempt}")["job"]

    sim.add_nodes(3)
    sim.operator()
    model = {"path": "/m", "runtime": "sglang", "image": "e:1", "router": {"kind": "none"}}
    model["engines"] = [{"name": "e", "replicas": 2}]
    models = [model | {"name": "policy"}, model | {"name": "judge", "frozen": True}]
    pool = Pool(sim, "rl", models=models, ray={"image": "ray:1", "job": {"entrypoint": "train"}})
    runs(1)
    frozen = pool.pods(model="judge").keys()
    wait_for(lambda: evictable() == left_to_karpenter() == frozen, "only the frozen engines to be evictable", 60)

    used = pool.uids(model="policy")
    sim.remove_nodes(pool.pods()["rl-ray-head-0-0"]["spec"]["nodeName"])
    job = runs(2)
    assert (job["failures"], job["disruptions"]) == (0, 1)
    assert set(used.values()).isdisjoint(pool.uids().values())

    sim.pod_server("rl-ray-head-0-0").set(job="SUCCEEDED")
    wait_for(lambda: evictable() == pool.pods().keys(), "every pod to be evictable", 60)
    wait_for(lambda: left_to_karpenter() == pool.pods(component="engine").keys(), "the annotations to go", 60)
