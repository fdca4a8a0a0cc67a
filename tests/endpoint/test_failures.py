"""Which failures are tried again, and how often."""

import json
import time

import pytest

from tests.endpoint.servers import ask, error_of, no_engine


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
