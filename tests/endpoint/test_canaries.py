import contextlib
import http.client
import itertools
import json
import threading
import time

import pytest

from testbed.cluster.control_plane import free_port
from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.servers import CHAT, Router, ask, connect, error_of, no_engine, send
from tests.endpoint.test_adapters import vllm_lacks
from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, CanaryRoute, Comparison, Demand, Route
from workerpool.endpoint.conversations import SHARED_AFTER_REPEATS
from workerpool.endpoint.probes import INTERVAL_SECONDS, MAX_UNANSWERED
from workerpool.endpoint.releases import Split

EVENT = b'data: {"choices": []}\n\n'


def with_canary(stable_url, canary_url, share=1.0, send_as=None, **fields):
    canary = CanaryRoute(**{"release": "r", "url": canary_url, "share": share, **fields})
    return Route(model="m", url=stable_url, send_as=send_as, canary=canary)


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def counts(replica, probes=False):
    """The requests and errors of the stable revision, and those of the canary."""
    comparison = replica.traffic().comparisons["r"]
    both = (comparison.stable_probes, comparison.canary_probes) if probes else (comparison.stable, comparison.canary)
    return tuple((results.requests, results.errors) for results in both)


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 1 / 3, 0.5, 0.9, 1])
def test_the_share_is_exact_to_one_request_at_every_moment(share):
    split = Split()
    totals = itertools.accumulate(split.picks(share) for _ in range(5000))
    assert all(abs(picked - share * sent) <= 1.000001 for sent, picked in enumerate(totals, 1))


def test_a_client_that_takes_turns_between_two_kinds_of_request_gives_the_canary_both():
    split = Split()
    picks = [split.picks(0.5) for _ in range(2000)]
    assert 350 < sum(picks[::2]) < 650


def test_each_route_sends_its_share_and_results_last_as_long_as_the_release(replica, router, canary, route):
    lora = with_canary(router.url, canary.url, 0.5, "lora-1")
    lora = lora.model_copy(update={"canary": lora.canary.model_copy(update={"send_as": "m:lora-1"})})
    routes = {"m": with_canary(router.url, canary.url, 0.25), "lora": lora}
    for _ in range(2):
        route(routes)
        for _ in range(10):
            assert {ask(replica, {"model": name}).status for name in routes} == {200}
    asked = [[json.loads(request.body)["model"] for request in each.requests] for each in (router, canary)]
    assert sorted(asked[0]) == ["lora-1"] * 10 + ["m"] * 15
    assert sorted(asked[1]) == ["m"] * 5 + ["m:lora-1"] * 10
    assert counts(replica) == ((25, 0), (15, 0))
    route({"m": with_canary(router.url, canary.url, release="next")})
    comparisons = replica.traffic().comparisons
    assert comparisons == {"next": Comparison(seconds=comparisons["next"].seconds)}


def test_a_request_is_crowded_only_while_another_is_in_flight_at_its_revision(replica, router, canary, route):
    def counted():
        return replica.traffic().comparisons["r"].canary

    def ask_and_count():
        before = counted().requests
        assert ask(replica, path="/v1/embeddings").status == 200
        wait_for(lambda: counted().requests > before, "it to count")
        return counted()

    route({"m": with_canary(router.url, canary.url, part_of_cells=0.5)})
    answer = canary.default
    router.default = canary.default = lambda exchange: exchange.answer(400)
    assert ask(replica).status == 400
    canary.default = answer
    for _ in range(2 * SHARED_AFTER_REPEATS):  # Until then, a request may go untimed.
        ask_and_count()
    wait_for(lambda: ask_and_count().first_token, "a request to be timed")
    assert not counted().crowded

    may_answer = threading.Event()
    canary.default = lambda exchange: (may_answer.wait(60), exchange.answer())
    sent = len(canary.requests)
    with contextlib.closing(send(connect(replica))) as connection:
        wait_for(lambda: len(canary.requests) > sent, "it to reach the canary")
        canary.default = answer
        assert sum(ask_and_count().crowded.values()) == 1
        before = counted().requests
        may_answer.set()
        connection.getresponse().read()
    wait_for(lambda: counted().requests > before, "it to count")
    assert sum(ask_and_count().crowded.values()) == 1


@pytest.mark.parametrize(
    ("script", "counted"),
    [
        (no_engine, (0, 0)),
        (lambda exchange: exchange.answer(*vllm_lacks("lora-1")), (0, 0)),
        (lambda exchange: exchange.hang_up(), (1, 1)),
        (lambda exchange: exchange.answer(502), (1, 1)),
        (lambda exchange: exchange.answer(500, b'{"error": "its own"}'), (1, 1)),
        (lambda exchange: exchange.answer(401), (1, 1)),
        (lambda exchange: exchange.answer(400), (1, 1)),
    ],
    ids=["no engine", "no adapter", "hang-up", "502", "500", "401", "400"],
)
def test_what_the_canary_cannot_take_goes_to_the_stable_revision(replica, router, canary, route, script, counted):
    route({"m": with_canary(router.url, canary.url, send_as="lora-1")})
    canary.default = script
    assert ask(replica).data == b'{"answer": 42}'
    assert len(canary.requests) == 1
    assert counts(replica) == ((0, 0), counted)


def test_a_cut_stream_is_an_error_and_one_that_its_client_leaves_is_not(replica, router, canary, route):
    route({"m": with_canary(router.url, canary.url)})
    canary.scripts = [
        lambda exchange: (exchange.begin_stream(), exchange.chunk(EVENT), exchange.hang_up()),
        lambda exchange: (exchange.begin_stream(), exchange.chunk(EVENT), exchange.wait_for_hang_up()),
    ]
    with pytest.raises(http.client.IncompleteRead):
        ask(replica)
    with contextlib.closing(send(connect(replica))) as leaving:
        leaving.getresponse().close()
    wait_for(lambda: counts(replica) == ((0, 0), (2, 1)), "the client that left to count as no error")


