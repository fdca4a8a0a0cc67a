"""The guard as a process, between two sockets."""

import contextlib
import hashlib
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed.cluster.control_plane import free_port
from testbed.drivers.guard import ADDRESS, POOL_KEY
from testbed.waiting import wait_for
from tests.guard.program import OK, PATIENCE, TRAINER, WITH_KEY, accept, connect, head, read_all, read_until
from workerpool.api.guard import OUTBOUND, AccessPolicy

END = b"\r\n\r\n"
MEGABYTE = bytes(range(256)) * 4096
WEBSOCKET = ("Connection: Upgrade", "Upgrade: websocket")


def peak_megabytes(guard):
    status = Path(f"/proc/{guard.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def test_a_stream_is_passed_on_as_it_comes_and_the_program_never_sees_the_key(guard, program):
    with connect(guard) as caller:
        caller.sendall(head("POST /anything?a=%2F", WITH_KEY, "Content-Length: 2") + b"{}")
        with accept(program) as served:
            request = read_until(served, b"{}")
            assert request == b"POST /anything?a=%2F HTTP/1.1\r\nhost: engine\r\ncontent-length: 2\r\n\r\n{}"
            for piece in (b"HTTP/1.1 200 OK\r\n\r\n", b"data: 1\n\n", b"data: 2\n\n"):
                served.sendall(piece)
                assert read_until(caller, piece) == piece
        assert caller.recv(1) == b""


def test_each_request_on_a_connection_is_judged(guard, program):
    with connect(guard) as caller:
        caller.sendall(head("POST /first", WITH_KEY))
        with accept(program) as served:
            read_until(served, END)
            served.sendall(OK)
            read_until(caller, b"ok")
            caller.sendall(head("POST /second"))
            assert read_all(caller).startswith(b"HTTP/1.1 401")
            assert read_all(served) == b""


def test_a_stranger_gets_one_request_on_a_connection(guard, program):
    with connect(guard) as caller:
        caller.sendall(head("GET /health") + head("GET /health"))
        caller.shutdown(socket.SHUT_WR)
        with accept(program) as served:
            assert read_all(served) == b"GET /health HTTP/1.1\r\nhost: engine\r\nconnection: close\r\n\r\n"
            served.sendall(OK)
        assert read_all(caller) == OK


def test_a_refusal_arrives_although_its_body_is_still_being_sent(guard):
    with connect(guard) as caller:
        caller.sendall(head("POST /v1/completions", "Content-Length: 100000") + bytes(100_000))
        answer = read_all(caller)
    assert answer.startswith(b"HTTP/1.1 401") and b"add 127.0.0.8 to spec.access.from" in answer


@pytest.mark.parametrize("headers", [[WITH_KEY], []], ids=["with the key", "anonymous"])
def test_a_caller_that_leaves_cancels_its_request(guard, program, headers):
    guard.set_policy(AccessPolicy(anonymous_inference=True))
    with connect(guard) as caller:
        caller.sendall(head("POST /v1/completions", *headers))
        served = accept(program)
        read_until(served, END)
    with served:
        assert read_all(served) == b""


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_gigabyte_passes_to_a_slower_reader_in_flat_memory(guard, program, direction):
    def send(connection):
        for _ in range(1024):
            connection.sendall(MEGABYTE)

    before = peak_megabytes(guard)
    with connect(guard) as caller, ThreadPoolExecutor() as threads:
        length = 2**30 if direction == "upload" else 0
        caller.sendall(head("POST /update", WITH_KEY, f"Content-Length: {length}"))
        with accept(program) as served:
            read_until(served, END)
            sender, receiver = (caller, served) if direction == "upload" else (served, caller)
            sending = threads.submit(send, sender)
            with receiver.makefile("rb") as received:
                digests = {hashlib.md5(received.read(2**20)).digest() for _ in range(1024)}
            sending.result()
    assert digests == {hashlib.md5(MEGABYTE).digest()}
    assert peak_megabytes(guard) - before < 10


@pytest.mark.parametrize(("status", "arrives"), [(b"101 Switching Protocols", b"early late"), (b"404 Not Found", b"")])
def test_a_connection_becomes_a_tunnel_only_if_the_program_grants_the_upgrade(guard, program, status, arrives):
    guard.set_policy(AccessPolicy(anonymous_inference=True))
    with connect(guard) as caller:
        caller.sendall(head("GET /v1/realtime", *WEBSOCKET) + b"early")
        with accept(program) as served:
            assert read_until(served, END).endswith(b"upgrade: websocket\r\nconnection: upgrade\r\n\r\n")
            served.sendall(b"HTTP/1.1 " + status + END)
            read_until(caller, END)
            caller.sendall(b" late")
            caller.shutdown(socket.SHUT_WR)
            assert read_all(served) == arrives


def test_an_offer_of_http2_is_dropped_and_its_request_served(guard, program):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEA")
    with connect(guard) as caller:
        caller.sendall(head("POST /v1/completions", WITH_KEY, *offer, "Content-Length: 2") + b"{}")
        with accept(program) as served:
            assert read_until(served, b"{}").endswith(b"host: engine\r\ncontent-length: 2\r\n\r\n{}")


def test_a_head_without_end_is_refused(guard):
    with connect(guard) as caller:
        caller.sendall(b"GET /health HTTP/1.1\r\nLong: " + b"a" * 70_000)
        assert read_all(caller).startswith(b"HTTP/1.1 400")


def test_while_the_program_is_down_a_caller_is_reset_unless_it_asks_to_be_told(guard, program):
    program.close()
    with connect(guard) as caller:
        caller.sendall(head("GET /health"))
        with pytest.raises(ConnectionResetError):
            caller.recv(1)
    with connect(guard) as caller:
        caller.sendall(head("GET /health", "X-Workerpool-If-Down: answer"))
        assert read_all(caller).startswith(b"HTTP/1.1 503 Service Unavailable\r\nX-Workerpool-Down: true\r\n")


def test_a_trainer_that_calls_before_its_address_is_known_waits_for_it(guard, program):
    guard.set_policy(AccessPolicy(expects_trusted=True))
    with connect(guard, TRAINER) as early, connect(guard) as later:
        early.sendall(head("POST /update"))
        later.sendall(head("GET /health"))
        with accept(program) as served:
            assert read_until(served, END).startswith(b"GET /health")
        guard.set_policy(AccessPolicy(trusted=(TRAINER,), expects_trusted=True))
        with accept(program) as served:
            assert read_until(served, END).startswith(b"POST /update")


def test_a_replaced_key_stops_working_without_a_restart(guard, program):
    def status():
        with connect(guard) as caller:
            caller.sendall(head("POST /update", WITH_KEY, "X-Workerpool-If-Down: answer"))
            return int(read_all(caller).split()[1])

    program.close()
    assert status() == 503
    guard.key_file.write_text("a-new-key")
    wait_for(lambda: status() == 401, "the old key to be refused", PATIENCE)


def test_a_routers_calls_go_out_with_the_key_each_to_its_own_engine(start_guard):
    guard = start_guard("--outbound")
    with connect(guard, "127.0.0.1", OUTBOUND) as router, contextlib.ExitStack() as still_open:
        for _ in range(2):
            with socket.create_server(("127.0.0.5", free_port())) as engine:
                router.sendall(head(f"GET http://127.0.0.5:{engine.getsockname()[1]}/server_info"))
                served = still_open.enter_context(accept(engine))
            request = read_until(served, END)
            assert request.startswith(b"GET /server_info HTTP/1.1") and POOL_KEY.encode() in request
            served.sendall(OK)
            read_until(router, b"ok")


def test_a_guard_says_what_to_do_if_its_program_listens_on_every_address():
    with socket.create_server(("0.0.0.0", free_port())) as taken:
        flags = [f"--address={ADDRESS}", f"--port={taken.getsockname()[1]}", "--key=none", "--policy=none"]
        done = subprocess.run([sys.executable, "-m", "workerpool.guard", *flags], capture_output=True, text=True)
    assert done.returncode == 1 and "must listen on 127.0.0.1" in done.stderr
