"""What a client can cost before it has shown a key."""

import contextlib
import socket

import pytest

from testbed.waiting import wait_for
from tests.endpoint.servers import ask, connect, error_of, head, raw, response_on, send

UNFINISHED = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"
LONG_LINE = b"X-Filler: " + b"x" * 8000 + b"\r\n"
GOOD = head(Content_Length=14) + b'{"model": "m"}'


def is_closed(sock):
    try:
        while sock.recv(2**16, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


@pytest.fixture
def open_with():
    """Opens a connection and sends these bytes, or as many as the replica takes."""
    with contextlib.ExitStack() as stack:

        def opened(port, data):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            with contextlib.suppress(ConnectionError):
                sock.sendall(data)
            return sock

        yield opened


@pytest.mark.parametrize("port", ["public", "admin"])
def test_heads_without_end_are_closed_and_leave_memory_flat(start_replica, open_with, port):
    replica = start_replica(keys={"alice": "never sent"})
    number = replica.port if port == "public" else int(replica.admin_url.rpartition(":")[2])
    before = replica.peak_megabytes()
    sockets = [open_with(number, UNFINISHED + LONG_LINE * 120) for _ in range(560)]
    wait_for(lambda: all(map(is_closed, sockets)), "every connection to be closed")
    assert replica.peak_megabytes() - before < 60


@pytest.mark.parametrize("earlier", [0, 1], ids=["first request", "later request"])
def test_a_head_has_a_limit_on_its_size_and_on_its_time(replica, earlier):
    def answer_to(data):
        with raw(replica, GOOD * earlier) as sock:
            for _ in range(earlier):
                assert response_on(sock).read() == b'{"answer": 42}'
            sock.sendall(data)
            response = response_on(sock)
            return response.status if response.status == 200 else error_of(response)

    assert answer_to(GOOD.replace(b"Host", LONG_LINE * 4 + b"Host")) == 200
    assert answer_to(GOOD.replace(b"Host", LONG_LINE * 5 + b"Host")) == (431, "headers_too_large")
    assert answer_to(UNFINISHED) == (408, "request_timeout")


def test_a_connection_that_drips_or_says_nothing_is_closed_and_one_between_requests_stays(replica, open_with):
    kept = send(connect(replica))
    kept.getresponse().read()
    silent, dripping = open_with(replica.port, b""), open_with(replica.port, UNFINISHED + b"X-Slow: ")

    def drip():
        with contextlib.suppress(ConnectionError):
            dripping.send(b"x")
        return is_closed(dripping) and is_closed(silent)

    wait_for(drip, "both to be closed")
    assert send(kept).getresponse().status == 200


def test_past_the_limit_idle_connections_make_room_and_no_request_is_cut(start_replica, router, open_with):
    replica = start_replica("--max-connections=20", "--stall-seconds=600")
    router.scripts = [lambda exchange: exchange.wait_for_hang_up()]
    busy = open_with(replica.port, GOOD)
    wait_for(lambda: router.requests, "the request")
    idle = [open_with(replica.port, UNFINISHED) for _ in range(100)]
    assert ask(replica).status == 200
    wait_for(lambda: sum(map(is_closed, idle)) == 82, "the oldest to be closed")
    assert not is_closed(busy) and not is_closed(idle[-1])


def test_a_few_requests_may_be_pipelined_and_many_end_the_connection(replica, open_with):
    def replies(count):
        with raw(replica, GOOD * (count - 1) + GOOD.replace(b"Host", b"Connection: close\r\nHost")) as sock:
            return sock.makefile("rb").read().count(b'{"answer": 42}')

    assert (replies(3), replies(30)) == (3, 1)


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("path", ["/", "/health"])
def test_a_load_balancers_check_needs_no_key(replica, method, path):
    with raw(replica, f"{method} {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()) as sock:
        assert sock.recv(12) == b"HTTP/1.1 200"