def test_a_request_counts_once_at_the_stable_revision_however_often_it_is_tried(replica, router, canary, route):
    route({"m": with_canary(router.url, canary.url, 0)})
    router.scripts = [lambda exchange: exchange.hang_up()] * 2
    assert ask(replica).status == 200
    assert counts(replica) == ((1, 1), (0, 0))


def test_while_the_stable_revision_has_no_engine_the_canary_takes_what_is_held(replica, route):
    port = free_port()
    route({"m": with_canary(nowhere(), f"http://127.0.0.1:{port}", 0)})
    held = send(connect(replica))
    wait_for(lambda: replica.metric("requests_held") == 1, "it to be held")
    with Router(port):
        assert (held.getresponse().status, ask(replica).status) == (200, 200)
    assert counts(replica)[1] == (0, 0)  # They are not its share.


def test_a_request_that_keeps_breaking_the_canary_waits_for_the_stable_revision(replica, canary, route):
    route({"m": with_canary(nowhere(), canary.url)}, hold_seconds=3)
    canary.default = lambda exchange: exchange.hang_up()
    assert error_of(ask(replica)) == (503, "no_ready_engine")
    assert len(canary.requests) <= 3
    assert counts(replica) == ((0, 0), (1, 1))


def seconds(histogram):
    return [2 ** (bucket / BUCKETS_PER_DOUBLING) for bucket, count in histogram.items() for _ in range(count)]


def test_probes_go_alike_to_both_revisions_and_are_no_demand_and_time_a_slow_canary(start_replica, router, canary):
    def takes(pause):
        def script(exchange):
            time.sleep(pause)
            exchange.begin_stream()
            for data in (EVENT, EVENT, b""):
                exchange.chunk(data)
                time.sleep(pause)

        return script

    replica = start_replica()
    (replica.engine_keys / "m").write_text("own")
    router.default, canary.default = takes(0.02), takes(0.3)
    probed = with_canary(router.url, canary.url, probe=True)
    replica.push(table({"lora": probed.model_copy(update={"send_as": "lora-1"}), "m": probed}, 2))
    wait_for(lambda: len(seconds(replica.traffic().comparisons["r"].canary_probes.between_tokens)) >= 3, "latencies")
    replica.push(table({"m": with_canary(router.url, canary.url)}, 3))

    traffic = replica.traffic()
    stable, new = traffic.comparisons["r"].stable_probes, traffic.comparisons["r"].canary_probes
    assert (stable.errors, new.errors, counts(replica)) == (0, 0, ((0, 0), (0, 0)))
    assert min(seconds(new.first_token)) > 0.28
    assert min(seconds(stable.first_token)) < 0.28
    assert len(seconds(new.first_token)) <= new.requests - 3
    assert traffic.demand == {"m": Demand()}
    assert replica.metric("requests_total") == 0
    assert {request.body for request in canary.requests[:3]} < {request.body for request in router.requests}
    last = canary.requests[-1]
    assert (last.path, last.headers["Authorization"], json.loads(last.body)["model"]) == (CHAT, "Bearer own", "m")
    time.sleep(3 * INTERVAL_SECONDS)  # Nothing can be waited for to show that the probes have stopped.
    later = replica.traffic().comparisons["r"]
    assert (later.stable_probes, later.canary_probes) == (stable, new)


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/embeddings", "/v1/rerank"])
def test_probes_use_what_the_stable_revision_answers_and_the_canary_must_too(replica, router, canary, route, path):
    router.default = lambda exchange: exchange.answer(200 if exchange.path == path else 400)
    canary.default = lambda exchange: exchange.answer(400)
    route({"m": with_canary(router.url, canary.url, probe=True)})
    wait_for(lambda: min(counts(replica, probes=True))[0] >= 2, "probes")
    (_, stable_errors), (requests, errors) = counts(replica, probes=True)
    assert (stable_errors, errors) == (0, requests)
    assert {request.path for request in canary.requests} == {path}


def test_a_canary_that_repairs_a_broken_revision_is_probed_too(replica, router, canary, route):
    router.default = lambda exchange: exchange.answer(500)
    route({"m": with_canary(router.url, canary.url, probe=True)})
    wait_for(lambda: min(counts(replica, probes=True))[0] >= 2, "probes")
    (requests, errors), (_, canary_errors) = counts(replica, probes=True)
    assert (errors, canary_errors) == (requests, 0)


def test_probes_of_a_hung_canary_do_not_pile_up_and_time_out_as_errors(start_replica, router, canary):
    replica = start_replica("--probe-timeout-seconds=6")
    canary.default = lambda exchange: exchange.wait_for_hang_up()
    replica.push(table({"m": with_canary(router.url, canary.url, probe=True)}, 2))
    most = 0

    def timed_out():
        nonlocal most
        most = max(most, len(canary.requests) - len(canary.hang_ups))
        return canary.hang_ups

    wait_for(timed_out, "a probe to time out")
    assert 0 < most <= MAX_UNANSWERED
    requests, errors = counts(replica, probes=True)[1]
    assert requests == errors > 0


def test_a_revision_that_goes_on_having_no_engine_fails_its_probes(start_replica, router):
    replica = start_replica("--probe-timeout-seconds=2")
    replica.push(table({"m": with_canary(nowhere(), router.url, probe=True)}, 2))
    wait_for(lambda: counts(replica, probes=True)[0][1], "a probe to fail")
    (requests, errors), (answered, _) = counts(replica, probes=True)
    assert requests == errors < answered
