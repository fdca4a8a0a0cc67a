"""Which failures are tried again, and how often."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.endpoint.real_routers import KINDS, serving
from tests.endpoint.servers import Router, ask, error_of, no_engine
from tests.specs.launches import blueprint
from workerpool.api.endpoint import EndpointSpec
from workerpool.manifests.endpoint import table


def cannot_reach(port):
    text = b"Request failed: error sending request for url (http://127.0.0.1:%d/v1/chat/completions)" % port
    return lambda exchange: exchange.answer(500, text, Content_Type="text/plain")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"error": {"message": "No available workers, says the prompt"}}', {}),
        (b"Service Unavailable", {"Content_Type": "text/plain"}),
        (b'{"error": {"code": "decode_unavailable"}}', {"X_SMG_Error_Code": "decode_unavailable"}),
    ],
    ids=["json", "text", "wrapped"],
)
def test_an_engines_own_503_is_passed_on_after_three_attempts_and_is_never_held(replica, router, route, body, headers):
    route({"m": router.url}, hold_seconds=10)
    router.default = lambda exchange: exchange.answer(503, body, **headers)
    response = ask(replica)
    assert (response.status, response.data, len(router.requests)) == (503, body, 3)


def test_an_engine_that_is_loading_or_dying_costs_no_request(replica, router):
    loading = {"error": {"message": "Loading model", "type": "unavailable_error", "code": 503}}
    dying = {"error": {"message": "EngineCore encountered an issue. See stack trace (above) for the root cause."}}
    router.scripts = [
        lambda exchange: exchange.answer(500, json.dumps(dying).encode()),
        *[lambda exchange: exchange.answer(503, json.dumps(loading).encode())] * 3,
    ]
    assert ask(replica).status == 200


def test_a_dead_engine_that_the_router_still_lists_is_waited_out(replica, router):
    router.scripts = [*[cannot_reach(1001)] * 5, no_engine]
    assert ask(replica).status == 200


def test_a_request_that_kills_each_engine_that_it_reaches_kills_three(replica, router):
    router.scripts = [cannot_reach(port) for port in range(1010, 1020)]
    assert error_of(ask(replica)) == (502, "engine_failed")
    assert len(router.requests) == 3

    # Those three are now known to be dead, so they do not use up the next request's attempts.
    router.scripts = [cannot_reach(port) for port in range(1010, 1014)]
    assert ask(replica).status == 200


def test_a_request_whose_engine_dies_after_hold_seconds_is_still_held(replica, router, route):
    route({"m": router.url}, hold_seconds=3)
    router.scripts = [lambda exchange: (time.sleep(3), exchange.hang_up()), no_engine, no_engine]
    assert ask(replica).status == 200


def chat(text, stream=False):
    return {"model": "m", "messages": [{"role": "user", "content": text}], "stream": stream}


def starts(text, *engines):
    return sum(text.encode() in request.body for engine in engines for request in engine.requests)


@pytest.mark.parametrize("kind", KINDS)
def test_behind_a_real_router_a_bad_request_fails_alone_and_a_long_one_starts_once(
    replica, route, router, tmp_path, kind
):
    def engine(exchange):
        if b"endless" in exchange.body:
            exchange.wait_for_hang_up()
        elif b"fail with" in exchange.body:
            exchange.answer(500 if b"with 500" in exchange.body else 503, b'{"error": "its own"}')
        else:
            exchange.answer()

    router.default, limit = engine, "--request-timeout-secs=3"
    planned = table(blueprint(kind, router={"args": [limit]}), EndpointSpec(), 1).routes["m"]
    with serving(kind, tmp_path, [router], limit) as (_, url), ThreadPoolExecutor(12) as threads:
        route({"m": planned.model_copy(update={"url": url})})
        for status, attempts in ((500, 1), (503, 3)):
            bodies = [chat(f"fail with {status}", stream) for stream in (False, True) * 6]
            answers = {(bad.status, bad.data) for bad in threads.map(lambda body: ask(replica, body), bodies)}
            assert answers == {(status, b'{"error": "its own"}')}
            assert starts(f"fail with {status}", router) == attempts * len(bodies)
            retries = replica.metric("retries_total")
            assert (ask(replica, chat("good")).status, replica.metric("retries_total")) == (200, retries)

        assert error_of(ask(replica, chat("endless"))) == (504, "engine_timeout")
        assert starts("endless", router) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_behind_a_real_router_no_request_fails_when_most_engines_die_and_nobody_removes_them(
    replica, route, router, tmp_path, kind
):
    with Router() as second, Router() as third, serving(kind, tmp_path, [router, second, third]) as (_, url):
        route({"m": url})
        for engine in (second, third):
            engine.default = lambda exchange: exchange.hang_up()  # for the connections that are open
            engine.__exit__()
        with ThreadPoolExecutor(16) as threads:
            statuses = set(threads.map(lambda _: ask(replica, chat("one prompt")).status, range(64)))
    assert statuses == {200}
    assert starts("one prompt", router) == 64


@pytest.mark.parametrize("kind", KINDS)
def test_behind_a_real_router_no_request_fails_when_a_prefill_and_a_decode_engine_die(replica, route, tmp_path, kind):
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(Router()) for _ in range(4)]
        for engine in engines:
            engine.default = lambda exchange: exchange.answer(200, b'{"kv_transfer_params": {}}')
        _, url = stack.enter_context(serving(kind, tmp_path, engines[:2], prefill=engines[2:]))
        route({"m": url})
        for engine in engines[1::2]:
            engine.default = lambda exchange: exchange.hang_up()  # for the connections that are open
            engine.__exit__()
        with ThreadPoolExecutor(16) as threads:
            statuses = set(threads.map(lambda number: ask(replica, chat(str(number) * 30)).status, range(64)))
    assert statuses == {200}
