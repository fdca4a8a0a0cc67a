"""Stand-in engines that hang, that only seem to, and that fail on one node."""

import contextlib
import http.client
import json
import time
from urllib.parse import urlsplit

import pytest

from testbed.drivers.load import Load
from testbed.standins import web
from testbed.waiting import wait_for
from tests.e2e.standin_pools import apply, chat, model, pool_key, registered, request, served_by, service_url, url

PATIENCE, HANG_SECONDS = 240, 4

pytestmark = pytest.mark.timeout(900)


def variables(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def post(real, pod, path):
    request(url(pod) + path, {}, token="admin", key=pool_key(real, pod)).close()


@contextlib.contextmanager
def open_requests(pod, text, count=1):
    """They go to the engine itself, and end with the block."""
    body = json.dumps(chat(pod["metadata"]["labels"]["workerpool.dev/model"], text, max_tokens=4000))
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(urlsplit(url(pod)).netloc)))
            connection.request("POST", "/v1/chat/completions", body)
        yield


def ever_out_of_routing(record):
    pods = (seen.object["metadata"] for seen in record.events)
    return {pod["name"] for pod in pods if pod["labels"].get("workerpool.dev/serving") == "false"}


@pytest.mark.parametrize("runtime", ["vllm", pytest.param("sglang", marks=pytest.mark.slow)])
def test_a_frozen_engine_is_replaced_but_not_one_that_is_overloaded_in_a_long_prefill_or_paused(real, runtime):
    limit, pause = {"vllm": ("--max-num-seqs", "/pause"), "sglang": ("--max-running-requests", "/pause_generation")}[
        runtime
    ]
    env = variables(STANDIN_PREFILL_SECONDS=0.1, VLLM_SERVER_DEV_MODE=1, SGLANG_ADMIN_API_KEY="admin")
    group = {"name": "engine", "replicas": 4, "args": [limit, "2"], "env": env}
    real.operator()
    pool = apply(real, "p", model("m", runtime, group, hangSeconds=HANG_SECONDS))
    pool.settled(PATIENCE)
    before, [router], record = pool.uids(), pool.pods(component="router").values(), real.watch()
    frozen, overloaded, prefilling, paused = pool.pods(component="engine").values()
    name = frozen["metadata"]["name"]

    post(real, paused, pause)
    with (
        open_requests(overloaded, "pace=0.5", 20),
        open_requests(prefilling, "word " * 4000),
        open_requests(paused, "Hello"),
    ):
        post(real, frozen, "/standin/freeze")  # The others have looked stalled for longer than this one will have.
        with open_requests(frozen, "Hello"):
            wait_for(lambda: url(frozen) not in registered(real, router), "it to leave the router", PATIENCE)
            assert web.call("GET", f"{url(frozen)}/health")[0] == 200
            [event] = wait_for(lambda: pool.events("EngineHung"), "the event", PATIENCE)
        wait_for(lambda: pool.uids()[name] != before[name], "its replacement", PATIENCE)
        pool.settled(PATIENCE)

    assert event.startswith(f"pod {name} had work and made no progress")
    assert event.endswith("stand-in: the scheduler has frozen")
    assert ever_out_of_routing(record) == {name}
    assert {other for other, uid in pool.uids().items() if uid != before[other]} == {name}
    assert url(pool.pods()[name]) in registered(real, router)


