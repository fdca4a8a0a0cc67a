"""The real Traefik in front of two pools on the real nodes: one has an Ingress, and the other an HTTPRoute."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.drivers import replica
from testbed.drivers.pools import Pool
from testbed.drivers.traefik import DOMAIN, TLS_SECRET, Traefik
from testbed.waiting import wait_for
from tests.control_plane.test_object_drift import assert_at_rest
from tests.e2e.standin_pools import chat, model
from tests.e2e.test_access import ENDPOINT, KEY, create_keys
from workerpool.endpoint.limits import MIB, Limits

WAYS_IN = {"ingress": {"tlsSecret": TLS_SECRET}, "route": {"gateway": {"name": "public"}}}
PATIENCE = 180
LONG_SECONDS = 65  # Traefik gives a request 60 s to be read.

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def traefik(real_cluster):
    with real_cluster.scope(), Traefik(real_cluster) as traefik:
        traefik.apply_gateway("public", routes_from="Same")
        create_keys(real_cluster)
        real_cluster.operator()
        yield traefik


@pytest.fixture(scope="module")
def pools(real_cluster, traefik):
    pools = {}
    for name, fields in WAYS_IN.items():
        models = [engine("up", replicas=1), engine("down", replicas=0)]
        endpoint = ENDPOINT | fields | {"host": f"{name}.{DOMAIN}", "holdSeconds": 2 * LONG_SECONDS}
        pools[name] = Pool(real_cluster, name, endpoint=endpoint, models=models)
    for name, pool in pools.items():
        pool.settled(PATIENCE)
        wait_for(lambda name=name: ask(traefik, name, chat("up"))[0] == 200, f"an answer through the {name}", 60)
    return pools


def engine(name, replicas):
    return model(name, "vllm", {"name": "e", "replicas": replicas}, router={"kind": "none"})


@contextlib.contextmanager
def send(traefik, way, body, key=KEY, tls=True):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    with contextlib.closing(traefik.connect(f"{way}.{DOMAIN}", tls)) as connection:
        with contextlib.suppress(OSError):  # A refusal may come before the whole body is sent.
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
        with connection.getresponse() as response:
            yield response


def ask(traefik, way, body, **options):
    with send(traefik, way, body, **options) as response:
        return response.status, response.read().decode()


def stream(traefik, way, tokens, pace):
    """When each event of a whole stream arrived."""
    with send(traefik, way, chat("up", f"pace={pace}", max_tokens=tokens, stream=True)) as response:
        assert response.status == 200, response.read()
        events = [(time.monotonic(), line.removeprefix(b"data:").strip()) for line in response if line.strip()]
    assert events.pop()[1] == b"[DONE]"
    text = "".join(json.loads(data)["choices"][0]["delta"].get("content", "") for _, data in events)
    assert text.split() == [str(token) for token in range(tokens)]
    return [arrived for arrived, _ in events]


def replicas(pool):
    return pool.cluster.list("pods", f"workerpool.dev/endpoint={pool.name}")


def held(pool):
    return sum(replica.metric(f"http://{pod['status']['podIP']}:8001", "requests_held") for pod in replicas(pool))


def test_the_operator_leaves_alone_what_traefik_and_the_api_server_add(real_cluster, pools):
    assert real_cluster.get("httproutes", "route-endpoint")["status"]["parents"]
    assert_at_rest(real_cluster)


def test_an_ingress_with_a_certificate_is_served_in_the_clear_only_if_it_says_so(traefik, pools):
    def status_in_the_clear():
        return ask(traefik, "ingress", chat("up"), tls=False)[0]

    assert status_in_the_clear() == 404
    pool = pools["ingress"]
    endpoint = pool.spec["endpoint"]
    pool.apply(endpoint=endpoint | {"annotations": {"traefik.ingress.kubernetes.io/router.tls": "false"}})
    wait_for(lambda: status_in_the_clear() == 200, "an answer in the clear", PATIENCE)
    pool.apply(endpoint=endpoint)
    wait_for(lambda: status_in_the_clear() == 404, "no answer in the clear", PATIENCE)


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_large_body_is_answered_and_a_refusal_of_one_arrives_as_ours(traefik, pools, way):
    limit = Limits().max_body_bytes
    large = chat("up", "x" * (limit - MIB))
    assert ask(traefik, way, large)[0] == 200

    status, text = ask(traefik, way, large, key="sk-wrong")
    assert (status, "invalid_api_key" in text) == (401, True)
    status, text = ask(traefik, way, chat("up", "x" * limit))
    assert (status, "request_too_large" in text) == (413, True)


def test_a_client_that_leaves_gives_up_its_place(traefik, pools):
    for way, pool in pools.items():
        with contextlib.closing(traefik.connect(f"{way}.{DOMAIN}")) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps(chat("down")), {"X-Api-Key": KEY})
            wait_for(lambda pool=pool: held(pool) == 1, "the request to be held", PATIENCE)
        wait_for(lambda pool=pool: held(pool) == 0, "the request to be dropped", 60)


def test_a_long_stream_and_a_held_request_outlast_traefiks_limits_and_new_replicas(traefik, pools):
    stopping = threading.Event()

    def ask_until_stopped(way):
        answers = []
        while not stopping.wait(0.1):
            answers.append(ask(traefik, way, chat("up")))
        return answers

    with ThreadPoolExecutor(6) as threads, contextlib.ExitStack() as at_the_end:
        at_the_end.callback(stopping.set)
        waiting = [threads.submit(ask, traefik, way, chat("down")) for way in pools]
        wait_for(lambda: all(map(held, pools.values())), "the requests to be held", PATIENCE)
        streams = [threads.submit(stream, traefik, way, LONG_SECONDS, pace=1) for way in pools]
        short = [threads.submit(ask_until_stopped, way) for way in pools]

        old = {pod["metadata"]["uid"] for pool in pools.values() for pod in replicas(pool)}
        for pool in pools.values():
            pool.spec["endpoint"]["podTemplate"]["metadata"] = {"labels": {"rolled": "once"}}
            pool.apply()
        for each in streams:
            arrivals = each.result()
            assert arrivals[-1] - arrivals[0] > LONG_SECONDS / 2, "the stream was buffered"

        assert not any(each.done() for each in waiting)
        for pool in pools.values():
            pool.apply(models=[engine("up", replicas=1), engine("down", replicas=1)])
        assert [each.result()[0] for each in waiting] == [200, 200]

        def replaced():
            return old.isdisjoint(pod["metadata"]["uid"] for pool in pools.values() for pod in replicas(pool))

        wait_for(replaced, "the old replicas to end", PATIENCE)
    assert {answer for each in short for answer in each.result() if answer[0] != 200} == set()


def test_a_route_that_its_gateway_refuses_stalls_the_pool(real_cluster, traefik, pools):
    gateway = {"name": "public", "namespace": real_cluster.namespace}
    endpoint = ENDPOINT | {"host": f"other.{DOMAIN}", "gateway": gateway}
    namespace = real_cluster.create_namespace()
    keys = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"alice": KEY}}
    real_cluster.create(keys, namespace=namespace)
    pool = Pool(real_cluster, "other", namespace, endpoint=endpoint, models=[engine("up", replicas=0)])
    assert "NotAllowedByListeners" in pool.stalled("RouteRefused", 60)

    traefik.apply_gateway("public", routes_from="All")
    pool.settled(PATIENCE)
    wait_for(lambda: "model_not_found" in ask(traefik, "other", chat("unknown"))[1], "the endpoint's answer", 60)
