import pytest

from testbed.cluster.control_plane import free_port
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