@pytest.mark.slow
def test_by_default_an_engine_that_freezes_under_load_is_out_of_routing_within_75_seconds(real):
    real.operator()
    pool = apply(real, "p", model("m", "vllm", {"name": "engine", "replicas": 2}))
    pool.settled(PATIENCE)
    before, [router] = pool.uids(), pool.pods(component="router").values()
    (name, frozen), (other, _) = pool.pods(component="engine").items()
    served_by(base := service_url(real, "p-m"), "m")
    with Load(base, "m", clients=6, seconds=[2, 3]) as load:
        load.await_answers([name, other])
        post(real, frozen, "/standin/freeze")
        began = time.monotonic()
        wait_for(lambda: url(frozen) not in registered(real, router), "it to leave the router", PATIENCE)
        out = time.monotonic()
        print(f"out of routing after {out - began:.1f} s")
        pool.spec["models"][0]["hangSeconds"] = HANG_SECONDS  # The request for a token would take another minute.
        pool.apply()
        wait_for(lambda: pool.uids()[name] != before[name], "its replacement", PATIENCE)
        pool.settled(PATIENCE)
        load.await_answers([name, other])
    assert 55 <= out - began <= 75  # Its last token may have come a moment before it froze.
    assert not [stream.flaw for stream in load.streams if stream.flaw and stream.began > out]
    assert pool.uids()[other] == before[other]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["vllm", "sglang"])
def test_with_prefill_and_decode_only_the_engine_that_hangs_is_replaced(real, runtime):
    roles = [{"name": each, "role": each} for each in ("prefill", "decode")]
    real.operator()
    pool = apply(real, "p", model("m", runtime, *roles, hangSeconds=HANG_SECONDS))
    pool.settled(PATIENCE)
    served_by(service_url(real, "p-m"), "m")
    for role in ("prefill", "decode"):
        name, replaced = replaced_when_frozen(real, pool, role)
        assert replaced == {name}


def replaced_when_frozen(real, pool, role):
    """The name of the role's engine, and those of the engines that were replaced after it froze."""
    base = service_url(real, "p-m")
    before, [(name, frozen)] = pool.uids(component="engine"), pool.pods(group=f"m-{role}").items()
    post(real, frozen, "/standin/freeze")
    with Load(base, "m", clients=2, seconds=[1]):
        wait_for(lambda: pool.uids()[name] != before[name], "its replacement", PATIENCE)
        pool.settled(PATIENCE)
    served_by(base, "m")
    return name, {other for other, uid in pool.uids(component="engine").items() if uid != before[other]}


@pytest.mark.slow
def test_a_lone_engine_that_crashes_on_one_node_goes_to_the_other_and_one_that_crashes_on_both_blames_none(real):
    [address] = [
        each["address"] for each in real.get("node", "node1")["status"]["addresses"] if each["type"] == "InternalIP"
    ]
    on_node1 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]}
    liking = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node1}]}
    group = {
        "name": "engine",
        "env": variables(STANDIN_CRASH="CUDA error: uncorrectable ECC error", STANDIN_CRASH_ON=address),
        "podTemplate": {"spec": {"affinity": {"nodeAffinity": liking}}},
    }
    real.operator()
    pool = apply(real, "p", model("m", "vllm", group))
    mistyped = apply(
        real, "typo", model("m", "vllm", {"name": "engine", "env": variables(STANDIN_CRASH="no such flag")})
    )
    pool.settled(PATIENCE)
    status = pool.until(lambda body: body["status"]["avoidedNodes"], "avoiding a node", PATIENCE)
    assert [pod["spec"]["nodeName"] for pod in pool.pods(component="engine").values()] == ["node2"]
    assert [(entry["group"], entry["node"]) for entry in status["avoidedNodes"]] == [("m-engine", "node1")]
    assert "failed twice on node node1" in wait_for(lambda: pool.events("NodeAvoided"), "the event")[0]
    assert "uncorrectable ECC error" in json.dumps(status["groups"])
    served_by(service_url(real, "p-m"), "m")

    def crashes_on_its_second_node(body):
        [retry], [pod] = body["status"]["retries"], mistyped.pods(component="engine").values()
        moved = pod["spec"]["nodeName"] not in retry["triedNodes"]
        return moved and pod["status"]["containerStatuses"][0]["restartCount"] >= 2

    assert "avoidedNodes" not in mistyped.until(crashes_on_its_second_node, "crashing again", PATIENCE)
    assert "no such flag" in mistyped.stalled("CrashLoop", PATIENCE)
    assert not mistyped.events("NodeAvoided")
