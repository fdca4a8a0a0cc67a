"""One pool with an endpoint and stand-in engines, called with the openai client. One model has a real router.

The tests share the pool, and each begins by waiting for the state that it needs.
"""

import base64
import contextlib
import itertools
import socket
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.drivers import replica
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, model, pool_key, service_url, url
from tests.endpoint.servers import KEY, error_of, head, response_on
from workerpool.specs.group import PRE_STOP_SECONDS

ALPHA, BETA = MODELS = "org/Alpha-8B", "beta"
PATIENCE = 180
# The testbed's thin image runs the checkout's code, and has no user of its own.
TEMPLATE = {
    "spec": {
        "securityContext": {"runAsUser": 65532},
        "containers": [{"name": "endpoint", "args": ["--stall-seconds=5"]}],
    }
}


@pytest.fixture(scope="module")
def shared_pool(real_cluster):
    with real_cluster.scope():
        set_keys(real_cluster, alice=KEY)
        real_cluster.operator(f"--endpoint-image={IMAGE}")
        models = [
            model("alpha", "sglang", servedName=ALPHA),
            model(BETA, "vllm", {"name": "engine", "rollout": {"maxSurge": 1}}, router={}),
        ]
        endpoint = {"keysSecret": "keys", "podTemplate": TEMPLATE}
        yield Pool(real_cluster, "chat", replicas=0, env=IDENTITY, endpoint=endpoint, models=models)


@pytest.fixture
def pool(shared_pool):
    shared_pool.apply(replicas=1)
    shared_pool.settled(PATIENCE)
    return shared_pool


def set_keys(real, **keys):
    data = {name: base64.b64encode(key.encode()).decode() for name, key in keys.items()}
    real.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "data": data})


