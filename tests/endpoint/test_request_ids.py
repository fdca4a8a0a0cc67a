import re

import pytest

from testbed.cluster.control_plane import free_port
from testbed.waiting import wait_for
from tests.endpoint.servers import KEY, ask, no_engine, raw, response_on

MADE = r"[0-9a-f]{32}"


def line_of(replica, response):
    wanted = f" request id={response.headers['X-Request-Id']} "
    [line] = wait_for(lambda: [line for line in replica.log().splitlines() if wanted in line], "the request's line")
    return line.partition(wanted)[2]


def test_a_clients_id_goes_on_with_each_attempt_comes_back_and_finds_its_one_line(replica, router):
    router.scripts = [no_engine] * 2
    router.default = lambda exchange: exchange.answer(X_Request_Id="the-routers-own")
    response = ask(replica, {"model": "m", "prompt": "a private matter"}, X_Request_Id="req_1-a.B")
    assert response.headers.get_all("X-Request-Id") == ["req_1-a.B"]
    assert [request.headers["X-Request-Id"] for request in router.requests] == ["req_1-a.B"] * 3
    fields = f"method=POST path=/v1/chat/completions model=m key=alice status=200 to={router.url} attempts=3"
    assert re.fullmatch(rf"{fields} held=\S+s first_byte=\S+s total=\S+s prompt_tokens=.*", line_of(replica, response))
    assert "private" not in replica.log()
    assert KEY not in replica.log()


@pytest.mark.parametrize("given", ["", "a b", "a" * 129, 'a"', "é", "-x", "$(id)", "a___decode_addr_name:1"])
def test_an_id_that_is_not_sane_is_replaced(replica, router, given):
    made = ask(replica, X_Request_Id=given).headers["X-Request-Id"]
    assert re.fullmatch(MADE, made)
    assert router.requests[0].headers["X-Request-Id"] == made


def test_every_reply_has_an_id_of_its_own_and_all_but_health_checks_are_logged(replica, router, route):
    route({"m": router.url, "asleep": f"http://127.0.0.1:{free_port()}"}, hold_seconds=0)
    router.default = lambda exchange: exchange.stream(b"data: {}\n\n")
    health = ask(replica, path="/health", method="GET")
    responses = [
        ask(replica),
        ask(replica, path="/v1/models", method="GET"),
        ask(replica, key="wrong"),
        ask(replica, b"{"),
        ask(replica, {"model": "nope"}),
        ask(replica, {"model": "asleep"}),
    ]
    assert [response.status for response in responses] == [200, 200, 401, 400, 404, 503]
    assert all(f"status={response.status}" in line_of(replica, response) for response in responses)
    assert "error=no_ready_engine" in line_of(replica, responses[-1])
    others = [health, ask(replica, Expect="nothing")]
    assert len({re.fullmatch(MADE, each.headers["X-Request-Id"])[0] for each in (*others, *responses)}) == 8
    assert health.headers["X-Request-Id"] not in replica.log()


def test_users_text_stays_one_field_of_one_line(replica, router, route):
    name = 'a\n\x1b[2J" status=500'
    route({name: router.url})
    assert r' model="a\n\u001b[2J\" status=500" key=alice status=200 ' in line_of(
        replica, ask(replica, {"model": name})
    )
    with raw(replica, b'GET /%0a"x=1?key=secret HTTP/1.1\r\nHost: x\r\n\r\n') as sock:
        line = line_of(replica, response_on(sock))
    assert line.startswith(r'method=GET path="/%0a\"x=1" status=401 ')
