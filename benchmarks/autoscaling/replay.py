"""Usage: python -m benchmarks.autoscaling.replay TRACES [--seconds N] [--plot FILE]

Checks the simulator: sends the start of the code trace to the two real nodes, with the real operator and
endpoint and stand-in engines, and then gives the simulator the same requests and the same engine.
"""

import argparse
import asyncio
import time
from hashlib import sha256
from pathlib import Path

import aiohttp
import numpy as np

from benchmarks.autoscaling import plot
from benchmarks.autoscaling.engine import FIRST_TOKEN_SECONDS, TOKEN_SECONDS, Engine
from benchmarks.autoscaling.fleet import Outcome, Scenario, simulate
from benchmarks.autoscaling.ours import OURS
from benchmarks.autoscaling.workloads import Workload, recorded, traces_folder
from testbed import sandbox
from testbed.artifacts.images import IMAGE
from testbed.cluster.real.cluster import RealCluster
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for
from workerpool.api.names import DRAINING_SINCE

# Slow and small enough that the trace as recorded needs several cells, and that two cores can run them.
PACE, SLOWDOWN, MAX_RUNNING, LOAD_SECONDS, MAX_CELLS = 0.03, 0.05, 6, 10, 8
ENGINE = Engine(PACE * (1 - SLOWDOWN), PACE * SLOWDOWN, prompt_seconds=0, max_running=MAX_RUNNING)


def start(real: RealCluster) -> Pool:
    real.operator(f"--endpoint-image={IMAGE}")
    knobs = {"TOKEN_SECONDS": PACE, "BATCH_SLOWDOWN": SLOWDOWN, "LOAD_SECONDS": LOAD_SECONDS}
    engine = {"name": "main", "args": [f"--max-running-requests={MAX_RUNNING}"], "autoscale": {"max": MAX_CELLS}}
    pool = Pool(
        real,
        env=[{"name": f"STANDIN_{name}", "value": str(value)} for name, value in knobs.items()],
        endpoint={"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}},
        models=[{"name": "m", "path": "m", "runtime": "sglang", "image": IMAGE, "engines": [engine]}],
    )
    pool.settled(300)
    return pool


async def send(session: aiohttp.ClientSession, due: float, tokens: int) -> bool | None:
    """Whether the response met the latency targets, or None if it failed."""
    await asyncio.sleep(due - time.monotonic())
    # No two prompts begin alike, so the router has no cache to prefer and goes by load.
    body = {"model": "m", "prompt": sha256(str(due).encode()).hexdigest(), "max_tokens": tokens, "stream": True}
    try:
        async with session.post("/v1/completions", json=body, raise_for_status=True) as response:
            events = [(time.monotonic(), line) async for line in response.content if line.startswith(b"data:")]
    except aiohttp.ClientError:
        return None
    if not any(b'"length"' in line for _, line in events):
        return None
    first, last = events[0][0], events[-1][0]
    return first - due <= FIRST_TOKEN_SECONDS and last - first <= tokens * TOKEN_SECONDS


async def replay(pool: Pool, url: str, workload: Workload) -> tuple[Outcome, int]:
    """The outcome, and how many responses failed."""
    began, changes, pod_seconds = time.monotonic(), [(0.0, 1)], 0.0
    async with aiohttp.ClientSession(
        url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_read=600)
    ) as session:
        sent = asyncio.gather(*(send(session, began + at, tokens) for at, _, tokens in workload.requests.tolist()))
        last = 0.0
        while last < workload.seconds:
            await asyncio.sleep(1)
            pods = [pod["metadata"] for pod in (await asyncio.to_thread(pool.pods, component="engine")).values()]
            now = time.monotonic() - began
            cells = sum("deletionTimestamp" not in pod and DRAINING_SINCE not in pod["annotations"] for pod in pods)
            if cells != changes[-1][1]:
                changes.append((now, cells))
            pod_seconds, last = pod_seconds + len(pods) * (now - last), now
        answers = await sent
    return Outcome(pod_seconds / 3600, answers.count(True) / len(answers), tuple(changes)), answers.count(None)


def each_second(outcome: Outcome, seconds: int) -> list[int]:
    return [next(cells for at, cells in reversed(outcome.changes) if at <= second) for second in range(seconds)]


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.autoscaling.replay")
    parser.add_argument("traces", type=traces_folder, help="the folder of the three traces")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    options = parser.parse_args()
    sandbox.enter()

    requests = recorded(options.traces, "code")
    requests["prompt"] = 1
    workload = Workload(requests[requests["arrival"] < options.seconds], options.seconds)
    with RealCluster() as cluster, cluster.scope():
        pool = start(cluster)
        url = f"http://{cluster.get('service', pool.name)['spec']['clusterIP']}:8000"
        cold_start = wait_for(lambda: pool.status()["autoscaling"][0]["coldStartSeconds"], "a measured cold start")
        real, failed = asyncio.run(replay(pool, url, workload))
    simulated = simulate(Scenario(workload, cold_start, ENGINE, MAX_CELLS, initial=1), OURS)

    print(f"{len(workload.requests)} requests, of which {failed} failed; a cold start of {cold_start} s")
    for name, outcome in (("real", real), ("simulated", simulated)):
        print(f"{name}: {outcome.gpu_hours:.3f} GPU-hours, {outcome.attainment:.1%} within the latency target")
    apart = np.abs(np.subtract(each_second(real, options.seconds), each_second(simulated, options.seconds)))
    print(f"The counts are {apart.mean():.2f} apart on average, and within one {np.mean(apart <= 1):.0%} of the time")
    if options.plot:
        options.plot.write_text(plot.replicas(real, simulated, options.seconds))


if __name__ == "__main__":
    main()
