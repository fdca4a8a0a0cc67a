"""On real nodes, the second takes the weights and the compile cache from the first."""

import hashlib
import json
import urllib.request

import pytest

from testbed.artifacts import images
from testbed.cluster.control_plane import free_port
from testbed.cluster.real.network import GATEWAY
from testbed.drivers.command import Command
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.test_weights import PATIENCE, PATIENT, apply, assert_all_see, engines, run_in, start_operator
from tests.weights.containers import MIB, size
from tests.weights.containers import model as made_up
from workerpool.manifests.weights import DEFAULT_DIRECTORY

FIRST, SECOND = "p-m-engine-0-0", "p-m-engine-1-0"
KERNEL = "/mnt/workerpool/compiled/triton/a/kernel"
# A node reads its list of compile peers once, and only a ready engine is on it.
STAYS_READY = {"spec": {"containers": [{"name": "worker", "readinessProbe": {"failureThreshold": 100}}]}}
# As a failing disk does it, with the modification time left alone.
SPOIL = """python -c 'import glob, os
(path,) = glob.glob("/cache/by_uid/%s/models/*/model.safetensors")
was = os.stat(path)
os.pwrite(os.open(path, os.O_WRONLY), b"wrong", 100000)
os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))'"""


@pytest.mark.slow
@pytest.mark.timeout(4 * PATIENCE)
def test_a_second_node_needs_no_hub_and_a_spoiled_peer_costs_only_a_download(real):
    def scale(replicas):
        pool.spec["models"][0]["engines"][0]["replicas"] = replicas
        pool.apply()
        wait_for(lambda: len(engines(pool)) == replicas, "the pods", PATIENCE)
        return pool.settled(PATIENCE)

    def weights(command):
        flags = (f"--image={images.IMAGE}", f"--namespace={real.namespace}", f"--of-namespace={real.namespace}")
        return json.loads(
            Command(real.kubeconfig)("weights", command, *flags, f"--directory={DEFAULT_DIRECTORY}", "--output=json")
        )

    files, metrics_port = made_up(size=8 * MIB), free_port()
    with Hub(GATEWAY) as hub:
        real.create(secret("hub", hub.variables()))
        hub.publish("acme/m", files)
        start_operator(real, f"--metrics-port={metrics_port}")
        pool = apply(real, "hf://acme/m", engine={"gpus": 8, "podTemplate": STAYS_READY}, env=PATIENT)
        pool.settled(PATIENCE)
        run_in(real, FIRST, f"mkdir -p $(dirname {KERNEL}); echo compiled > {KERNEL}")

        hub.refuses_with = 429
        scale(2)
        assert_all_see(real, pool, files)
        assert run_in(real, SECOND, f"cat {KERNEL}").stdout == "compiled\n"
        assert hub.outflow.sent == size(files)

        wait_for(lambda: pool.status()["starts"][0]["worker"] == SECOND, "the start to be explained", PATIENCE)
        (start,) = pool.status()["starts"]
        assert start["weightsSeconds"] >= 1  # The copy of the compile cache alone outlasts the first probe.
        with urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics", timeout=PATIENCE) as metrics:
            assert f'phase="weights",pool="p"}} {start["weightsSeconds"]}' in metrics.read().decode()

        second_node = engines(pool)[SECOND]["spec"]["nodeName"]
        scale(1)
        pruned = weights("prune")
        assert sorted(entry["kind"] for entry in pruned) == ["compiled", "compiled", "models", "models"]
        assert all(entry["removed"] == (entry["node"] == second_node) for entry in pruned)
        (kept,) = (entry for entry in weights("list") if entry["kind"] == "models")
        assert (kept["inUse"], kept["bytes"], kept["path"][:12]) == (True, size(files), "hf://acme/m@")
        assert not real.list("pods", "workerpool.dev/inventory")

        run_in(real, FIRST, SPOIL % real.get("namespaces", real.namespace)["metadata"]["uid"], "weights")
        hub.refuses_with = None
        scale(2)
        assert "did not pass its check" in real.kubectl("logs", SECOND, "-c", "weights").stdout
        assert run_in(real, SECOND, "sha256sum /mnt/workerpool/model/model.safetensors").stdout.startswith(
            hashlib.sha256(files["model.safetensors"]).hexdigest()
        )
