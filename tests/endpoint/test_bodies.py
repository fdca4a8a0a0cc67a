import contextlib
import gzip
import json

import pytest

from testbed.waiting import wait_for
from tests.endpoint.servers import ask, connect, error_of, head, raw, response_on, send


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_json"),
        (b'{"model": "m"', "invalid_json"),
        (b'{"model": "m"} {"model": "other"}', "invalid_json"),
        (b'{"model": "m", "messages": [1,]}', "invalid_json"),
        (b'{"model": "\xff"}', "invalid_json"),
        pytest.param(b'{"model": "m", "x": ' + b"[" * 1_000_000, "invalid_json", id="deep"),
        (b"{}", "invalid_model"),
        (b'[{"model": "m"}]', "invalid_model"),
        (b'{"model": ["m"]}', "invalid_model"),
        (b'{"model": "other", "model": "m"}', "invalid_model"),
        (b'{"model": "m", "mod\\u0065l": "m"}', "invalid_model"),
    ],
)
def test_a_bad_body_gets_400(replica, router, body, code):
    assert error_of(ask(replica, body)) == (400, code)
    assert not router.requests


def test_a_compressed_body_is_refused_by_the_name_of_its_encoding(replica):
    refused = ask(replica, gzip.compress(b'{"model": "m"}'), Content_Encoding="gzip")
    assert (error_of(refused), refused.headers["Accept-Encoding"]) == ((415, "unsupported_encoding"), "identity")
    assert b"`gzip`" in refused.data
    assert ask(replica, Content_Encoding="Identity").status == 200


def test_a_body_that_is_announced_as_too_large_is_refused_before_it_is_sent(replica):
    with raw(replica, head(Content_Length=10**12)) as sock:
        assert error_of(response_on(sock)) == (413, "request_too_large")


def test_oversized_and_deeply_structured_bodies_leave_memory_flat(replica, router):
    crowded = b'{"model": "m", "x": [' + b"[]," * 1_300_000 + b"[]]}"  # Over 80 MB as Python's lists
    before = replica.megabytes()
    for _ in range(5):
        assert ask(replica, crowded).status == 200
        with raw(replica, head(Transfer_Encoding="chunked")) as sock:
            for _ in range(20):
                sock.sendall(b"%x\r\n%b\r\n" % (2**20, b" " * 2**20))
            assert error_of(response_on(sock)) == (413, "request_too_large")
    assert replica.megabytes() - before < 20


def test_a_body_that_stops_arriving_gets_408(replica):
    with raw(replica, head(Content_Length=100) + b"{") as sock:
        assert error_of(response_on(sock)) == (408, "request_timeout")


def test_bodies_count_against_a_shared_limit_only_until_their_replies_begin(start_replica, router):
    replica = start_replica("--max-buffered-bytes=3000000", "--max-requests=31")
    large = json.dumps({"model": "m", "prompt": "x" * 2_000_000}).encode()
    router.scripts = [lambda exchange: exchange.wait_for_hang_up()]
    with contextlib.closing(send(connect(replica), large)):
        wait_for(lambda: router.requests, "the first request")
        assert error_of(ask(replica, large)) == (503, "overloaded")
    wait_for(lambda: router.hang_ups, "the first request to end")

    router.default = lambda exchange: (exchange.begin_stream(), exchange.chunk(b"x"), exchange.wait_for_hang_up())
    before = replica.megabytes()
    streams = [send(connect(replica), large).getresponse() for _ in range(31)]
    assert {stream.status for stream in streams} == {200}
    assert replica.megabytes() - before < 20
    assert error_of(ask(replica)) == (503, "overloaded")
