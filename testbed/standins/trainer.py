"""A stand-in for Miles and slime as a Ray job. Usage: python -m testbed.standins.trainer --help

Like them it resumes from its checkpoint, sends its weights once before the first rollout, and then repeats: sample in
an actor, save, pause the engines, send the weights with the next version, and let them continue. Versions count from 1
in each attempt. A failed sample is asked for again, and a failed update ends the job. It never checks whose weights
made a sample. Unlike them it trains nothing, and sends weights only by path.

| In `--folder` | Holds |
| --- | --- |
| `go` | Written by a test: rollouts go on until it holds a higher step than theirs. |
| `hold` | Made by a test: while it exists, an update waits after sending the weights, with the engines paused. |
| `checkpoint` | The number of finished steps. |
| `samples` | A JSON line for each: `step`, `engine`, and the weights that were `sent` and that `made` it. |
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from testbed.standins import web
from testbed.standins.web import Json
from workerpool.trainer.engine_list import FromApiServer

FIRST_PORT = 20000
SAMPLE_SECONDS = 0.2
SAMPLES_AT_ONCE = 4

Engines = Mapping[str, str]  # each one's URL and incarnation


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=sys.maxsize)
    parser.add_argument("--router", help="without it, each engine in turn with no health check, as slime's router does")
    parser.add_argument("--no-versions", action="store_true", help="set no weight version, as TRL does not")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--engines", nargs="+", metavar="HOST:PORT", help="a fixed list, as slime takes")
    source.add_argument("--engine-list", metavar="CONFIGMAP", help="follow the engines, as Miles does with a provider")
    source.add_argument("--colocate", action="store_true", help="start an engine on the GPUs of each Ray node")
    return parser.parse_args()


def post(url: str, **body: object) -> Json:
    """Like Miles and slime it sends no key, unless it has one for engines that have no guard to add theirs."""
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("SGLANG_ADMIN_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=60) as answer:
        reply: Json = json.load(answer)
    return reply


def number(file: Path) -> int:
    return int(file.read_text() or 0) if file.exists() else 0


def weights(folder: Path, step: int) -> str:
    return f"{folder}/weights-{step}"


class Sampler:
    """Holds the engines, and routes only to those whose incarnation has had an update."""

    def __init__(self, args: argparse.Namespace, engines: Engines) -> None:
        self._args, self._engines = args, engines
        self._updated: Engines = {}
        if args.engine_list:
            source = FromApiServer(args.engine_list)
            self._engines = {engine.url: engine.incarnation for engine in source.engines() if engine.takes_weights}
            threading.Thread(target=self._follow, args=[source], daemon=True).start()

    def _follow(self, source: FromApiServer) -> None:
        for engines in source.watch():
            self._engines = {engine.url: engine.incarnation for engine in engines if engine.takes_weights}
            print(f"engines: {self._engines}", flush=True)

    def found(self) -> list[str]:
        """The weights that the engines have."""
        return sorted({json.loads(web.call("GET", f"{url}/model_info")[1])["model_path"] for url in self._engines})

    def update(self, step: int, version: int) -> None:
        engines, path = self._engines, weights(self._args.folder, step)
        named = {} if self._args.no_versions else {"weight_version": str(version)}
        for url in engines:
            post(f"{url}/pause_generation", mode="retract")
        for url in engines:
            web.call("GET", f"{url}/flush_cache")
            post(f"{url}/update_weights_from_disk", model_path=path, **named)
        print(f"sent version {version}", flush=True)
        while (self._args.folder / "hold").exists():
            time.sleep(SAMPLE_SECONDS)
        for url in engines:
            post(f"{url}/continue_generation")
        self._updated = engines

    def rollout(self, step: int) -> None:
        """Like a real trainer it asks for several samples at once, which is what makes a router use every engine."""
        folder = self._args.folder
        with ThreadPoolExecutor(SAMPLES_AT_ONCE) as threads:
            while number(folder / "go") <= step:
                time.sleep(SAMPLE_SECONDS)
                asked = [threads.submit(self._sample, turn) for turn in range(SAMPLES_AT_ONCE)]
                # Each is noted as it arrives, so that none seems younger than it is because another took long.
                for who in filter(None, (future.result() for future in as_completed(asked))):
                    sample = {"step": step, "engine": who["pod"], "made": who["path"], "sent": weights(folder, step)}
                    with (folder / "samples").open("a") as samples:
                        print(json.dumps(sample), file=samples)

    def _sample(self, turn: int) -> Json | None:
        """Returns what the engine that made the sample says of itself."""
        routed = sorted(url for url, _ in self._engines.items() & self._updated.items())
        try:
            url = self._args.router or routed[turn % len(routed)]
            answer = post(f"{url}/v1/completions", model="policy", prompt=uuid.uuid4().hex)
        except (OSError, http.client.HTTPException, ZeroDivisionError) as error:
            print(f"trying again: {error!r}", flush=True)
            return None
        who: Json = answer["standin"]["engine"]
        return who


class ColocatedEngine:
    def start(self) -> str:
        """Runs SGLang as a child, on the first free ports from 20000, and returns its URL once it answers."""
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        port, dist = itertools.islice(filter(_is_free, itertools.count(FIRST_PORT)), 2)
        flags = ["--model-path=policy", "--host=0.0.0.0", f"--port={port}", f"--dist-init-addr={host}:{dist}"]
        process = subprocess.Popen([sys.executable, "-m", "sglang.launch_server", *flags])
        while process.poll() is None:
            with contextlib.suppress(OSError):
                web.call("GET", f"http://{host}:{port}/health")
                return f"http://{host}:{port}"
            time.sleep(0.1)
        raise OSError(f"the engine exited with {process.returncode}")


def _is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server(("", port)):
        return True
    return False


def colocated_engines() -> list[Any]:
    """They take every GPU, so an attempt starts only once the one before has given all of them back."""
    gpus = [node["Resources"]["GPU"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    group = placement_group([{"GPU": count} for count in gpus], "STRICT_SPREAD")
    places = [PlacementGroupSchedulingStrategy(group, index) for index in range(len(gpus))]
    engine: Any = ray.remote(ColocatedEngine)
    return [engine.options(num_cpus=0, num_gpus=0.2, scheduling_strategy=place).remote() for place in places]


def main() -> None:
    args = parse()
    ray.init()
    own = colocated_engines() if args.colocate else []
    urls = ray.get([engine.start.remote() for engine in own]) or [f"http://{each}" for each in args.engines or ()]
    # Ray may put it on any node. On a worker, that node's loss ends the job before Ray has noticed it.
    place = {"ray.io/node-id": f"!{ray.get_runtime_context().get_node_id()}"} if args.colocate else {}
    actor: Any = ray.remote(Sampler)
    sampler = actor.options(label_selector=place).remote(args, dict.fromkeys(urls, "fixed"))
    first = number(args.folder / "checkpoint")
    print(f"starting at step {first} on {ray.get(sampler.found.remote())} with {urls or args.engine_list}", flush=True)
    for version, step in enumerate(range(first, args.steps), 1):
        ray.get(sampler.update.remote(step, version))
        ray.get(sampler.rollout.remote(step))
        (args.folder / "checkpoint").write_text(str(step + 1))


if __name__ == "__main__":
    main()
