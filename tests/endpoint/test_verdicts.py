"""What the operator concludes from the counts of real replicas."""

import contextlib
import itertools
import urllib.request

import pytest

from testbed import tools
from testbed.artifacts.model import gguf_file
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint import error_events
from tests.endpoint.error_events import COMPLETIONS, FAILED, FIRST, MESSAGES, RESPONSES, WHOLE
from tests.endpoint.servers import CHAT, ask, connect, no_engine, send
from tests.endpoint.test_canaries import counts, with_canary
from workerpool.api.serving import Canary
from workerpool.plan.canary import comparison

SYSTEM = {"role": "system", "content": "Be brief. " * 100}


def chat(*texts):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return {"model": "m", "messages": [SYSTEM, *messages]}


def verdict(replica):
    return comparison.judge(comparison.add([replica.traffic().comparisons["r"]]), Canary(), elapsed_seconds=300)


def send_until_rolled_back(replica, **fields):
    statuses = set()
    numbers = itertools.count()

    def is_worse():
        for number in itertools.islice(numbers, 20):
            statuses.add(ask(replica, chat(str(number)) | fields).status)
        return verdict(replica).worse

    cause = wait_for(is_worse, "the canary to be found worse", 200)
    return cause, statuses


@pytest.mark.parametrize(
    "failure",
    [*(lambda exchange, status=status: exchange.answer(status) for status in (400, 404, 429, 503)), no_engine],
    ids=["400", "404", "429", "an engine's 503", "a router's 503"],
)
def test_a_canary_that_fails_half_of_its_requests_is_rolled_back_and_fails_no_client(
    replica, router, canary, route, failure
):
    scripts = itertools.cycle([failure, lambda exchange: exchange.answer()])
    canary.default = lambda exchange: next(scripts)(exchange)
    route({"m": with_canary(router.url, canary.url, 0.5)})
    cause, statuses = send_until_rolled_back(replica)
    assert "of requests failed against 0.0%" in cause
    assert statuses == {200}


@pytest.mark.parametrize("status", [400, 500])
def test_bad_requests_count_against_neither_revision(replica, router, canary, route, status):
    def answer(exchange):
        exchange.answer(status if b"bad" in exchange.body else 200)

    router.default = canary.default = answer
    route({"m": with_canary(router.url, canary.url, 0.5)})
    for number in range(20):
        statuses = [ask(replica, chat(text)).status for text in (f"good {number}", f"bad {number}", "bad")]
        assert statuses == [200, status, status]
    wait_for(lambda: sum(requests for requests, _ in counts(replica)) == 20, "the good ones to count")
    assert [errors for _, errors in counts(replica)] == [0, 0]


def test_a_tool_call_about_a_failure_is_an_answer(replica, router, canary, route):
    message = b'{"type":"message","content":[{"type":"tool_use","name":"set_order","input":{"status":"cancelled"}}]}'
    router.default = canary.default = lambda exchange: exchange.answer(200, message)
    route({"m": with_canary(router.url, canary.url)})
    assert ask(replica, path=MESSAGES).data == message
    assert (len(router.requests), len(canary.requests)) == (0, 1)
    wait_for(lambda: sum(requests for requests, _ in counts(replica)) == 1, "it to count")
    assert [errors for _, errors in counts(replica)] == [0, 0]


@pytest.mark.parametrize("case", FAILED | WHOLE)
def test_each_apis_error_event_counts(replica, router, canary, route, case):
    path, ending = (FAILED | WHOLE)[case]
    route({"m": with_canary(router.url, canary.url)})
    before = replica.metric("errors_total", reason="engine_error")
    had_first = []

    def stream(exchange):
        exchange.begin_stream()
        exchange.chunk(FIRST[path])
        wait_for(lambda: had_first, "the reply to begin")
        exchange.chunk(ending)
        exchange.chunk(b"")

    canary.default = stream
    with contextlib.closing(send(connect(replica), path=path)) as connection:
        response = connection.getresponse()
        had_first.append(True)
        assert response.read() == FIRST[path] + ending
    wait_for(lambda: counts(replica)[1][0], "it to count")
    assert counts(replica)[1] == (1, case in FAILED)
    assert replica.metric("errors_total", reason="engine_error") - before == (case in FAILED)


def test_a_stream_that_begins_with_an_error_is_answered_by_the_stable_revision(replica, router, canary, route):
    route({"m": with_canary(router.url, canary.url)})
    canary.default = lambda exchange: exchange.stream(error_events.SGLANG_ERROR)
    assert ask(replica).data == b'{"answer": 42}'
    assert counts(replica)[1] == (1, 1)


def test_a_stored_response_is_found_at_either_revision_and_counts_at_neither(replica, router, canary, route):
    router.default = lambda exchange: exchange.answer(200 if b"old" in exchange.body else 404)
    canary.default = lambda exchange: exchange.answer(200 if b"new" in exchange.body else 404)
    route({"m": with_canary(router.url, canary.url, 0.5)})
    for number, stored in enumerate(["old", "new"] * 5):
        body = {"model": "m", "input": str(number), "previous_response_id": stored}
        assert ask(replica, body, RESPONSES).status == 200
    assert counts(replica) == ((0, 0), (0, 0))


def test_conversations_with_one_system_prompt_are_split_and_each_stays_with_its_revision_across_replicas(
    replica, start_replica, router, canary, route
):
    routes = {"m": with_canary(router.url, canary.url, 0.25)}
    route(routes)
    other = start_replica()
    other.push(table(routes, 2))
    at_canary = 0
    for number in range(60):
        texts = [f"question {number}", "one", "and?", "two", "and?", "three", "and?"]
        turns = zip((1, 3, 5, 7), itertools.cycle([replica, other]))
        answers = {ask(each, chat(*texts[:length])).data for length, each in turns}
        assert len(answers) == 1
        at_canary += answers == {b"canary"}
    assert 7 <= at_canary <= 25


@contextlib.contextmanager
def llama(folder, context):
    url = f"http://127.0.0.1:{(port := free_port())}"
    flags = ["--port", str(port), "--ctx-size", str(context), "--parallel", "1", "--threads", "1"]
    with Daemon([tools.path("llama-server"), "--model", gguf_file(), *flags], folder / f"{context}.log"):
        wait_for(lambda: urllib.request.urlopen(f"{url}/health", timeout=10), "llama.cpp to start", 120)
        yield url


@pytest.mark.timeout(300)
def test_real_llama_cpp_with_a_smaller_context_is_rolled_back_and_its_whole_streams_are_no_errors(
    replica, route, tmp_path
):
    with llama(tmp_path, 4096) as old, llama(tmp_path, 256) as new:
        route({"m": with_canary(old, new)})
        hello = [{"role": "user", "content": "Hello"}]
        asked = {CHAT: "messages", MESSAGES: "messages", RESPONSES: "input", COMPLETIONS: "prompt"}
        for path, field in asked.items():
            body = {"model": "m", field: "Hello" if path == COMPLETIONS else hello, "stream": True}
            assert ask(replica, body | {"max_tokens": 2, "max_output_tokens": 2}, path).status == 200
        wait_for(lambda: counts(replica)[1] == (4, 0), "each API's stream to count as an answer")

        route({"m": with_canary(old, new, 0.5)})
        cause, statuses = send_until_rolled_back(replica, max_tokens=1)
        route({})
    assert "of requests failed against 0.0%" in cause
    assert statuses == {200}
