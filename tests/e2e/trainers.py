"""A test's hold on the stand-in trainer, through the folder that they share."""

import json
import re

from testbed.cluster.client import ApiError
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE

FOLDER = "/data"
ADMIN_KEY = [{"name": "SGLANG_ADMIN_API_KEY", "value": "for-the-trainer"}]  # for the pool's `env`


def entrypoint(flags):
    return f"python -m testbed.standins.trainer --folder {FOLDER} {flags}"


class Trainer:
    def __init__(self, folder):
        self.folder = folder

    @property
    def pod_template(self):
        volume = {"name": "data", "hostPath": {"path": str(self.folder)}}
        mount = {"name": "data", "mountPath": FOLDER}
        return {"spec": {"volumes": [volume], "containers": [{"name": "worker", "volumeMounts": [mount]}]}}

    def go(self, step):
        """Lets it run up to this step, in whose rollout it then stays."""
        (self.folder / "next").write_text(str(step))
        (self.folder / "next").replace(self.folder / "go")

    def samples(self):
        file = self.folder / "samples"
        lines = file.read_text().splitlines(keepends=True) if file.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def stale(self):
        return [sample for sample in self.samples() if sample["made"] != sample["sent"]]

    def takes(self, count=10, **fields):
        """Waits for so many more samples with these fields, and returns all that came meanwhile."""
        start = len(self.samples())

        def enough():
            new = self.samples()[start:]
            return sum(fields.items() <= sample.items() for sample in new) >= count and new

        return wait_for(enough, f"{count} samples of {fields}", PATIENCE)


def kill(pool, pod, command):
    """Kills the pod's processes whose command line starts like this. They are found and signalled in its container."""
    pids = processes(pool, pod, command)
    assert pids, f"{pod} does not run {command}"
    pool.cluster.kubectl("exec", pod, "-c", "worker", "--", "sh", "-c", f"kill -KILL {' '.join(pids)}", check=False)


def processes(pool, pod, command):
    return re.findall(rf"^ *(\d+) {command}", pool.shell(pod, "ps -eww -o pid,args"), re.MULTILINE)


def drain(cluster, pod):
    """Takes a running attempt's pod off its node. Its budget refuses an eviction, so the drain has to be forced."""
    found = cluster.get("pod", pod)
    node = found["spec"]["nodeName"]
    wait_for(lambda: _refuses_eviction(cluster, pod), "the budget to refuse an eviction", PATIENCE)

    selector = f"--pod-selector=workerpool.dev/cell-id={found['metadata']['labels']['workerpool.dev/cell-id']}"
    forced = ["--disable-eviction", "--delete-emptydir-data", "--grace-period=1"]
    try:
        cluster.kubectl("drain", node, selector, *forced, timeout=PATIENCE)
    finally:
        cluster.kubectl("uncordon", node)


def _refuses_eviction(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        cluster.request("POST", cluster.path("pod", pod, "eviction", dryRun="All"), eviction)
    except ApiError as error:
        return "disruption budget" in error.message
    return False
