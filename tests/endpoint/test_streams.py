import contextlib
import http.client
import threading

import pytest

from testbed.waiting import wait_for
from tests.endpoint.servers import ask, connect, error_of, no_engine, send


def test_each_chunk_reaches_the_client_before_the_next_exists(replica, router):
    received = threading.Semaphore(0)

    def in_step(exchange):
        exchange.begin_stream()
        for number in range(5):
            exchange.chunk(b"data: %d\n\n" % number)
            received.acquire(timeout=60)
        exchange.chunk(b"")

    router.scripts = [in_step]
    response = send(connect(replica)).getresponse()
    assert response.headers["X-Accel-Buffering"] == "no"
    for number in range(5):
        assert response.read1() == b"data: %d\n\n" % number
        received.release()
    assert response.read() == b""


@pytest.mark.parametrize("begun", [False, True], ids=["before the reply", "in the stream"])
def test_a_client_that_leaves_ends_the_routers_request(replica, router, begun):
    def silent(exchange):
        if begun:
            exchange.begin_stream()
            exchange.chunk(b"data: 0\n\n")
        exchange.wait_for_hang_up()

    router.scripts, left = [silent], replica.metric("requests_total", code="499")
    with contextlib.closing(send(connect(replica))) as connection:
        wait_for(lambda: router.requests, "the request")
        if begun:
            connection.getresponse().read1()
    wait_for(lambda: router.hang_ups, "the router to be hung up on")
    wait_for(lambda: replica.metric("requests_total", code="499") == left + 1, "the request to be counted")
    assert len(router.requests) == 1


def test_clients_that_never_read_hold_back_the_router_and_are_cut_off_with_memory_flat(replica, router):
    sent = []

    def flood(exchange):
        exchange.begin_stream()
        count = 0
        try:
            while count < 2000:
                exchange.chunk(b"x" * 2**16)
                count += 1
        finally:
            sent.append(count * 2**16)

    router.default, sizes = flood, [replica.megabytes()]
    connections = [send(connect(replica)) for _ in range(20)]
    wait_for(lambda: sizes.append(replica.megabytes()) or len(sent) == 20, "every stream to be ended", 60)
    assert max(sent) < 10_000_000
    assert max(sizes) - sizes[0] < 15
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        connections[0].getresponse().read()


FAILURES = {
    "no answer": lambda exchange: exchange.hang_up(),
    "only headers": lambda exchange: (exchange.begin_stream(), exchange.hang_up()),
    "502": lambda exchange: exchange.answer(502),
    "an engine's 503": lambda exchange: exchange.answer(503),
    "a router's 503": no_engine,
    "a plain 500": lambda exchange: exchange.answer(500, b"Request failed: error sending request"),
    "sglang-router's 500": lambda exchange: exchange.answer(500, X_SMG_Error_Code="call_upstream_request_error"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_before_the_first_byte_is_tried_again_on_a_new_connection(replica, router, failure):
    router.scripts = [FAILURES[failure]]
    assert ask(replica).data == b'{"answer": 42}'
    first, second = router.requests
    assert first.body == second.body and first.client != second.client


def test_a_request_that_breaks_every_engine_is_given_up_after_three_attempts(replica, router):
    router.default = FAILURES["no answer"]
    assert error_of(ask(replica)) == (502, "engine_failed")
    assert len(router.requests) == 3


def test_a_stream_that_breaks_is_not_sent_again_and_does_not_look_whole(replica, router):
    begun, cut_before = threading.Event(), replica.metric("errors_total", reason="reply_cut", model="m")
    router.scripts = [lambda e: (e.begin_stream(), e.chunk(b"data: 0\n\n"), begun.wait(60), e.hang_up())]
    response = send(connect(replica)).getresponse()
    begun.set()
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    assert len(router.requests) == 1
    assert replica.metric("errors_total", reason="reply_cut", model="m") == cut_before + 1


def test_a_busy_connection_to_a_router_is_reused_and_soon_replaced(replica, router):
    def connections():
        assert ask(replica).status == 200
        return len({request.client for request in router.requests})

    wait_for(lambda: connections() == 2, "a second connection")
    assert len(router.requests) > 2
