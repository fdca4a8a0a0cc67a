"""What a guard changes in a pod."""

import socket
import subprocess

import pytest

from testbed.standins import web
from tests.specs.launches import PAIR, POOL, Worker
from workerpool.api.pool import parse_spec
from workerpool.api.schema import SpecError
from workerpool.manifests.attempt import Attempt, PodOptions
from workerpool.manifests.pod import pod
from workerpool.plan.checks import worker_specs
from workerpool.ports import layout
from workerpool.specs.routers import ROUTERS
from workerpool.specs.runtimes import RUNTIMES


def worker(group="m-e", pool=None, **model):
    model = {"name": "m", "path": "/w", "runtime": "sglang", "image": "i", "engines": [{"name": "e"}]} | model
    planned = worker_specs(POOL, parse_spec({"models": [model], **(pool or {})}))
    spec = planned.groups[group]
    blocks = [layout.block(spec.ports, 0, index, 20000) for index in range(spec.cell_size)]
    return Worker(pod(planned, spec, Attempt(0, "attempt", blocks, options=PodOptions(guard_image="ours")), 0, "ours"))


def guard_of(found):
    *_, last = found.pod["spec"]["initContainers"]
    return last if last["name"] == "guard" else None


SERVERS = [
    *(("m-e", {"runtime": runtime}) for runtime in RUNTIMES),
    *(("m-router", {"router": {"kind": kind}}) for kind in ROUTERS),
    ("m-session", {"sessionServer": {}}),
]


@pytest.mark.parametrize("network", ["Host", "Pod"])
@pytest.mark.parametrize(("group", "model"), SERVERS, ids=str)
def test_every_server_is_on_loopback_behind_a_guard_and_has_no_token_or_raw_sockets(group, model, network):
    found = worker(group, network=network, **model)
    assert found.flag("--host") == "127.0.0.1" or '"host": "127.0.0.1"' in found.flag("--config-json")
    assert "--port=20000" in guard_of(found)["command"]
    assert ("--outbound" in guard_of(found)["command"]) == ("http_proxy" in found.env) == (group != "m-e")
    assert found.pod["spec"]["automountServiceAccountToken"] is False
    assert found.container["securityContext"] == {"capabilities": {"drop": ["NET_RAW"]}}
    assert "guard-key" not in [mount["name"] for mount in found.container["volumeMounts"]]


def test_a_template_can_ask_for_a_token_and_raw_sockets():
    main = {"name": "worker", "securityContext": {"capabilities": {"add": ["NET_RAW"]}}}
    found = worker(podTemplate={"spec": {"serviceAccountName": "own", "containers": [main]}})
    assert "automountServiceAccountToken" not in found.pod["spec"]
    assert found.container["securityContext"] == main["securityContext"]


def test_a_template_can_tune_the_guard_and_what_it_probes_is_a_health_route():
    main = {"name": "worker", "readinessProbe": {"httpGet": {"path": "/v1/models", "port": 30000}}}
    written = {"containers": [main], "initContainers": [{"name": "guard", "resources": {"limits": {"cpu": "2"}}}]}
    guard = guard_of(worker(podTemplate={"spec": written}))
    assert (guard["image"], guard["resources"]) == ("ours", {"limits": {"cpu": "2"}})
    assert "--health=/v1/models" in guard["command"]

    opened = worker(pool={"access": {"open": True}}, podTemplate={"spec": written})
    assert (guard_of(opened), opened.flag("--host")) == (None, "0.0.0.0")


def test_a_users_own_proxy_does_not_take_a_routers_calls_past_its_guard():
    router = worker("m-router", {"env": [{"name": "NO_PROXY", "value": "10.0.0.0/8"}]})
    assert (router.env["HTTP_PROXY"], router.env["NO_PROXY"]) == ("http://127.0.0.2:20000", "localhost,127.0.0.1")


@pytest.mark.parametrize(
    ("pool", "model", "alone"),
    [
        ({}, {}, True),
        ({"workers": [{"name": "trainer", "image": "i"}]}, {}, False),
        ({"access": {"from": ["10.0.0.1"]}}, {}, False),
        ({}, {"engines": [{"name": "e", "nodes": 2}]}, False),
        ({}, {"engines": [{"name": "e", "role": "prefill"}, PAIR[1]]}, False),
        ({}, {"args": ["--kv_transfer_config={}"]}, False),
    ],
)
def test_collective_ports_are_on_loopback_where_nothing_else_needs_them(pool, model, alone):
    env = worker(pool=pool, runtime="vllm", **model).env
    assert (env.get("NCCL_SOCKET_IFNAME") == "lo") == (env["VLLM_HOST_IP"] == "127.0.0.1") == alone
    assert env["VLLM_NO_USAGE_STATS"] == "1"


@pytest.mark.parametrize("entry", ["10.0.0.1/8", "10.0.0", "trainer", "::/129"])
def test_an_entry_of_access_from_must_be_an_address_or_a_cidr(entry):
    with pytest.raises(SpecError, match=r"spec\.access\.from\[0\]: "):
        parse_spec({"access": {"from": [entry]}})


@pytest.mark.parametrize(("status", "succeeds"), [(200, True), (500, False)])
def test_a_tcp_probe_and_an_http_hook_reach_the_program_itself(status, succeeds):
    get = {"path": "/drain?now", "port": "http", "httpHeaders": [{"name": "Who", "value": "the kubelet"}]}
    main = {
        "name": "worker",
        "startupProbe": {"tcpSocket": {"port": "http"}},
        "lifecycle": {"preStop": {"httpGet": get}},
    }
    container = worker(podTemplate={"spec": {"containers": [main]}}).container
    calls = []

    def run(action, port):
        command = [str(port) if word == "20000" else word for word in action["exec"]["command"]]
        return subprocess.run(command, capture_output=True).returncode == 0

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        assert not run(container["startupProbe"], port)
        listener.listen()
        web.serve(listener, lambda request: calls.append((request.path, request.headers)) or web.Reply(status))
        assert run(container["startupProbe"], port)
        assert run(container["lifecycle"]["preStop"], port) == succeeds
    assert calls == [("/drain", {"who": "the kubelet"})]
