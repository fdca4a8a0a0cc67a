"""Sends a real guard damaged and smuggled requests, and has another parser read what reaches the program.

WORKERPOOL_FUZZ_CASES sets the number of cases, which is also their seed.
"""

import contextlib
import os
import random
import re
import select
import socket

import h11

from tests.guard.program import PATIENCE, accept, connect, head, read_all
from workerpool.api.guard import AccessPolicy

CASES = int(os.environ.get("WORKERPOOL_FUZZ_CASES", 3000))
ADMIN = head("POST /update_weights", "Content-Length: 0")
CHAT = "POST /v1/chat/completions"
SEEDS = [
    ADMIN,
    head("GET /health") + ADMIN,
    head("GET /health", f"Content-Length: {len(ADMIN)}") + ADMIN,
    head("GET /health/../update_weights"),
    head("GET http://engine/health"),
    head("GET /v1/models/a?b=c"),
    head(CHAT, "Content-Length: 2") + b"{}" + ADMIN,
    head(CHAT, f"Content-Length: {len(ADMIN)}") + ADMIN,
    head(CHAT, "Transfer-Encoding: chunked") + b"2;a=b\r\n{}\r\n0\r\nTrailer: 1\r\n\r\n" + ADMIN,
    head(CHAT, "Content-Length: 5", "Transfer-Encoding: chunked") + b"0\r\n\r\n" + ADMIN,
    head(CHAT, "Connection: Upgrade", "Upgrade: h2c", "Content-Length: 2") + b"{}" + ADMIN,
    head(CHAT, "Upgrade: h2c", "Connection: keep-alive") + ADMIN,
    b"GET /health HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + ADMIN,
]
WORDS = [
    *(b"\r\n", b"\r", b"\n", b"\r\n ", b" ", b"\t", b"\0", b"\x0b", b"\x85", b"\xff", b":", b",", b";", b"+", b"0"),
    *(b"/", b"..", b"%2e", b"%2f", b"?", b"#", b"@", b"\\", b"/update_weights", b"chunked", b"identity"),
    *(b"Content-Length: 0\r\n", b"Transfer-Encoding: chunked\r\n", b"Connection: keep-alive\r\n", b"Host: a/b?\r\n"),
    *(b"X-Workerpool-Key:\r\n", b"Upgrade: h2c\r\n", b"Connection: upgrade\r\n"),
]
OPEN = re.compile(rb"GET /health|GET /v1/models(/\w[\w.:-]*){0,2}|POST /v1/chat/completions")


def damaged(chooser):
    data = bytearray(chooser.choice(SEEDS))
    for _ in range(chooser.randrange(4)):
        lines = [found.end() for found in re.finditer(rb"\r\n", data)]
        place = chooser.choice(lines) if lines and chooser.random() < 0.4 else chooser.randrange(len(data) + 1)
        data[place : place + chooser.choice((0, 0, 1, 2))] = chooser.choice([*WORDS, b"", chooser.randbytes(1)])
    return bytes(data)


def what_arrives(guard, program, data, split):
    with connect(guard) as caller:
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            caller.sendall(data[:split])
            caller.sendall(data[split:])
            caller.shutdown(socket.SHUT_WR)
        assert select.select([program, caller], [], [], PATIENCE)[0], data
        if not select.select([program], [], [], 0)[0]:
            return b""
        with accept(program) as served:
            return read_all(served)


def assert_is_one_open_request(arrived):
    first, _, _ = arrived.partition(b"\r\n\r\n")
    assert not re.search(rb"\r(?!\n)|(?<!\r)\n|\n[ \t]|\0", first)
    parser = h11.Connection(h11.SERVER)
    # It refuses HTTP/1.1 without a Host, which the guard leaves to the program.
    parser.receive_data(arrived if b"\r\nhost:" in first else arrived.replace(b"\r\n", b"\r\nhost: a\r\n", 1))
    request = parser.next_event()
    assert OPEN.fullmatch(b"%b %b" % (request.method, request.target.partition(b"?")[0]))
    assert [value for name, value in request.headers if name in (b"connection", b"upgrade")] == [b"close"]
    while isinstance(event := parser.next_event(), h11.Data):
        assert request.method == b"POST"
    assert event is h11.NEED_DATA or parser.trailing_data[0] == b""


def test_nothing_but_one_open_request_reaches_the_program(guard, program):
    guard.set_policy(AccessPolicy(anonymous_inference=True))
    chooser = random.Random(CASES)
    passed = 0
    for _ in range(CASES):
        data = damaged(chooser)
        arrived = what_arrives(guard, program, data, chooser.randrange(len(data) + 1))
        if not arrived:
            continue
        passed += 1
        try:
            assert_is_one_open_request(arrived)
        except (AssertionError, h11.ProtocolError) as error:
            raise AssertionError(f"{data!r} arrived as {arrived!r}") from error
    assert CASES / 10 < passed < CASES * 9 / 10
