import resource
import select

import pytest

from testbed.cluster.control_plane import free_port
from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.servers import Router, ask, connect, error_of, no_engine, send


@pytest.fixture
def port(replica, route, router):
    """Where the model `asleep` is sent. Nothing listens there yet, as at a Service with no ready pod."""
    port = free_port()
    route({"m": router.url, "asleep": f"http://127.0.0.1:{port}"})
    return port


def hold(replica, count, prompt=""):
    connections = [send(connect(replica), {"model": "asleep", "prompt": prompt}) for _ in range(count)]
    wait_for(lambda: replica.metric("requests_held", model="asleep", key="alice") == count, "them to be held")
    return connections


def test_held_requests_are_answered_once_there_is_an_engine_and_hold_up_no_other_model(replica, port):
    *waiting, leaving = hold(replica, 8)
    assert ask(replica).status == 200
    leaving.close()
    wait_for(lambda: replica.metric("requests_held") == 7, "the client that left to be let go")
    with Router(port) as woken:
        assert [connection.getresponse().status for connection in waiting] == [200] * 7
    assert len(woken.requests) == 7
    assert replica.metric("requests_held") == 0


def test_a_router_that_is_up_without_engines_is_waited_for_too(replica, router):
    router.scripts = [no_engine] * 4
    assert ask(replica).status == 200
    assert len(router.requests) == 5


@pytest.mark.parametrize(("count", "size"), [(8, 0), (2, 400_000)], ids=["count", "size"])
def test_a_request_past_the_limits_gets_503_and_those_that_are_held_stay(replica, port, count, size):
    held = hold(replica, count, "x" * size)
    refused = ask(replica, {"model": "asleep", "prompt": "x" * size})
    assert (error_of(refused), refused.headers["Retry-After"]) == ((503, "hold_full"), "5")
    with Router(port):
        assert {connection.getresponse().status for connection in held} == {200}


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_request_is_held_for_hold_seconds_at_most(replica, route, seconds):
    route({"m": f"http://127.0.0.1:{free_port()}"}, hold_seconds=seconds)
    refused = ask(replica)
    assert (error_of(refused), refused.headers["Retry-After"]) == ((503, "no_ready_engine"), "5")


def test_a_held_request_whose_model_is_removed_gets_404(replica, route, port):
    [held] = hold(replica, 1)
    route({})
    assert error_of(held.getresponse()) == (404, "model_not_found")


KEYS = {"alice": "a", "bob": "b"}


def answered(connections):
    waiting = select.poll()
    for connection in connections:
        waiting.register(connection.sock, select.POLLIN)
    ready = {number for number, _ in waiting.poll(0)}
    return [connection for connection in connections if connection.sock.fileno() in ready]


@pytest.mark.parametrize(
    ("model", "key", "count", "size"),
    [("other", "a", 1100, 0), ("m", "b", 70, 2**20)],
    ids=["another model by count", "another key by size"],
)
def test_no_model_or_key_uses_up_the_room_in_which_others_are_held(start_replica, model, key, count, size):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    replica, ports = start_replica(keys=KEYS), {"m": free_port(), "other": free_port()}
    replica.push(table({name: f"http://127.0.0.1:{port}" for name, port in ports.items()}, 2, hold_seconds=300))

    def held_or_refused(total):
        return replica.metric("requests_held") + replica.metric("errors_total", reason="hold_full") == total

    flood = [send(connect(replica), {"model": "m", "prompt": "x" * size}, key="a") for _ in range(count)]
    wait_for(lambda: held_or_refused(count), "the room to be full", 120)
    full = replica.metric("requests_held")
    later = [send(connect(replica), {"model": model, "prompt": "x" * size}, key=key) for _ in range(20)]
    wait_for(lambda: held_or_refused(count + 20), "the others to be held", 60)
    assert (answered(later), replica.metric("requests_held")) == ([], full)
    wait_for(lambda: len(answered(flood)) == count + 20 - full, "the flood to make room")
    for connection in answered(flood):
        assert error_of(connection.getresponse()) == (503, "hold_full")
    for connection in flood:
        connection.close()
    with Router(ports[model]):
        assert {connection.getresponse().status for connection in later} == {200}


@pytest.mark.parametrize(("model", "key"), [("other", "a"), ("m", "b")], ids=["another model", "another key"])
@pytest.mark.parametrize(("limit", "size"), [("--max-requests=32", 0), ("--max-buffered-bytes=32000", 970)])
def test_nor_the_room_for_requests_in_flight(start_replica, router, model, key, limit, size):
    replica = start_replica(limit, keys=KEYS)
    replica.push(table({"m": router.url, "other": router.url}, 2))
    router.default = lambda exchange: exchange.wait_for_hang_up()
    flood = []
    while not answered(flood):
        flood.append(send(connect(replica), {"model": "m", "prompt": "x" * size}, key="a"))
        wait_for(lambda: len(router.requests) == len(flood) or answered(flood), "it to be passed on or refused")
    assert (len(flood), error_of(flood[-1].getresponse())) == (29, (503, "overloaded"))
    router.default = lambda exchange: exchange.answer()
    assert ask(replica, {"model": model, "prompt": "x" * (size - 10)}, key=key).status == 200
