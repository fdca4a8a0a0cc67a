"""A real router, started as its pod starts it, in front of engines that do what each test tells them to."""

import contextlib
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

from testbed import paths
from testbed.artifacts.images import STANDINS
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.waiting import wait_for
from tests.specs.launches import PAIR, POOL, cell
from workerpool.api.pool import parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.specs.group import Upstream
from workerpool.specs.routers import ROUTERS

KINDS = ("sglang", "vllm")
ADMIN_KEY = "admin-key"
ADDRESS_FLAGS = ("--host", "--prometheus-host")
PORT_FLAGS = ("--port", "--prometheus-port")


@contextlib.contextmanager
def serving(kind, folder, engines=(), *args, prefill=(), env=None, endpoint=True, **router):
    """Yields the router's process and URL once it has the engines, which are decode engines if there is `prefill`.

    `args` and `router` are what a user writes under the model's `router`. `env` is what Kubernetes gives each pod.
    """
    upstreams = [Upstream(engine.url, "decode" if prefill else "regular") for engine in engines]
    upstreams += [Upstream(engine.url, "prefill") for engine in prefill]
    groups = PAIR if prefill else [{"name": "e"}]
    model = {"name": "m", "path": "/m", "runtime": kind, "image": "engine:1", "engines": groups}
    spec = {"models": [model | {"router": {"args": list(args), **router}}]} | ({"endpoint": {}} if endpoint else {})
    planned = worker_specs(POOL, parse_spec(spec))
    [worker] = cell(planned, "m-router", upstreams=upstreams)
    argv = _on_loopback([*worker.container["command"], *worker.args])
    url = f"http://127.0.0.1:{argv[argv.index('--port') + 1]}"
    variables = (env or {}) | {name: value for name, value in worker.env.items() if isinstance(value, str)}
    variables["PATH"] = f"{STANDINS / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables |= {"HOME": str(folder), "PYTHONPATH": str(paths.CHECKOUT), "WORKERPOOL_ROUTER_KEY": ADMIN_KEY}

    with Daemon(argv, folder / "router.log", variables) as process:
        wait_for(lambda: process.check() or status_of(f"{url}/liveness"), "the router", 90)
        if not (prefill and kind == "vllm"):  # That one has them as arguments.
            for upstream in upstreams:
                add = ROUTERS[kind].admin_api.calls.add(upstream)
                assert post(url + add.path, add.body, ADMIN_KEY)[0] < 300
        wait_for(lambda: _healthy_engines(url) == len(upstreams), "its engines", 60)
        yield process, url


def _on_loopback(argv):
    for index, word in enumerate(argv):
        if word in ADDRESS_FLAGS:
            argv[index + 1] = "127.0.0.1"
        if word in PORT_FLAGS:
            argv[index + 1] = str(free_port())
    return argv


def _healthy_engines(url):
    with urllib.request.urlopen(_request(f"{url}/workers", None, ADMIN_KEY), timeout=10) as response:
        return sum(engine["is_healthy"] for engine in json.load(response)["workers"])


def _request(url, data, key):
    authorization = {"Authorization": f"Bearer {key}"} if key else {}
    return urllib.request.Request(url, data, {"Content-Type": "application/json", **authorization})


def post(url, body, key=None):
    """The status and the body of the answer."""
    try:
        response = urllib.request.urlopen(_request(url, json.dumps(body).encode(), key), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read()


def status_of(url, key=None):
    try:
        return urllib.request.urlopen(_request(url, None, key), timeout=10).status
    except urllib.error.HTTPError as error:
        return error.status
