"""What strangers and a pool's own trainer can reach. The routers are real, and the engines are stand-ins."""

import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError

import pytest
import yaml

from testbed import paths
from testbed.artifacts import images, releases
from testbed.artifacts.images import IMAGE
from testbed.cluster.client import condition, is_true
from testbed.drivers.command import Command
from testbed.drivers.load import Load
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY, web
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, service_url, url

PATIENCE = 240
KEY = "sk-alice"
AS_USER = {"spec": {"securityContext": {"runAsUser": 65532}}}  # The testbed's thin image has no user of its own.
ENDPOINT = {"keysSecret": "keys", "replicas": 1, "podTemplate": AS_USER}
KNOCK = Path(__file__).with_name("knock.py").read_text()
EXAMPLES = ("amd-eight-per-node", "endpoint", "pod-network", "sglang-prefill-decode", "two-models", "vllm-nixl")
HEALTH = {"GET /health", "GET /metrics"}
INFERENCE = {"GET /v1/models", "POST /v1/chat/completions", "POST /invocations"}
HTTP_PORTS = ("http", "metrics", "admin", "bootstrap")

pytestmark = pytest.mark.timeout(900)


def create_keys(real):
    real.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"alice": KEY}})


def small(example):
    """The example's layout with one cell in each group, and with the testbed's image."""
    spec = yaml.safe_load((paths.CHECKOUT / "examples" / f"{example}.yaml").read_text())["spec"]
    for entry in spec["models"]:
        entry["image"] = IMAGE
        entry["router"] = entry.get("router", {})
        if entry["router"].get("kind") != "none":
            entry["router"] |= {"image": IMAGE, "replicas": 1}
        for group in entry["engines"]:
            group |= {"replicas": 1, "gpus": min(group["gpus"], 2)}
    return spec | ({"endpoint": ENDPOINT} if "endpoint" in spec else {})


