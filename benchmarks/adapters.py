"""How long after an edit a cached adapter serves. Usage: python -m benchmarks.adapters [--count N] [--engines N]

It runs on the two real nodes, with stand-in engines, so an engine's own time to read the adapter is not in it.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from testbed import sandbox
from testbed.artifacts import adapter
from testbed.artifacts.images import IMAGE
from testbed.cluster.client import Object
from testbed.cluster.real.cluster import RealCluster
from testbed.cluster.real.network import GATEWAY
from testbed.drivers.pools import Pool
from testbed.standins import web
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for

PATIENCE, TARGET_SECONDS = 240, 5


def _add(pool: Pool, base: str, name: str) -> float:
    """Returns the seconds from the edit to its first answer."""
    question = json.dumps({"model": name, "prompt": "Hello", "max_tokens": 1}).encode()

    def answers() -> bool:
        status, body, _ = web.call("POST", f"{base}/v1/completions", question, PATIENCE)
        return status == 200 and "adapter" in json.loads(body)["standin"]["engine"]

    pool.spec["models"][0]["adapters"] = [{"name": name, "path": "hf://acme/adapter"}]
    began = time.monotonic()
    pool.apply()
    wait_for(answers, name, PATIENCE)
    return time.monotonic() - began


def _measure(real: RealCluster, hub: Hub, count: int, engines: int) -> list[float]:
    model: Object = {"name": "m", "path": "org/m", "runtime": "vllm", "image": IMAGE, "adapters": []}
    model |= {"weights": {"secret": "hub"}, "engines": [{"name": "engine", "replicas": engines}]}
    endpoint = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}
    pool = Pool(real, "chat", endpoint=endpoint, models=[model])
    pool.settled(PATIENCE)
    base = f"http://{real.get('service', 'chat')['spec']['clusterIP']}:8000"
    _add(pool, base, "first")
    downloaded, seconds = hub.outflow.sent, []
    for number in range(count):
        pool.spec["models"][0]["adapters"] = []
        pool.apply()
        pool.settled(PATIENCE)
        seconds.append(_add(pool, base, f"adapter-{number}"))
    if hub.outflow.sent != downloaded:
        raise RuntimeError("the adapter was downloaded again")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.adapters")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--engines", type=int, default=2)
    options = parser.parse_args()
    if min(options.count, options.engines) < 1:
        parser.error("--count and --engines must be at least 1")
    sandbox.enter()
    with RealCluster() as real, real.scope(), Hub(GATEWAY) as hub, tempfile.TemporaryDirectory() as folder:
        hub.publish("acme/adapter", {file.name: file for file in adapter.write(Path(folder)).iterdir()})
        real.create(secret("hub", hub.variables()))
        real.operator(f"--endpoint-image={IMAGE}")
        seconds = _measure(real, hub, options.count, options.engines)
    print(
        f"{len(seconds)} edits, {options.engines} engines: first answer after a median of "
        f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s (target: {TARGET_SECONDS} s)"
    )


if __name__ == "__main__":
    main()
