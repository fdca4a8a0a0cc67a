from testbed.drivers.prometheus import Prometheus
from testbed.waiting import wait_for
from tests.endpoint.servers import KEY, ask

WHOLE = b'{"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5, "details": {"cached": 1}}}'


def test_requests_errors_first_tokens_and_tokens_are_counted_by_model_and_key(start_replica, router):
    replica = start_replica(keys={"alice": KEY, "bob": "bobs"})
    router.scripts = [
        lambda exchange: exchange.answer(body=WHOLE),
        lambda exchange: exchange.stream(b'data: {"usage": null}\n\n', b"data: " + WHOLE[:30], WHOLE[30:] + b"\n\n"),
        lambda exchange: exchange.stream(b"data: {}\n\n", b'data: {"error": {"code": 500}}\n\ndata: [DONE]\n\n'),
        lambda exchange: exchange.answer(400),
    ]
    for key in (KEY, "bobs", "bobs", "bobs"):
        ask(replica, key=key)
    for number in range(5):
        ask(replica, {"model": f"made-up-{number}"})
        ask(replica, key=f"made-up-{number}")
        ask(replica, path=f"/made-up-{number}")
    wait_for(lambda: replica.metric("requests_total") == 19, "every request to be counted")

    ours = {"namespace": "ns", "pool": "chat", "model": "m"}
    for key in ("alice", "bob"):
        assert replica.metric("tokens_total", type="prompt", key=key, estimated="false", **ours) == 3
        assert replica.metric("tokens_total", type="completion", key=key, estimated="false", **ours) == 5
    assert replica.metric("requests_total", key="bob", code="200", **ours) == 2
    assert replica.metric("time_to_first_token_seconds_count", key="bob", **ours) == 2
    assert replica.metric("errors_total", key="bob", reason="engine_error", **ours) == 1
    assert replica.metric("errors_total", key="bob", reason="engine_refused", **ours) == 1
    assert replica.metric("requests_in_flight") == 0
    # What clients made up is counted, under labels that they did not choose.
    assert replica.metric("errors_total", model="", key="alice", reason="model_not_found") == 5
    assert replica.metric("errors_total", model="", key="alice", reason="unknown_url") == 5
    assert replica.metric("errors_total", model="", key="", reason="invalid_api_key") == 5


def test_the_real_prometheus_fills_every_panel_of_the_dashboards_row(replica, router, route, tmp_path):
    route({"m": router.url, "asleep": "http://127.0.0.1:1"}, hold_seconds=0)
    router.default = lambda exchange: exchange.stream(b"data: " + WHOLE + b"\n\n")
    assert [ask(replica, {"model": model}).status for model in ("m", "asleep")] == [200, 503]
    with Prometheus(tmp_path, replica.admin_url.removeprefix("http://")) as prometheus:
        prometheus.check_panels(row="Endpoints")
