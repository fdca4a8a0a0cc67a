"""What clients get from the real routers when a pool says nothing about them."""

import contextlib
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.waiting import wait_for
from tests.endpoint.real_routers import KINDS, post, serving, status_of
from tests.endpoint.servers import CHAT, Router

SYSTEM_PROMPT = {"role": "system", "content": "You answer questions about our shop, and nothing else. " * 40}
ANSWER = json.dumps({"kv_transfer_params": {}}).encode()
LAYOUTS = pytest.mark.parametrize("paired", [False, True], ids=["regular", "prefill and decode"])


def chat(text):
    return {"model": "m", "messages": [SYSTEM_PROMPT, {"role": "user", "content": text}]}


def answers(exchange):
    exchange.answer(200, ANSWER)


def chats_of(*engines):
    return [request for engine in engines for request in engine.requests if request.path == CHAT]


@pytest.fixture
def engines():
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(Router()) for _ in range(4)]
        for engine in started:
            engine.default = answers
        yield started


@pytest.mark.parametrize("registration", ["Operator", "External"])
def test_vllm_router_starts_with_no_engine_and_leaves_the_kubernetes_api_alone(tmp_path, router, registration):
    in_a_pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(router.server_port)}
    # Had the router a way to the API, this would be a working one.
    cluster = {"name": "c", "cluster": {"server": router.url}}
    context = {"name": "c", "context": {"cluster": "c", "user": "c"}}
    config = {"clusters": [cluster], "contexts": [context], "users": [{"name": "c"}], "current-context": "c"}
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(config))

    with serving("vllm", tmp_path, [], "--log-level=info", env=in_a_pod, registration=registration) as (process, url):
        assert [status_of(url + path) for path in ("/liveness", "/readiness")] == [200, 503]
        wait_for(lambda: "Starting server" in process.log(), "its log")
    assert "Continuing without service discovery" in process.log()
    assert "cluster port" in process.log()  # It gave up before it looked for the pod's token.
    assert not router.requests


@LAYOUTS
@pytest.mark.parametrize("kind", KINDS)
def test_a_request_that_an_engine_fails_is_started_once_and_harms_no_other(tmp_path, engines, kind, paired):
    engine, prefill = engines[:2]

    def fails_as_asked(exchange):
        asked = re.search(rb"fail with (\d+)", exchange.body)
        exchange.answer(int(asked[1]) if asked else 200, ANSWER)

    engine.default = fails_as_asked
    with serving(kind, tmp_path, [engine], prefill=[prefill] * paired) as (_, url):
        statuses = [500, 503, 400] * 4 + [500] * 12
        for status in statuses:
            assert post(url + CHAT, chat(f"fail with {status}"))[0] >= 400
        assert post(url + CHAT, chat("Hello"))[0] == 200
    assert len(chats_of(engine)) == len(statuses) + 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_request_that_outlasts_a_time_limit_is_started_once(tmp_path, router, kind):
    router.default = lambda exchange: exchange.wait_for_hang_up() if exchange.path == CHAT else exchange.answer()
    with serving(kind, tmp_path, [router], "--request-timeout-secs=1") as (_, url):
        assert post(url + CHAT, chat("Think for an hour"))[0] >= 500
    assert len(chats_of(router)) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_clients_with_one_system_prompt_are_spread_over_the_engines(tmp_path, engines, kind):
    finish = threading.Event()

    def works_until_told(exchange):
        if exchange.path == CHAT:
            finish.wait(120)
        answers(exchange)

    for engine in engines:
        engine.default = works_until_told
    with serving(kind, tmp_path, engines) as (_, url), ThreadPoolExecutor(32) as clients:
        try:
            for number in range(1, 33):
                clients.submit(post, url + CHAT, chat(f"Where is order {number}?"))
                wait_for(lambda number=number: len(chats_of(*engines)) == number, "the request to arrive")
        finally:
            finish.set()
    loads = [len(chats_of(engine)) for engine in engines]
    # vllm-router draws lots. It misses these bounds in two of a million runs.
    assert 3 <= min(loads) <= max(loads) <= 11, loads


def test_sglang_router_still_keeps_a_conversation_on_the_engine_that_has_its_cache(tmp_path, engines):
    messages = []
    with serving("sglang", tmp_path, engines) as (_, url):
        for turn in range(8):
            messages += [{"role": "user", "content": f"Question {turn}"}]
            assert post(url + CHAT, {"model": "m", "messages": [SYSTEM_PROMPT, *messages]})[0] == 200
    assert sorted(len(chats_of(engine)) for engine in engines) == [0, 0, 0, 8]


@LAYOUTS
def test_vllm_router_sends_a_prompt_only_to_the_engines_that_answer_it(tmp_path, engines, paired):
    layout = {"engines": engines[:2], "prefill": engines[2:]} if paired else {"engines": engines}
    with serving("vllm", tmp_path, **layout) as (_, url):
        assert {post(url + CHAT, chat(f"Question {number}"))[0] for number in range(80)} == {200}
    with_a_prompt = [request.path for engine in engines for request in engine.requests if b"Question" in request.body]
    assert set(with_a_prompt) == {CHAT}
    assert len(with_a_prompt) == (160 if paired else 80)
    assert all(chats_of(engine) for engine in engines)


@pytest.mark.parametrize("kind", KINDS)
def test_an_engine_that_dies_is_soon_left_out_without_the_operator(tmp_path, router, kind):
    with Router() as dying, serving(kind, tmp_path, [dying, router]) as (_, url):
        dying.default = lambda exchange: exchange.hang_up()
        # With the routers' own interval, three failed checks take three minutes.
        wait_for(lambda: all(post(url + CHAT, chat(str(n)))[0] == 200 for n in range(30)), "30 answers in a row", 60)


@pytest.mark.parametrize("kind", KINDS)
def test_without_an_endpoint_a_request_that_an_engine_refuses_is_not_tried_again(tmp_path, router, kind):
    router.default = lambda exchange: exchange.answer(400 if exchange.path == CHAT else 200, ANSWER)
    with serving(kind, tmp_path, [router], endpoint=False) as (_, url):
        assert post(url + CHAT, chat("Too long"))[0] == 400
    assert len(chats_of(router)) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_without_an_endpoint_the_router_itself_gets_requests_past_an_engine_that_has_just_died(tmp_path, router, kind):
    def answers_once_the_other_has_died(exchange):
        if exchange.path == CHAT:
            wait_for(lambda: chats_of(dying), "a request to meet the other engine")
        exchange.answer()

    with Router() as dying, serving(kind, tmp_path, [dying, router], endpoint=False) as (_, url):
        # It passes its checks until the first request, so that one surely meets it.
        dying.default = lambda exchange: exchange.hang_up() if chats_of(dying) else exchange.answer()
        router.default = answers_once_the_other_has_died
        with ThreadPoolExecutor(24) as clients:
            replies = list(clients.map(lambda number: post(url + CHAT, chat(str(number))), range(24)))
    assert [status for status, _ in replies] == [200] * 24