def listening(real, pod):
    """The names of the ports on which the pod's own containers listen, at any address, by number."""
    numbers = set()
    sidecars = [each for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy")]
    for container in (*pod["spec"]["containers"], *sidecars):
        # `ss` names the process only for sockets of its own container.
        lines = real.kubectl("exec", pod["metadata"]["name"], "-c", container["name"], "--", "ss", "-Hltnp").stdout
        numbers |= {int(line.split()[3].rpartition(":")[2]) for line in lines.splitlines() if "users:" in line}

    firsts = {port.get("name"): port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    firsts = json.loads(pod["metadata"].get("annotations", {}).get("workerpool.dev/record", "{}")).get("ports", firsts)
    return {number: max((first, name) for name, first in firsts.items() if first <= number)[1] for number in numbers}


def every_port(real):
    """The component and the port's name, by the address to knock at."""
    targets = {}
    for pod in real.list("pods"):
        component = pod["metadata"]["labels"].get("workerpool.dev/component", "endpoint")
        for number, name in listening(real, pod).items():
            if (component, name) == ("engine", "bootstrap") and pod["spec"].get("hostNetwork"):
                name = "peers-only"  # It lets in the engines' nodes, which are all that the testbed has.
            scheme = "" if name in HTTP_PORTS else "tcp:"
            targets[f"{scheme}{pod['status']['podIP']}:{number}"] = component, name
    return targets


def start_stranger(real):
    """A pod on the pod network, in a namespace of its own. Returns that."""
    namespace = real.create_namespace()
    spec = {"containers": [{"name": "main", "image": IMAGE}], "terminationGracePeriodSeconds": 1}
    real.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stranger"}, "spec": spec}, namespace=namespace
    )
    return namespace


def knock_from_pod_and_node(real, namespace, targets):
    wait_for(lambda: is_true(real.get("pod", "stranger", namespace=namespace)), "the stranger", PATIENCE)
    yield json.loads(real.kubectl("exec", "-n", namespace, "stranger", "--", "python3", "-c", KNOCK, *targets).stdout)
    on_node = real.run_on_node("node1", [sys.executable, "-c", KNOCK, *targets], stdout=subprocess.PIPE)
    yield json.loads(on_node.communicate(timeout=PATIENCE)[0])


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_a_stranger_reaches_only_what_the_security_page_lists(real, example):
    create_keys(real)
    real.operator()
    stranger, spec = start_stranger(real), small(example)
    if example == "amd-eight-per-node":  # As in the README: keys, on the host network.
        spec["endpoint"] = ENDPOINT
    pool = Pool(real, **spec)
    assert is_true({"status": pool.settled(PATIENCE)}, "Guarded")

    targets = every_port(real)
    for entry in spec["models"]:
        service = service_url(real, f"pool-{entry['name']}")
        wait_for(lambda service=service: web.call("GET", f"{service}/health", timeout=5), "the Service", PATIENCE)
        targets[service.removeprefix("http://")] = "router", "http"

    page = (paths.CHECKOUT / "docs" / "security.md").read_text()
    allowed = HEALTH if "endpoint" in spec else HEALTH | INFERENCE
    for answers in knock_from_pod_and_node(real, stranger, targets):
        for target, (component, name) in targets.items():
            found = answers[target]
            print(component, name, found)
            if found in ("accepts", "closed"):
                assert name not in HTTP_PORTS and f"`{name.replace('peers-only', 'bootstrap')}`" in page
            elif name == "metrics":  # It answers every path with its metrics.
                assert found["GET /metrics"] == 200
            elif component == "endpoint":
                assert {route for route, status in found.items() if status not in (401, 404)} <= HEALTH
            else:
                assert allowed >= {route for route, status in found.items() if status != 401} >= allowed - HEALTH


def test_a_trainer_needs_no_key_from_its_first_call_and_while_the_operator_is_down(real):
    create_keys(real)
    operator = real.operator()
    models = [model("m", "sglang", {"name": "e"}, router={"kind": "none"})]
    trainer = {"name": "trainer", "image": IMAGE}
    pool = Pool(real, network="Pod", endpoint=ENDPOINT, models=models, workers=[trainer | {"replicas": 0}])
    pool.settled(PATIENCE)
    address = url(pool.pods()["pool-m-e-0-0"]) + "/server_info"

    ask = ["python3", "-c", f"import urllib.request; print(urllib.request.urlopen({address!r}).status)"]
    first_call = ["sh", "-c", '"$@"; echo over; exec sleep infinity', "--", *ask]
    pool.apply(workers=[trainer | {"command": first_call}])
    pool.settled(PATIENCE)
    wait_for(lambda: "over" in real.logs("pool-trainer-0-0"), "the trainer's first call", PATIENCE)
    assert real.logs("pool-trainer-0-0").split() == ["200", "over"]

    operator.kill()
    real.kill_container("pool-m-e-0-0", "guard")

    again = ["exec", "pool-trainer-0-0", "--", *ask]
    wait_for(lambda: real.kubectl(*again, check=False).stdout == "200\n", "the guard to be back", PATIENCE)
    assert real.get("pod", "pool-m-e-0-0")["status"]["containerStatuses"][0]["restartCount"] == 0
    with pytest.raises(HTTPError, match="401"):
        call(address, timeout=PATIENCE)


def test_a_program_that_ignores_our_address_is_named_and_never_looks_closed(real):
    real.operator()
    script = "import socket, sys, time; held = socket.create_server(('', int(sys.argv[1]))); time.sleep(999)"
    everywhere = ["python3", "-c", script, "$(ports.http)"]
    pool = Pool(real, models=[model("m", "vllm", {"name": "e", "command": everywhere}, router={"kind": "none"})])
    status = pool.until(lambda body: condition(body, "Guarded")["reason"] == "OwnCommand", "not guarded", PATIENCE)
    assert "have it listen on 127.0.0.1" in condition({"status": status}, "Guarded")["message"]
    assert not is_true({"status": status})


@pytest.mark.slow
def test_an_upgrade_a_restart_and_a_guards_own_restart_fail_no_request(real, tmp_path):
    release = releases.install("b1cb5e4")
    old_image = "localhost/workerpool-release:b1cb5e4"
    images.write_thin_image(tmp_path / "old.tar", {"PATH": f"{release}/venv/bin"}, old_image, folders=[release])
    real.import_image(tmp_path / "old.tar")
    create_keys(real)
    old = real.operator(f"--endpoint-image={old_image}", release="b1cb5e4")
    models = [model("m", "sglang", {"name": "engine", "replicas": 2})]
    pool = Pool(real, env=IDENTITY, endpoint=ENDPOINT, models=models)
    pool.settled(PATIENCE)
    endpoint, service, before = service_url(real, "pool"), service_url(real, "pool-m"), pool.uids()
    wait_for(lambda: call(f"{endpoint}/v1/chat/completions", chat("m"), KEY), "the endpoint", PATIENCE)
    assert call(f"{service}/v1/chat/completions", chat("m"))

    with Load(endpoint, "m", clients=4, seconds=[1, 10], prompt="pace=0.1", key=KEY) as load:
        with Load(service, "m", clients=2, seconds=[1, 10], prompt="pace=0.1") as bypassing:
            old.stop()
            real.operator()
            pool.until(lambda body: condition(body, "Guarded")["reason"] == "RestartNeeded", "upgraded", PATIENCE)
            wait_for(lambda: not pool.pods(component="router"), "the router to go", PATIENCE)
            pool.settled(PATIENCE)
            bypassing.await_answers(pool.pods())
        assert bypassing.flaws() == []
        assert pool.uids() == {name: uid for name, uid in before.items() if "router" not in name}
        Command(real.kubeconfig)("restart", "pool")
        pool.until(lambda body: is_true(body, "Guarded"), "guarded", PATIENCE)
        pool.settled(PATIENCE)
        load.await_answers(pool.pods(component="engine"))

        engines = pool.uids()
        pool.apply(models=[models[0] | {"router": {}}])
        pool.settled(PATIENCE)
        load.await_answers(engines)
        assert pool.uids(component="engine") == engines
    assert load.flaws() == []
    assert not set(pool.uids().values()) & set(before.values())
    wait_for(lambda: _status(f"{service}/v1/chat/completions") == 401, "the Service to refuse a stranger")

    restarted = pool.uids()
    for name in (min(pool.pods(component="engine")), min(pool.pods(component="router"))):
        with Load(endpoint, "m", clients=4, seconds=[1, 10], prompt="pace=0.1", key=KEY) as load:
            load.await_answers(pool.pods(component="engine"))
            real.kill_container(name, "guard")
            killed = time.monotonic()
            load.await_answers(pool.pods(component="engine"))
        assert [stream.flaw for stream in load.streams if stream.flaw and stream.began > killed] == []
    assert pool.uids() == restarted
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in pool.pods().values()} == {0}


def _status(address):
    try:
        call(address, chat("m"))
    except HTTPError as error:
        return error.code
    return 200
