"""Installs the operator on a local cluster, applies examples/quickstart.yaml, and uses the pool."""

import argparse
import contextlib
import json
import signal
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from rich.console import Console
from rich.table import Table

from testbed import paths, sandbox, tutorial
from testbed.artifacts import operator_image
from testbed.artifacts.model import gguf_file
from testbed.cluster.client import Object, condition, is_true
from testbed.cluster.real.cluster import RealCluster
from testbed.drivers import helm
from testbed.waiting import wait_for
from workerpool.api import names

QUICKSTART = paths.CHECKOUT / "examples" / "quickstart.yaml"
OPERATOR_NAMESPACE = "workerpool-system"
PROMPT = "What is the capital of France?"
RAY_PROGRAM = """
import ray

@ray.remote(num_cpus=0)
def look_around():
    return [f"{node['NodeManagerAddress']}:{node['NodeManagerPort']}" for node in ray.nodes() if node["Alive"]]

ray.init(logging_level="error", log_to_driver=False)
print(*sorted(ray.get(look_around.remote())))
"""

console = Console(markup=False, highlight=False, soft_wrap=True)
began = time.monotonic()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster up until Ctrl-C")
    keep = parser.parse_args().keep
    sandbox.enter()
    try:
        _run(keep)
    except KeyboardInterrupt:
        console.print("\nInterrupted. Nothing is left running.")
        sys.exit(128 + signal.SIGINT)


def _run(keep: bool) -> None:
    archive = operator_image.archive()
    _step("Starting Kubernetes with two nodes")
    with RealCluster(crds=False) as cluster, contextlib.ExitStack() as until_the_end:
        try:
            _step(f"Loading {operator_image.REFERENCE} into the nodes")
            if keep:
                until_the_end.enter_context(tutorial.prepared(cluster, gguf_file(), operator_image.REFERENCE))
            else:
                cluster.import_image(archive)
            _step("helm install workerpool charts/workerpool")
            helm.install(cluster, cluster.create_namespace(OPERATOR_NAMESPACE, helm.RESTRICTED))
            cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
            pool = _apply_quickstart(cluster)
            _show_blocks(pool)
            _use(cluster, pool)
        except (AssertionError, OSError, RuntimeError) as error:
            selector = "--selector=app.kubernetes.io/name=workerpool"
            log = cluster.kubectl("logs", f"--namespace={OPERATOR_NAMESPACE}", selector, check=False).stdout
            sys.exit(f"{log}\n{cluster.pod_summary()}\n\nThe demo failed: {error}\nLogs are in {cluster.folder}")
        _step("Done")
        if keep:
            _stay_up(cluster)
        else:
            console.print("To keep the cluster up and look around: make demo KEEP=1")


def _apply_quickstart(cluster: RealCluster) -> Object:
    _step(f"kubectl apply -f {QUICKSTART.relative_to(paths.CHECKOUT)}")
    name = cluster.kubectl("apply", "-f", QUICKSTART, "-o", "jsonpath={.metadata.name}").stdout
    pods = cluster.watch()
    pools = cluster.watch("workerpools")
    replicas = cluster.watch(namespace=OPERATOR_NAMESPACE)
    announced: set[str] = set()

    def ready() -> Object:
        containers = (c for pod in replicas.current().values() for c in pod["status"].get("containerStatuses", []))
        if any(container["restartCount"] for container in containers):
            raise RuntimeError("the operator has crashed")
        for worker, pod in sorted(pods.current().items()):
            if is_true(pod) and worker not in announced:
                announced.add(worker)
                _step(f"  {worker} is ready on {pod['spec']['nodeName']}", style="")
        pool = pools.current()[name]
        why_not = condition(pool, "Stalled") if is_true(pool, "Stalled") else condition(pool)
        if why_not.get("reason") == "CrashLoop":
            raise RuntimeError(why_not["message"])
        assert is_true(pool) and not is_true(pool, "Reconciling"), why_not.get("message", "no status yet")
        return pool

    return wait_for(ready, "the pool to be ready", 150)


def _show_blocks(pool: Object) -> None:
    table = Table("Node", "Block", "Worker", "Ports", box=None)
    for entry in sorted(pool["status"]["allocations"], key=lambda entry: (entry["node"], entry["start"])):
        first, last = entry["start"], entry["start"] + entry["count"] - 1
        ports = [f"{name}={port}" for name, port in sorted(entry["ports"].items(), key=lambda item: item[1])]
        shown = " ".join(ports) if len(ports) <= 2 else f"{entry['count']} ports"
        table.add_row(entry["node"], f"{first}-{last}" if last > first else str(first), entry["worker"], shown)
    console.print("", table, "", sep="\n", soft_wrap=False)


def _use(cluster: RealCluster, pool: Object) -> None:
    model = pool["spec"]["models"][0]
    [url] = (endpoint["url"] for endpoint in pool["status"]["endpoints"] if endpoint["name"] == names.ENDPOINT_NAME)
    [head] = cluster.list("pods", f"{names.COMPONENT}=ray-head")
    in_head = ("exec", head["metadata"]["name"], f"--container={names.MAIN_CONTAINER}", "--")
    with ThreadPoolExecutor() as background:  # A Ray driver takes a few seconds to start.
        ray = background.submit(cluster.kubectl, *in_head, "python", "-c", RAY_PROGRAM)
        _step(f"Asking the endpoint, {url}: {PROMPT}")
        _step(f"  {_ask(cluster, url, model.get('servedName', model['name']))}", style="green")
        _step("Running a Ray task")
        seen = ray.result().stdout.splitlines()[-1].split()
    _step(f"  It sees {len(seen)} Ray nodes: {', '.join(seen)}", style="green")
    wanted = sum(group["replicas"] for group in pool["status"]["groups"] if group["name"].startswith("ray-"))
    assert len(seen) == wanted, f"the pool has {wanted} Ray nodes"


def _ask(cluster: RealCluster, url: str, model: str) -> str:
    # The sandbox has a route to Services, but does not use the cluster's DNS.
    service = urlsplit(url)
    address = cluster.get("service", service.netloc.split(".")[0])["spec"]["clusterIP"]
    body = {"model": model, "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 8, "temperature": 0}
    request = urllib.request.Request(
        f"http://{address}:{service.port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with wait_for(lambda: urllib.request.urlopen(request, timeout=60), "an answer", 90) as response:
        return str(json.load(response)["choices"][0]["message"]["content"]).strip()


def _stay_up(cluster: RealCluster) -> None:
    console.print(f"\nIn another terminal:\n\n  {cluster.shell_command()}\n  workerpool status quickstart")
    console.print("\nIn that shell you can follow docs/tutorial.md. Ctrl-C here stops the cluster.")
    try:
        signal.pause()
    except KeyboardInterrupt:
        console.print("\nStopping.")


def _step(message: str, style: str = "bold") -> None:
    console.print(f"{time.monotonic() - began:3.0f} s  ", style="dim", end="")
    console.print(message, style=style)


if __name__ == "__main__":
    main()
