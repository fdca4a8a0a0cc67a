"""Starts each router in front of engines of its own."""

import contextlib
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.routers import engines, programs
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.drivers.replica import Replica, table
from testbed.waiting import wait_for
from workerpool.api.endpoint_table import Engine, EngineGroup, Gauges, Service
from workerpool.api.series import series
from workerpool.specs.runtimes import vllm_api

ENGINES = 4
ENDPOINT = "endpoint"
# The thresholds that a pool gives its routers. With their own, an engine must be far ahead before another is used.
BALANCED = ("--balance-abs-threshold", "2", "--balance-rel-threshold", "1.25")
FRESH_LOADS = ("--load-monitor-interval", "1")


class Router(NamedTuple):
    program: str
    policy: str = ""
    flags: Sequence[str] = ()


# By the name of the model that it serves.
ROUTERS = {
    ENDPOINT: Router(ENDPOINT),
    "smg": Router("smg", "cache_aware"),
    "smg-balanced": Router("smg", "cache_aware", (*BALANCED, *FRESH_LOADS)),
    "smg-hash": Router("smg", "prefix_hash", ("--prefix-hash-balance-abs-threshold", "2", "--prefix-token-count=1024")),
    "vllm": Router("vllm-router", "cache_aware"),
    "vllm-balanced": Router("vllm-router", "cache_aware", BALANCED),
}


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[dict[str, str]]:
    """Yields each router's URL."""
    ports = {name: [free_port() for _ in range(ENGINES)] for name in ROUTERS}
    behind = {name: [f"http://127.0.0.1:{port}" for port in ports[name]] for name in ROUTERS}
    arguments = [f"{name}={port}" for name in ROUTERS for port in ports[name]]
    with contextlib.ExitStack() as stack:
        daemon = Daemon([sys.executable, "-m", engines.__name__, *arguments], folder / "engines.log")
        stack.callback(daemon.kill)
        _await(daemon, f"{behind[list(ROUTERS)[-1]][-1]}/health")

        urls = {}
        for name in ROUTERS:
            start = _endpoint if name == ENDPOINT else _router
            urls[name] = start(name, behind[name], folder, stack)
        yield urls


def _endpoint(name: str, urls: Sequence[str], folder: Path, stack: contextlib.ExitStack) -> str:
    service = f"http://127.0.0.1:{free_port()}"  # It is used only if no engine answers.
    group = EngineGroup(
        engines=tuple(Engine(name=f"engine-{index}", url=url) for index, url in enumerate(urls)),
        gauges=Gauges(path="/metrics", running=series(vllm_api.RUNNING), waiting=series(vllm_api.WAITING)),
    )
    replica = Replica(folder, table({name: service}, services={service: Service(model=name, groups=(group,))}), None)
    stack.callback(replica.kill)
    return replica.url


def _router(name: str, urls: Sequence[str], folder: Path, stack: contextlib.ExitStack) -> str:
    router, port = ROUTERS[name], free_port()
    argv = [sys.executable, "-m", "vllm_router.launch_router"]
    if router.program == "smg":
        argv = [str(programs.folder_of(programs.SMG) / "smg"), "launch"]
    argv += ["--host", "127.0.0.1", "--port", str(port), "--worker-urls", *urls]
    argv += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    argv += ["--worker-startup-check-interval", "1", "--policy", router.policy, *router.flags]
    daemon = Daemon(argv, folder / f"{name}.log")
    stack.callback(daemon.kill)
    _await(daemon, f"http://127.0.0.1:{port}/readiness")
    return f"http://127.0.0.1:{port}"


def _await(daemon: Daemon, url: str) -> None:
    def answers() -> bool:
        daemon.check()
        urllib.request.urlopen(url, timeout=5).close()
        return True

    wait_for(answers, f"{daemon.log_path.stem} to start", 120)
