"""Usage: python -m benchmarks.wakes [--wakes 100]

Wakes a sleeping model again and again, on real nodes with the real endpoint and a stand-in engine that loads at
once. It exits with 1 if a request fails, or if a pod is created more than a second after its request.
"""

import argparse
import json
import random
import statistics
import sys
import time
import urllib.request

from testbed import sandbox
from testbed.artifacts.images import IMAGE
from testbed.cluster.real.cluster import RealCluster
from testbed.drivers.pools import Pool
from testbed.drivers.recorder import Recorder
from testbed.waiting import wait_for
from workerpool.api import names
from workerpool.api.endpoint_table import AWAIT_SECONDS

TARGET_SECONDS = 1
PATIENCE = 180
ENGINE = {"name": "e", "replicas": 0, "autoscale": {"min": 0, "max": 1, "idleSeconds": 1}}
MODEL = {"name": "m", "path": "org/m", "runtime": "sglang", "image": IMAGE, "engines": [ENGINE]}
ENDPOINT = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}  # The testbed's image has no user.
BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}).encode()


def wake(url: str, engines: Recorder) -> tuple[float, float]:
    """The seconds from the request until a watch sees its pod, and until its answer."""
    request = urllib.request.Request(f"{url}/v1/chat/completions", BODY, {"Content-Type": "application/json"})
    sent = time.monotonic()
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        text = json.load(response)["choices"][0]["message"]["content"]
    answered = time.monotonic()
    if text != "0 1 2 ":
        raise ValueError(f"the answer was {text!r}")
    created = min(change.time for change in engines.events if change.type == "ADDED" and change.time > sent)
    return created - sent, answered - sent


def measure(real: RealCluster, wakes: int) -> list[tuple[float, float]]:
    real.operator(f"--endpoint-image={IMAGE}")
    Pool(real, "chat", endpoint=ENDPOINT, models=[MODEL]).settled(PATIENCE)
    url = f"http://{real.get('service', 'chat')['spec']['clusterIP']}:8000"
    wait_for(lambda: urllib.request.urlopen(f"{url}/health", timeout=5).read(), "the endpoint's Service")
    engines, chance, times = real.watch(labels=f"{names.COMPONENT}=engine"), random.Random(0), []
    for number in range(1, wakes + 1):
        wait_for(lambda: not engines.current(), "the model to sleep", PATIENCE)
        time.sleep(chance.uniform(0, AWAIT_SECONDS))  # so that requests meet the operator's poll at any point
        try:
            created, answered = wake(url, engines)
        except (OSError, ValueError) as error:
            print(f"wake {number} failed: {error}", file=sys.stderr)
        else:
            print(f"wake {number}: pod after {created:.3f} s, answer after {answered:.1f} s", file=sys.stderr)
            times.append((created, answered))
    return times


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.wakes", description="Measures how soon a request wakes a model.")
    parser.add_argument("--wakes", type=int, default=100)
    wakes = parser.parse_args().wakes
    if wakes < 1:
        parser.error("--wakes must be at least 1")
    sandbox.enter()
    with RealCluster() as real, real.scope():
        times = measure(real, wakes)
    late = sum(created > TARGET_SECONDS for created, _ in times)
    print(f"{wakes} wakes, {wakes - len(times)} failed, {late} with the pod later than {TARGET_SECONDS} s")
    for what, seconds in zip(("pod", "answer"), zip(*times, strict=True), strict=False):
        print(f"request to {what}: median {statistics.median(seconds):.3f} s, longest {max(seconds):.3f} s")
    sys.exit(1 if late or len(times) < wakes else 0)


if __name__ == "__main__":
    main()
