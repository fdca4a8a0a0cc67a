"""A fresh cluster for each measurement, and the instruments."""

import contextlib
import json
import os
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from testbed.cluster.client import Object
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.cluster.simulated.cluster import SimulatedCluster
from testbed.drivers.pools import workers
from testbed.waiting import wait_for
from workerpool.api.pool import Pool, parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.plan.preview import preview
from workerpool.ports import ranges

Figures = dict[str, float]
IMAGE = "example/workerpool:1"
GPUS_PER_NODE = 8
REST_SECONDS = 35  # longer than the pause between the operator's lists of pools
TIMEOUT = 600


def group(size: int) -> Object:
    return workers(replicas=size, ports=8, gpus=1, command=["serve", "$(ports.http)", "$(ports.mesh)"])


def manifests(size: int, name: str = "pool") -> list[Object]:
    """The pods that the operator would create."""
    blueprint = worker_specs(Pool(name, "default"), parse_spec({"workers": [group(size)]}))
    return [made for made in preview(blueprint, ranges.parse([ranges.DEFAULT]), IMAGE) if made["kind"] == "Pod"]


@contextlib.contextmanager
def cluster(size: int, audit: bool = False) -> Iterator[SimulatedCluster]:
    """With exactly enough GPUs for so many workers."""
    with SimulatedCluster(audit=audit) as started:
        started.add_nodes(size // GPUS_PER_NODE, GPUS_PER_NODE)
        yield started


def post(to: SimulatedCluster, pods: list[Object]) -> None:
    path = to.path("pods")
    with ThreadPoolExecutor(16) as connections:
        list(connections.map(lambda pod: to.request_bytes("POST", path, pod), pods))


def arrival(on: SimulatedCluster, count: int, **selectors: str) -> Future[float]:
    """The time at which so many more pods match. Events are counted unparsed, so that watching costs little."""

    def watch(version: str) -> Iterator[bytes]:
        return on.send(on.connect(TIMEOUT), "GET", on.path("pods", watch="1", resourceVersion=version, **selectors))

    version = on.request("GET", on.path("pods", limit="1"))["metadata"]["resourceVersion"]
    first = watch(version)

    def follow() -> float:
        stream, seen, last = first, 0, b""
        while True:
            for last in stream:
                seen += last.startswith(b'{"type":"ADDED"')
                if seen == count:
                    return time.monotonic()
            # The API server drops a watcher that falls behind.
            stream = watch(json.loads(last)["object"]["metadata"]["resourceVersion"] if last else version)

    return ThreadPoolExecutor(1).submit(follow)


def until_running(on: SimulatedCluster, count: int, start: Callable[[], object], labels: str = "") -> float:
    """Seconds from `start` until so many more pods run."""
    running = arrival(on, count, fieldSelector="status.phase=Running", labelSelector=labels)
    began = time.monotonic()
    start()
    return running.result() - began


@dataclass(frozen=True)
class Operator:
    """An operator's process, and what can be measured of it from outside."""

    daemon: Daemon
    port: int
    started_at: float

    @classmethod
    def start(cls, on: SimulatedCluster) -> Self:
        """Starts it with the flags that the chart gives it, and does not wait."""
        port = free_port()
        daemon = on.operator("--leader-elect", "--image", IMAGE, "--metrics-port", str(port))
        return cls(daemon, port, time.monotonic())

    @classmethod
    def running(cls, on: SimulatedCluster) -> Self:
        operator = cls.start(on)
        wait_for(lambda: '"reconciling"' in operator.daemon.log(), "the operator", TIMEOUT)
        time.sleep(1)  # for its watches
        return operator

    @property
    def _proc(self) -> Path:
        return Path("/proc", str(self.daemon.process.pid))

    def cpu_seconds(self) -> float:
        fields = (self._proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        (line,) = (line for line in (self._proc / "status").read_text().splitlines() if line.startswith("VmHWM"))
        return int(line.split()[1]) * 1024 / 1e6

    def samples(self, name: str) -> list[Sample]:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics?name[]={name}") as response:
            return [s for family in text_string_to_metric_families(response.read().decode()) for s in family.samples]

    def writes(self) -> float:
        """By its own count, which leaves the Lease out."""
        return sum(s.value for s in self.samples("workerpool_api_requests_total") if s.labels["verb"] != "GET")

    def passes(self) -> float:
        return sum(sample.value for sample in self.samples("workerpool_reconcile_seconds_count"))

    @contextlib.contextmanager
    def probed(self) -> Iterator[list[float]]:
        """Yields the seconds that /healthz takes, asked ten times a second. No stall of the event loop is longer."""
        answers, done = list[float](), threading.Event()

        def probe() -> None:
            while not done.wait(0.1):
                began = time.monotonic()
                with contextlib.suppress(urllib.error.URLError):  # It is not listening yet.
                    urllib.request.urlopen(f"http://127.0.0.1:{self.port}/healthz").close()
                    answers.append(time.monotonic() - began)

        with ThreadPoolExecutor(1) as thread:
            probing = thread.submit(probe)
            try:
                yield answers
            finally:
                done.set()
            probing.result()

    def scrape(self) -> None:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as response:
            response.read()
