"""What a job waits for, and the commands that docs/ray.md gives for waiting on it, run as they stand there."""

import shlex

from testbed import paths
from testbed.drivers.pools import Pool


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
