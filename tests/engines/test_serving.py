"""Real engines on one node behind their real routers: what they answer, where they listen and how they are drained."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from testbed.cluster.client import is_true
from testbed.waiting import wait_for
from tests.e2e.standin_pools import chat, request, url
from tests.engines import recording
from tests.engines.real_pools import (
    ENVIRONMENTS,
    ONE_NODE,
    PATIENCE,
    answer,
    assert_ports_lie_in_blocks,
    leaders,
    let_the_test_in,
    samples,
    serve,
    service,
    wait_until_idle,
)
from tests.engines.recording import CHAT, MODEL, RUNNING
from workerpool.specs.group import PRE_STOP_SECONDS

pytestmark = pytest.mark.timeout(2 * PATIENCE)
LONG_STREAMS, LONG_TOKENS = 3, 200
GATE = "example.com/released"
# With this vLLM cuts its streams on SIGTERM, so that only the operator's draining can save them.
ABRUPT = {"vllm": ["--shutdown-timeout", "0"], "sglang": []}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def runtime(request):
    return request.param


@pytest.fixture(scope="module")
def pool(real_cluster, runtime):
    """The tests share one engine, because it is slow to start. The last of them replaces it."""
    group = {"podTemplate": ONE_NODE, "rollout": {"maxSurge": 1, "maxUnavailable": 0, "drainSeconds": PATIENCE}}
    with real_cluster.scope():
        yield serve(real_cluster, runtime, group, args=ABRUPT[runtime])


def question(tokens):
    return chat(MODEL, max_tokens=tokens, ignore_eos=True, stream=True, stream_options={"include_usage": True})


def read_whole_stream(base, tokens):
    """Returns when it ended. A stream that an engine cuts may also end with [DONE], so the tokens are counted."""
    with request(base + CHAT, question(tokens), timeout=300) as stream:
        *events, done = [line.removeprefix(b"data:").strip() for line in stream if line.strip()]
    events = [json.loads(event) for event in events]
    assert [choice["finish_reason"] for event in events for choice in event["choices"]][-1] == "length"
    assert (events[-1]["usage"]["completion_tokens"], done) == (tokens, b"[DONE]")
    return time.monotonic()


def test_an_engine_answers_through_its_router_and_both_keep_to_their_blocks(pool):
    assert "Paris" in answer(pool.cluster)
    assert_ports_lie_in_blocks(pool.cluster, pool)


def test_an_engine_answers_as_recorded(pool, runtime):
    [engine] = leaders(pool)
    let_the_test_in(pool)
    replies = recording.converse(url(engine))
    recording.save_if_asked(runtime, replies)
    recorded = recording.recorded(runtime)
    if runtime == "sglang":  # It joins the tokens that wait to be sent into the last one's chunk.
        replies = {name: recording.last_of_token_runs(reply) for name, reply in replies.items()}
        recorded = {name: recording.last_of_token_runs(reply) for name, reply in recorded.items()}
    assert recording.outlines(replies) == recording.outlines(recorded)
    assert recording.metric_types(replies) == recording.metric_types(recorded)


def test_an_engine_stops_when_a_client_of_its_router_hangs_up(pool, runtime):
    [engine] = leaders(pool)
    generated = sum(samples(engine, *recording.GENERATED[runtime]))
    connection = http.client.HTTPConnection(urlsplit(service(pool.cluster)).netloc)
    connection.request("POST", CHAT, json.dumps(question(LONG_TOKENS)), {"Content-Type": "application/json"})
    wait_for(lambda: samples(engine, RUNNING[runtime]) == [1], "the stream to run", 120)
    connection.close()
    wait_until_idle(engine, runtime)
    assert 0 < sum(samples(engine, *recording.GENERATED[runtime])) - generated < LONG_TOKENS


def test_a_rollout_on_one_node_drains_the_old_engine_and_cuts_no_stream(pool, runtime):
    real = pool.cluster
    [old], base, record = leaders(pool), service(real), real.watch()
    name, uid = old["metadata"]["name"], old["metadata"]["uid"]

    # The new revision has a readiness gate, which lets the test begin its streams just before the drain.
    pool.spec["models"][0]["engines"][0]["podTemplate"]["spec"]["readinessGates"] = [{"conditionType": GATE}]
    pool.apply()
    [new] = wait_for(
        lambda: [pod for pod in leaders(pool) if pod["metadata"]["uid"] != uid and is_true(pod, "ContainersReady")],
        "the new engine to load",
        PATIENCE,
    )
    with ThreadPoolExecutor() as threads:
        streams = [threads.submit(read_whole_stream, base, LONG_TOKENS) for _ in range(LONG_STREAMS)]
        wait_for(lambda: samples(old, RUNNING[runtime]) == [LONG_STREAMS], "the streams to run", 120)
        released = json.dumps({"status": {"conditions": [{"type": GATE, "status": "True"}]}})
        real.kubectl("patch", "pod", new["metadata"]["name"], "--subresource=status", "--patch", released)
        short = 0
        while uid in pool.uids().values():
            read_whole_stream(base, 2)
            short += 1
            time.sleep(1)  # A pause leaves the CPU to the long streams.
        ended = [stream.result() for stream in streams]

    read_whole_stream(base, 2)
    changes = [seen for seen in record.events if seen.uid == uid]
    marked = next(
        seen.time for seen in changes if seen.object["metadata"]["labels"]["workerpool.dev/serving"] == "false"
    )
    deleted = next(seen.time for seen in changes if "deletionTimestamp" in seen.object["metadata"])
    print(f"{name}: {len(ended)} streams ran {max(ended) - marked:.0f} s into the drain; {short} short ones meanwhile")
    print(f"{name}: deleted {deleted - max(ended):.1f} s after its last stream")
    assert marked + PRE_STOP_SECONDS < min(ended), "the streams were too short to need a drain"
    assert deleted > max(ended) - 1