def client(real, key=KEY):
    """It keeps its connections alive, and would hide failures if it tried again."""
    return openai.OpenAI(base_url=f"{service_url(real, 'chat')}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


def complete(client, name, tokens=3, pace=0, stream=False):
    """Asserts that the answer is whole, and returns the engine that gave it."""
    messages = [{"role": "user", "content": f"pace={pace}"}]
    reply = client.chat.completions.create(model=name, messages=messages, max_tokens=tokens, stream=stream)
    parts = list(reply) if stream else [reply]
    text = "".join((part.choices[0].delta if stream else part.choices[0].message).content or "" for part in parts)
    assert (text, parts[-1].choices[0].finish_reason) == ("".join(f"{n} " for n in range(tokens)), "length")
    return parts[0].standin["engine"]


def replicas(real):
    return {pod["metadata"]["name"]: pod for pod in real.list("pods", "workerpool.dev/endpoint=chat")}


def metric(real, name, **labels):
    addresses = (pod["status"]["podIP"] for pod in replicas(real).values())
    return sum(replica.metric(f"http://{address}:8001", name, **labels) for address in addresses)


def test_requests_sent_before_any_engine_exists_are_all_answered_once_one_is_ready(real_cluster, shared_pool):
    shared_pool.apply(replicas=0)
    shared_pool.settled(PATIENCE)
    assert not shared_pool.pods(component="engine")
    api = client(real_cluster)
    wait_for(lambda: call(f"{api.base_url}models", token=KEY), "the Service to lead to the endpoint")
    assert [listed.id for listed in api.models.list()] == [*MODELS]
    with ThreadPoolExecutor(40) as threads:
        cases = itertools.product(MODELS, (False, True), range(10))
        answers = [threads.submit(complete, api, name, stream=stream) for name, stream, _ in cases]
        wait_for(lambda: metric(real_cluster, "requests_held") == 40, "the requests to be held", 60)
        shared_pool.apply(replicas=1)
        assert [answer.result()["path"] for answer in answers] == ["org/alpha"] * 20 + ["org/beta"] * 20


def test_two_models_answer_at_one_address_and_nothing_else_does(real_cluster, pool):
    api = client(real_cluster)
    for stream in (False, True):
        assert [complete(api, name, stream=stream)["path"] for name in MODELS] == ["org/alpha", "org/beta"]
    assert metric(real_cluster, "tokens_total", model=ALPHA, key="alice", type="completion") >= 3
    with pytest.raises(openai.AuthenticationError):
        complete(client(real_cluster, "sk-wrong"), BETA)
    with pytest.raises(openai.NotFoundError, match="`alpha` does not exist") as unknown:
        complete(api, "alpha")
    assert (unknown.value.code, unknown.value.param) == ("model_not_found", "model")
    [router] = pool.pods(group="beta-router").values()
    assert call(f"{service_url(real_cluster, 'chat-beta')}/workers", key=pool_key(real_cluster, router))["workers"]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        call(f"{service_url(real_cluster, 'chat')}/workers", token=KEY)

    status = pool.status()
    assert status["endpoints"] == [
        {"name": "endpoint", "url": f"http://chat.{pool.namespace}.svc:8000", "ready": "2/2"}
    ]
    assert status["workers"] == "3/3"


def test_a_key_is_rotated_without_a_restart(real_cluster, pool):
    def accepts(key):
        """What each replica says."""
        found = set()
        for pod in replicas(real_cluster).values():
            with client(real_cluster, key).with_options(base_url=f"{url(pod)}/v1") as api:
                try:
                    found.add(bool(complete(api, BETA)))
                except openai.AuthenticationError:
                    found.add(False)
        return found

    before = replicas(real_cluster)
    for key, other in (("sk-old", "sk-new"), ("sk-new", "sk-old")):
        set_keys(real_cluster, alice=KEY, bob=key)
        # As docs/endpoint.md says, this spares the kubelet's minute.
        selector = "--selector=workerpool.dev/endpoint=chat"
        real_cluster.kubectl(
            "annotate", "pods", selector, "--overwrite", f"example.com/keys-changed={len(key)}{key[3]}"
        )
        wait_for(lambda key=key: accepts(key) == {True}, "the key to be accepted", 120)
        assert accepts(other) == {False}
    after = replicas(real_cluster)
    assert after.keys() == before.keys()
    for name, pod in after.items():
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        assert "sk-" not in real_cluster.logs(name)


@pytest.mark.parametrize("field", ["keysSecret", "engineKeysSecret"])
def test_a_mistyped_secret_stalls_its_edit_and_the_good_replicas_stay(real_cluster, pool, field):
    good, before = pool.spec["endpoint"], replicas(real_cluster).keys()
    try:
        pool.apply(endpoint=good | {field: "typo"})
        assert f"spec.endpoint.{field}: the Secret typo is missing" in pool.stalled("EndpointHasNoKeys", PATIENCE)
        assert is_true(pool.get())
        assert {name for name, pod in replicas(real_cluster).items() if is_true(pod)} == before
        assert complete(client(real_cluster), BETA)
    finally:
        pool.apply(endpoint=good)
    pool.settled(PATIENCE)
    wait_for(lambda: replicas(real_cluster).keys() == before, "the replica without keys to go", PATIENCE)
    assert all("Secret typo" in message for message in pool.events("EndpointHasNoKeys"))


def test_a_client_that_leaves_stops_the_engine(real_cluster, pool):
    gauges = {ALPHA: ("alpha", "sglang:num_running_reqs"), BETA: (BETA, "vllm:num_requests_running")}
    for name, (entry, gauge) in gauges.items():
        [engine] = pool.pods(model=entry, component="engine").values()
        messages = [{"role": "user", "content": "pace=0.2"}]
        with client(real_cluster).chat.completions.create(model=name, messages=messages, max_tokens=5000, stream=True):
            assert replica.metric(url(engine), gauge) == 1
        wait_for(lambda engine=engine, gauge=gauge: replica.metric(url(engine), gauge) == 0, "the engine to stop")


def test_an_oversized_body_bad_json_and_a_client_that_never_reads_end_quickly_with_memory_flat(real_cluster, pool):
    def send(data):
        sock = stack.enter_context(socket.socket())
        sock.settimeout(30)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.connect((real_cluster.get("service", "chat")["spec"]["clusterIP"], 8000))
        sock.sendall(data)
        return sock

    def megabytes():
        return metric(real_cluster, "process_resident_memory_bytes") / 1e6

    sizes, gone = [megabytes()], metric(real_cluster, "requests_total", code="499")
    long = b'{"model": "beta", "messages": [{"role": "user", "content": "x"}], "max_tokens": 4000, "stream": true}'
    with contextlib.ExitStack() as stack:
        oversized = send(head(Content_Length=100_000_000) + b" " * 100_000_000)
        assert error_of(response_on(oversized)) == (413, "request_too_large")
        assert error_of(response_on(send(head(Content_Length=8) + b'{"model"'))) == (400, "invalid_json")
        for _ in range(8):
            send(head(Content_Length=len(long)) + long)

        def cut_off():
            sizes.append(megabytes())
            return metric(real_cluster, "requests_total", code="499") == gone + 8

        wait_for(cut_off, "the clients that do not read to be cut off", 60)
    assert max(sizes) - sizes[0] < 10


def test_no_response_fails_or_is_cut_while_everything_rolls_and_the_operator_is_killed(real_cluster, pool):
    real, stop, answered = real_cluster, threading.Event(), []

    def keep_asking(name, tokens, pace):
        with client(real) as api:
            while not stop.is_set():
                answered.append(complete(api, name, tokens, pace, stream=True))

    def everything():
        return {pod["metadata"]["uid"] for pod in real.list("pods")}

    def roll(entry, part, **fields):
        [found] = (m for m in pool.spec["models"] if m["name"] == entry)
        (found.setdefault("router", {}) if part == "router" else found["engines"][0]).update(fields)

    # The short streams keep each connection busy, and the long ones outlast every delay before a process is stopped.
    loads = [(name, *shape) for name in MODELS for shape in [(2, 0.1)] * 4 + [(2 * PRE_STOP_SECONDS, 1)] * 4]
    old = everything()
    with ThreadPoolExecutor(len(loads)) as threads:
        clients = [threads.submit(keep_asking, *load) for load in loads]
        try:
            wait_for(lambda: len(answered) > 20, "the load to begin", 60)
            pool.spec["endpoint"]["podTemplate"]["metadata"] = {"annotations": {"example.com/restarted": "1"}}
            roll("alpha", "router", policy="random")  # It has had none.
            roll(BETA, "engine", env=[{"name": "EDITED", "value": "1"}])
            pool.apply()
            pool.until(lambda body: is_true(body, "Reconciling"), "rolling")
            wait_for(lambda: len(replicas(real)) > 2, "the endpoint to begin rolling")

            # Without the operator, the endpoint finishes its rollout, and its new replicas start from the ConfigMap.
            real.operators[-1].kill()
            wait_for(lambda: not old & {pod["metadata"]["uid"] for pod in replicas(real).values()}, "it", PATIENCE)
            count = len(answered)
            wait_for(lambda: len(answered) > count + 20, "answers from the new replicas", 60)
            real.operator(f"--endpoint-image={IMAGE}")

            # This model's only engine goes before its successor comes, so its requests are held meanwhile.
            roll("alpha", "engine", env=[{"name": "EDITED", "value": "1"}])
            roll(BETA, "router", policy="random")
            del pool.spec["models"][0]["router"]
            pool.apply()
            pool.settled(PATIENCE)
            assert not old & everything()
            assert not pool.pods(group="alpha-router")
        finally:
            stop.set()
            for ended in clients:
                ended.result()
    print(f"{len(answered)} streams, {metric(real, 'retries_total'):.0f} retries on the last replicas")
    assert metric(real, "errors_total") == 0
