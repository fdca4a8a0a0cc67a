"""The operator and a real engine behind the endpoint: it loads an adapter, and replaces the engine when it hangs."""

import contextlib
import json
import urllib.request

import pytest

from testbed.artifacts import adapter
from testbed.cluster.real.network import GATEWAY
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, request, service_url, url
from tests.engines.real_pools import (
    ENVIRONMENTS,
    LORA_ARGS,
    LORA_SITES,
    PATIENCE,
    leaders,
    serve,
    service,
    signal_scheduler,
)
from tests.engines.recording import MODEL, TEXT

pytestmark = pytest.mark.timeout(3 * PATIENCE)
QUESTION = {"prompt": "The capital of France is", "max_tokens": 5, "temperature": 0}
# What docs/runtimes.md says makes each engine log a request's id.
LOGGING = {
    "vllm": ([], {}),
    "sglang": (["--log-requests", "--log-requests-level", "0"], {"SGLANG_LOG_REQUEST_HEADERS": "x-request-id"}),
}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def pool(request, real_cluster, tmp_path_factory):
    """The tests share one engine. The last of them replaces it."""
    runtime, folder = request.param, tmp_path_factory.mktemp("adapters")
    args, env = LOGGING[runtime]
    fields = {"adapters": [], "maxAdapterRank": 16, "hangSeconds": 30, "args": [*args, *LORA_ARGS[runtime]], "env": env}
    with real_cluster.scope(), Hub(GATEWAY) as hub:
        for name, rank in (("noise", 8), ("wide", 32)):
            hub.publish(f"acme/{name}", {file.name: file for file in adapter.write(folder / name, 1, rank).iterdir()})
        real_cluster.create(secret("hub", hub.variables()))
        yield serve(real_cluster, runtime, {}, site=LORA_SITES[runtime], secret="hub", **fields)


def answer(pool, name):
    reply = call(service_url(pool.cluster, "cpu") + TEXT, QUESTION | {"model": name}, timeout=PATIENCE)
    assert reply["model"] == name
    return reply["choices"][0]["text"]


def set_adapters(pool, *names):
    pool.spec["models"][0]["adapters"] = [{"name": name, "path": f"hf://acme/{name}"} for name in names]
    pool.apply()


def test_an_adapter_changes_the_answer_and_a_bad_one_shows_the_engines_error(pool):
    base, before = answer(pool, MODEL), pool.uids()
    assert "Paris" in base
    set_adapters(pool, "noise", "wide")
    print(message := pool.stalled("AdapterFailed", PATIENCE))
    assert "rank 32" in message
    print(f"base: {base!r}, adapter: {(adapted := answer(pool, 'noise'))!r}")
    assert adapted != base == answer(pool, MODEL)
    set_adapters(pool, "noise")
    pool.settled(PATIENCE)
    assert pool.uids() == before


def test_a_requests_id_is_in_the_engines_log_and_its_prompt_is_not(pool):
    body = json.dumps(QUESTION | {"model": MODEL, "prompt": "confidential"}).encode()
    headers = {"Content-Type": "application/json", "X-Request-Id": "find-me-4711"}
    urllib.request.urlopen(urllib.request.Request(service_url(pool.cluster, "cpu") + TEXT, body, headers)).close()
    [engine] = pool.pods(component="engine")
    log = wait_for(
        lambda: "find-me-4711" in (text := pool.cluster.kubectl("logs", engine, "-c", "worker").stdout) and text,
        "the id",
    )
    assert "confidential" not in log


def test_an_engine_that_freezes_while_idle_is_replaced_and_gets_its_adapter_again(pool):
    set_adapters(pool, "noise")
    pool.settled(PATIENCE)
    adapted, [engine] = answer(pool, "noise"), leaders(pool)
    signal_scheduler(pool.cluster, engine, "STOP")

    def reported():
        with contextlib.suppress(OSError):
            call(service(pool.cluster) + TEXT, QUESTION | {"model": MODEL}, timeout=10)
        return pool.events("EngineHung")

    request(f"{url(engine)}/health").close()
    print(*wait_for(reported, "the hang to be found", 300))
    wait_for(lambda: engine["metadata"]["uid"] not in pool.uids().values(), "the engine to go", 300)
    pool.settled(PATIENCE)
    assert answer(pool, "noise") == adapted
