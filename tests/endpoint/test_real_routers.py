"""What the endpoint assumes of routers, checked against the real ones."""

import contextlib
import importlib
import json
import re
import threading
from argparse import ArgumentParser

import pytest

from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.real_routers import ADMIN_KEY, KINDS, post, serving, status_of
from tests.endpoint.servers import CHAT, Router, ask, connect, error_of, send
from tests.endpoint.test_adapters import sglang_lacks, vllm_lacks
from workerpool.api.endpoint_table import Route
from workerpool.specs.routers import sglang, vllm

PATH = "/v1/completions"
BODY = {"model": "m", "prompt": "Hello", "stream": True}


@pytest.mark.parametrize("kind", KINDS)
def test_a_router_passes_on_keys_hang_ups_and_errors_and_its_own_failure_is_tried_again(
    start_replica, router, tmp_path, kind
):
    engine, replica = router, start_replica()
    (replica.engine_keys / "m").write_text("own")

    def engine_does(script):
        engine.default = lambda exchange: script(exchange) if exchange.path == PATH else exchange.answer()

    with serving(kind, tmp_path, [engine]) as (_, url):
        replica.push(table({"m": url}, 2, hold_seconds=0))
        engine_does(lambda exchange: exchange.answer(200 if exchange.headers["Authorization"] == "Bearer own" else 400))
        wait_for(lambda: ask(replica, BODY, PATH).status == 200, "the engine to get its key")

        # A router notices that its client has gone when it has the next token to pass on.
        def endless(exchange):
            exchange.begin_stream()
            with contextlib.suppress(ConnectionError):
                while not pace.wait(0.05):
                    exchange.chunk(b"data: {}\n\n")
            engine.hang_ups.append(exchange.path)

        pace = threading.Event()
        engine_does(endless)
        with contextlib.closing(send(connect(replica), BODY, PATH)) as connection:
            assert connection.getresponse().read1().startswith(b"data:")
        wait_for(lambda: engine.hang_ups, "the engine to be hung up on")

        retries = replica.metric("retries_total")
        engine_does(lambda exchange: exchange.answer(500, b'{"error": "the engine\'s own"}'))
        own = ask(replica, BODY, PATH)
        assert (own.status, json.loads(own.data)) == (500, {"error": "the engine's own"})
        assert replica.metric("retries_total") == retries

        engine_does(lambda exchange: exchange.hang_up())
        assert error_of(ask(replica, BODY, PATH)) in {(502, "engine_failed"), (503, "no_ready_engine")}
        assert replica.metric("retries_total") > retries


def sent_to(engine):
    return [request for request in engine.requests if request.path == CHAT]


@pytest.mark.parametrize("paired", [False, True], ids=["regular", "prefill and decode"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_adapters_name_and_the_requests_id_get_through_a_router_and_so_does_an_engines_lack_of_it(
    replica, route, router, tmp_path, kind, paired
):
    send_as, lacks = ("m:lora-1", sglang_lacks("lora-1")) if kind == "sglang" else ("lora-1", vllm_lacks("lora-1"))
    whole = json.dumps({"model": send_as, "kv_transfer_params": {}}).encode()
    with Router() as prefill, serving(kind, tmp_path, [router], prefill=[prefill] * paired) as (process, url):
        route({"lora": Route(model="m", url=url, send_as=send_as)})
        prefill.default = router.default = lambda exchange: exchange.answer(200, whole)
        for engine, stream in [(router, False), (router, True), *[(prefill, False), (prefill, True)] * paired]:
            refusals = [lacks]
            engine.default = lambda exchange, left=refusals: exchange.answer(
                *(left.pop() if left and exchange.path == CHAT else (200, whole))
            )
            body = {"model": "lora", "messages": [{"role": "user", "content": "private"}], "stream": stream}
            response = ask(replica, body, X_Request_Id="followed")
            assert (response.status, refusals) == (200, [])
            assert json.loads(response.data)["model"] == "lora"
        assert {json.loads(request.body)["model"] for request in sent_to(router)} == {send_as}
        # vllm-router makes the id that pairs prefill with decode.
        ids = {request.headers["X-Request-Id"] for request in sent_to(router)}
        assert (ids == {"followed"}) == (kind == "sglang" or not paired)
        if kind == "sglang":
            wait_for(lambda: re.search(f'request_id="followed".*url={router.url}', process.log()), "its line")
    assert "INFO" in process.log()
    assert not re.search("\x1b|private", process.log())


def test_sglang_routers_log_keeps_errors_and_loses_our_polls_and_it_still_gets_its_signal(tmp_path):
    with serving("sglang", tmp_path, [], "--shutdown-grace-period-secs=1") as (process, url):
        assert [status_of(url + path, ADMIN_KEY) for path in ("/liveness", "/readiness", "/workers")] == [200, 503, 200]
        assert status_of(f"{url}/workers/nobody", ADMIN_KEY) >= 400
        wait_for(lambda: re.search("WARN.*uri=/workers/nobody", process.log()), "the failed request's line")
        assert not re.search("uri=/(liveness|readiness|workers) ", process.log())
        assert process.stop(60) == 0


def test_vllm_routers_log_has_no_key_and_no_false_alarm_and_it_still_gets_its_signal(router, tmp_path):
    with serving("vllm", tmp_path, [router], "--api-key=private", endpoint=False) as (process, url), Router() as other:
        post(f"{url}/workers", {"url": other.url})
        assert post(url + PATH, BODY)[0] == 200
        assert process.stop(60) == 0
    wait_for(lambda: "graceful shutdown" in process.log(), "its last line")
    assert not re.search("private|DEBUG|ERROR|discovery|selection", process.log())


def test_vllm_router_keeps_a_session_on_one_engine_only_if_the_id_is_kept_back(replica, route, router, tmp_path):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "session_params": {"session_id": "one"}}
    with Router() as other, serving("vllm", tmp_path, [router, other], policy="consistent_hash") as (_, url):

        def spread(hashes_request_id, **headers):
            """How many engines got the session's requests, and whether with their ids."""
            route({"m": Route(model="m", url=url, hashes_request_id=hashes_request_id)})
            router.requests.clear()
            other.requests.clear()
            assert {ask(replica, body, **headers).status for _ in range(40)} == {200}
            used = [requests for requests in (sent_to(router), sent_to(other)) if requests]
            return len(used), "X-Request-Id" in used[0][0].headers

        assert spread(False) == (2, True)
        assert spread(True) == (1, False)
        assert spread(True, X_Session_Id="one") == (1, True)


@pytest.mark.parametrize(("kind", "ours"), [("sglang", sglang.POLICIES), ("vllm", vllm.POLICIES)])
def test_the_policies_that_we_know_are_the_routers_own(kind, ours):
    importlib.import_module(f"{kind}_router.router_args").RouterArgs.add_cli_args(parser := ArgumentParser())
    [theirs] = [action.choices for action in parser._actions if action.dest == "policy"]
    assert set(theirs) == set(ours) - {"rendezvous_hash"}  # Only the binary in vllm-router's image takes that one.
