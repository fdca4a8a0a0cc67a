"""The real vLLM's start with a compile cache from another node. Usage: python -m benchmarks.compile_caches

It runs on the two real nodes, on the CPU, with SmolLM2-135M-Instruct and compilation on. It needs a C++ compiler.
"""

import os
import re
import time

from testbed import sandbox
from testbed.artifacts import real_engines
from testbed.artifacts.images import IMAGE
from testbed.cluster.client import Object, is_true
from testbed.cluster.real.cluster import RealCluster
from testbed.cluster.real.network import GATEWAY
from testbed.drivers.pools import Pool
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for

PATIENCE = 1800
FIRST, SECOND = "chat-m-engine-0-0", "chat-m-engine-1-0"
VARIABLES = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": "",  # This hides the stand-ins.
}
OF_NOTE = re.compile(r"Copied a compile|Took no compile|is ready in|torch\.compile|AOT|model again|init engine")


def _model(vllm: str) -> Object:
    """Its engines keep apart by a host port of their own."""
    mounts = [{"name": "engine", "mountPath": vllm, "readOnly": True}]
    worker = {"name": "worker", "volumeMounts": mounts, "ports": [{"containerPort": 9999, "hostPort": 9999}]}
    return {
        "name": "m",
        "path": "hf://acme/m",
        "weights": {"secret": "hub"},
        "runtime": "vllm",
        "image": IMAGE,
        "router": {"kind": "none"},
        "args": ["--max-model-len", "512", "--dtype", "float32"],
        "env": [{"name": name, "value": value} for name, value in VARIABLES.items()],
        "podTemplate": {"spec": {"volumes": [{"name": "engine", "hostPath": {"path": vllm}}], "containers": [worker]}},
        "engines": [{"name": "engine", "command": [f"{vllm}/bin/vllm", "serve"]}],
    }


def _time_until_ready(real: RealCluster, title: str, name: str, not_uid: str = "") -> float:
    """From when the pod is first seen."""

    def new_pod() -> Object:
        pod = real.get("pods", name)
        assert pod["metadata"]["uid"] != not_uid
        if any(status["restartCount"] for status in pod["status"].get("containerStatuses", ())):
            raise RuntimeError(real.kubectl("logs", name, "-c", "worker", "--previous", "--tail=60").stdout)
        return pod

    wait_for(new_pod, name, PATIENCE)
    began = time.monotonic()
    while not is_true(pod := new_pod()):
        if time.monotonic() - began > PATIENCE:
            raise TimeoutError(f"{name} did not become ready")
        time.sleep(0.5)
    seconds = time.monotonic() - began

    print(f"{title}, on {pod['spec']['nodeName']}: {seconds:.0f} s (load {os.getloadavg()[0]:.1f})")
    lines = real.kubectl("logs", name, "--all-containers").stdout.splitlines()
    print(*(f"    {line}" for line in lines if OF_NOTE.search(line)), sep="\n", flush=True)
    return seconds


def main() -> None:
    vllm = str(real_engines.vllm())
    files = {name: real_engines.model() / name for name in real_engines.MODEL_FILES}
    sandbox.enter()
    with RealCluster() as real, real.scope(), Hub(GATEWAY) as hub:
        hub.publish("acme/m", files)
        real.create(secret("hub", hub.variables()))
        real.operator(f"--endpoint-image={IMAGE}")
        pool = Pool(real, "chat", models=[_model(vllm)])
        _time_until_ready(real, "First start", FIRST)

        uid = pool.uids()[FIRST]
        real.delete("pods", FIRST, grace=1)
        restart = _time_until_ready(real, "Restart", FIRST, uid)

        pool.spec["models"][0]["engines"][0]["replicas"] = 2
        pool.apply()
        second = _time_until_ready(real, "Second node", SECOND)
    print(f"The second node takes {second / restart:.2f} times as long as a restart (target: 1.2).")


if __name__ == "__main__":
    main()
