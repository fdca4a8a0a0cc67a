"""examples/miles-colocated.yaml on real Ray, with the stand-in trainer in Miles' place."""

import pytest
import yaml

from testbed.artifacts.images import IMAGE
from testbed.drivers.pools import Pool, host_ports, workers
from testbed.paths import CHECKOUT
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE, RayPool, on
from tests.e2e.trainers import ADMIN_KEY, Trainer, entrypoint, kill, processes

pytestmark = pytest.mark.timeout(900)

HEAD, WORKER = "colocated-ray-head-0-0", "colocated-ray-gpu-0-0"
ENGINE = r"\S+ -m sglang.launch_server"


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


@pytest.fixture
def pool(real, trainer):
    """The example, but for its image, its program and its size. Its claim is bound to the trainer's folder."""
    claim, example = yaml.safe_load_all((CHECKOUT / "examples" / "miles-colocated.yaml").read_text())
    volume = {"capacity": claim["spec"]["resources"]["requests"], "accessModes": claim["spec"]["accessModes"]}
    volume |= {"hostPath": {"path": str(trainer.folder)}}
    real.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": real.namespace}, "spec": volume})
    real.create(claim)
    ray = example["spec"]["ray"] | {"image": IMAGE, "args": ["--object-store-memory=100000000", "--num-cpus=1"]}
    ray["job"] |= {"entrypoint": entrypoint("--colocate --steps 4"), "runtimeEnv": {}}
    real.operator()
    yield RayPool(real, example["metadata"]["name"], env=ADMIN_KEY, ray=ray)
    real.delete("persistentvolumes", real.namespace)


def engines(pool):
    return {(pod, pid) for pod in (HEAD, WORKER) for pid in processes(pool, pod, ENGINE)}


def resumed(pool, trainer, attempt, step):
    pool.until(lambda body: body["status"]["job"]["attempt"] == attempt, f"at attempt {attempt}", PATIENCE)
    wait_for(lambda: f"starting at step {step} " in pool.job_log(), "the job to resume", PATIENCE)
    trainer.takes(step=step)


@pytest.mark.slow
def test_a_killed_attempt_frees_the_gpus_and_the_next_resumes_from_the_checkpoint(real, pool, trainer):
    trainer.go(2)
    trainer.takes(step=2)
    pods, first = pool.pods(), engines(pool)
    assert {pod["spec"]["nodeName"] for pod in pods.values()} == set(real.node_ips)
    assert len(first) == 2
    for pod in pods:
        assert pool.shell(pod, "df -h --output=fstype /dev/shm").split()[1:] == ["tmpfs"]
        assert "/dev/shm/plasma" in pool.shell(pod, "cat /proc/[0-9]*/maps 2>/dev/null | grep plasma")
        assert ":20000 " in pool.shell(pod, "ss --listening --numeric --tcp")

    # The trainer has taken the node's port 20000, so a pod that was given it could not start.
    server = workers(image=IMAGE, command=["python", "-m", "http.server", "$(ports.http)"], **on("node1"))
    neighbour = Pool(real, "neighbour", workers=[server])
    kill(pool, HEAD, "python -m testbed.standins.trainer")
    resumed(pool, trainer, attempt=2, step=2)
    assert len(engines(pool) - first) == 2
    wait_for(lambda: not engines(pool) & first, "the first attempt's engines to end", PATIENCE)
    neighbour.settled(PATIENCE)
    [beside] = neighbour.pods().values()
    assert min(host_ports(beside)) >= 21100
    assert beside["status"]["containerStatuses"][0]["restartCount"] == 0

    trainer.go(4)
    job = pool.job("Succeeded")
    assert (job["attempt"], job["failures"]) == (2, 1)
    assert (trainer.folder / "checkpoint").read_text() == "4"
    assert not trainer.stale()


@pytest.mark.slow
def test_the_job_resumes_after_the_loss_of_a_worker_and_after_the_loss_of_the_head(real, pool, trainer):
    for step, pod in enumerate((WORKER, HEAD), 1):
        trainer.go(step)
        trainer.takes(step=step)
        lost = real.get("pod", pod)["metadata"]["uid"]
        real.delete("pod", pod, grace=1)
        wait_for(lambda pod=pod, lost=lost: pool.uids()[pod] != lost, "its replacement", PATIENCE)
        resumed(pool, trainer, attempt=step + 1, step=step)
    trainer.go(4)
    job = pool.job("Succeeded")
    assert (job["failures"], job["disruptions"]) == (0, 2)
    assert not trainer.stale()
