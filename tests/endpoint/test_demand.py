import contextlib
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.cluster.control_plane import free_port
from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.servers import Router, ask, connect, send
from workerpool.api.endpoint_table import AWAIT_SECONDS, Demand, Route


def test_traffic_needs_the_operators_token_and_is_not_on_the_public_port(replica):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        replica.traffic(token="guess")
    assert ask(replica, path="/traffic", method="GET").status == 404


def test_demand_is_counted_under_the_models_name_from_arrival_to_the_end_of_the_stream(start_replica, router):
    replica, port = start_replica(), free_port()
    own = Route(model="qwen", url=f"http://127.0.0.1:{port}")
    replica.push(table({"org/Qwen": own, "lora": own.model_copy(update={"send_as": "lora-1"}), "m": router.url}, 2))
    assert replica.traffic().demand == {"m": Demand(), "qwen": Demand()}

    def demand():
        return replica.traffic().demand["qwen"]

    started = time.monotonic()
    clients = [send(connect(replica), {"model": name}) for name in ("org/Qwen", "lora")]
    wait_for(lambda: demand().held == 2, "both to be held")
    both_in = time.monotonic()
    assert (demand().in_flight, demand().arrivals) == (2, 2)
    with Router(port) as woken:
        woken.default = lambda exchange: (exchange.begin_stream(), exchange.chunk(b"\n"), exchange.wait_for_hang_up())
        streams = [client.getresponse() for client in clients]
        at_least = 2 * (time.monotonic() - both_in)
        assert (demand().in_flight, demand().held, demand().arrivals) == (2, 0, 2)
        assert demand().request_seconds >= at_least
        for each in (*streams, *clients):
            each.close()
        wait_for(lambda: not demand().in_flight, "both to end")
    ended = demand()
    assert at_least <= ended.request_seconds <= 2 * (time.monotonic() - started)
    assert ask(replica, {"model": "unknown"}).status == 404
    assert replica.traffic().demand == {"m": Demand(), "qwen": ended}


def test_a_poll_waits_for_a_request_to_its_own_model_only(replica, router, route):
    route({"m": router.url, "asleep": f"http://127.0.0.1:{free_port()}", "idle": router.url})
    with ThreadPoolExecutor() as threads:
        started = time.monotonic()
        idle, asleep = (threads.submit(replica.traffic, model) for model in ("idle", "asleep"))
        assert ask(replica).status == 200
        with contextlib.closing(send(connect(replica), {"model": "asleep"})):
            assert asleep.result().demand["asleep"].in_flight == 1
            assert replica.traffic("asleep").demand["asleep"].in_flight == 1
            assert not idle.done()
        assert idle.result().demand["idle"] == Demand()
        assert time.monotonic() - started >= AWAIT_SECONDS - 0.1
