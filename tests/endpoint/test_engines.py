"""One replica that sends straight to the engines."""

import contextlib
import json

import openai
import pytest

from testbed.cluster.control_plane import free_port
from testbed.waiting import wait_for
from tests.endpoint.engines import BOB, chat, essay, until_sent
from tests.endpoint.servers import KEY, ask, connect, error_of, send
from workerpool.api.endpoint_table import Client, Engine
from workerpool.api.guard import DOWN_HEADER, MODEL_HEADER
from workerpool.endpoint.choosing.limit import FEW_WAITING, FIRST_LIMIT


def test_a_request_arrives_byte_for_byte_and_names_the_model_that_it_is_meant_for(scene):
    [engine] = scene.engines()
    scene.serve([engine])
    body = b'{"model": "m", "prompt": [1, 2,3], "grammar": "root ::= \\"a\\"", "priority": 1.50}'
    assert ask(scene.replica, body, "/v1/completions").status == 200
    [request] = engine.requests
    assert (request.body, request.headers[MODEL_HEADER]) == (body, "m")
    assert "Authorization" not in request.headers


def test_conversations_spread_over_the_engines_and_each_turn_returns_to_its_own(scene):
    engines = scene.engines(4)
    scene.serve(engines)
    first = {topic: scene.engine_of(chat(essay(topic))) for topic in "abcdefgh"}
    assert set(first.values()) == {engine.url for engine in engines}
    for topic in "hcafbged":
        assert scene.engine_of(chat(essay(topic), "and then?")) == first[topic]
    assert all(scene.replica.traffic().reused_tokens[engine.listed().name] > 0 for engine in engines)


def test_requests_wait_while_engines_are_full_and_a_new_engine_takes_them_at_once(scene):
    old, new = scene.engines(2)
    old.hold()
    scene.serve([old], group={"max_running": 2})
    answers = [scene.later() for _ in range(6)]
    scene.until_queued(4)
    until_sent([old], 2)
    assert scene.replica.traffic().demand["m"].queued == 4
    assert ask(scene.replica, path="/v1/models", method="GET").status == 200

    scene.serve([old, new], group={"max_running": 2})
    until_sent([new], 4)
    old.finish(2)
    assert [answer.result().status for answer in answers] == [200] * 6
    assert len(old.requests) == 2


def test_counting_tokens_does_not_wait_behind_full_engines(scene):
    [engine] = scene.engines()
    engine.hold()
    scene.serve([engine], group={"max_running": 1})
    scene.later()
    until_sent([engine], 1)
    engine.scripts = [lambda exchange: exchange.answer()]
    assert ask(scene.replica, path="/tokenize").status == 200


def test_a_client_that_leaves_the_queue_never_reaches_an_engine(scene):
    [engine] = scene.engines()
    engine.hold()
    scene.serve([engine], group={"max_running": 1})
    first = scene.later(chat("first"))
    until_sent([engine], 1)
    with contextlib.closing(send(connect(scene.replica), chat("leaves"))):
        scene.until_queued(1)
    scene.until_queued(0)
    engine.finish(2)
    assert first.result().status == ask(scene.replica, chat("last")).status == 200
    assert engine.bodies() == [chat("first"), chat("last")]


def test_the_limit_follows_the_engines_gauges_up_and_down(scene):
    [engine] = scene.engines()
    engine.hold()
    engine.pages["/metrics"] = lambda: b"running %d\nwaiting 0\n" % len(engine.requests)
    scene.serve([engine])
    answers = [scene.later() for _ in range(FIRST_LIMIT + 6)]
    until_sent([engine], FIRST_LIMIT + 6)

    engine.pages["/metrics"] = b"running 8\nwaiting 62\n"
    wait_for(lambda: scene.replica.metric("engine_limit") == 8 + FEW_WAITING, "the limit to fall", 60)
    answers.append(scene.later())
    scene.until_queued(1)
    engine.finish(len(answers))
    assert {answer.result().status for answer in answers} == {200}


def test_requests_for_a_router_wait_in_the_queue_too(scene):
    router, first, second = scene.engines(3)
    router.hold()
    for engine in (first, second):
        engine.pages["/metrics"] = b"running 2\nwaiting 0\n"
    scene.service = router.url
    scene.serve([first, second], group={"max_running": 2}, has_router=True)
    answers = [scene.later() for _ in range(7)]
    scene.until_queued(3)
    until_sent([router], 4)
    router.finish(7)
    assert [answer.result().status for answer in answers] == [200] * 7
    assert not first.requests and not second.requests


def test_a_dead_engine_is_passed_over_and_used_again_when_it_returns(scene):
    [living] = scene.engines()
    port = free_port()
    dead = Engine(name="dead", url=f"http://127.0.0.1:{port}")
    scene.serve([dead, living], hold_seconds=0)
    assert {scene.engine_of(chat(essay(topic))) for topic in "abcd"} == {living.url}
    assert scene.replica.metric("engine_up", engine="dead") == 0

    scene.engines(port=port)
    wait_for(lambda: scene.replica.metric("engine_up", engine="dead"), "the engine to be found up", 60)
    assert dead.url in {scene.engine_of(chat(essay(topic))) for topic in "efgh"}


NOT_TAKEN = {
    "its program is down": lambda exchange: exchange.answer(503, **{DOWN_HEADER: "true"}),
    "it is another pool's": lambda exchange: exchange.answer(401, b'{"error": {"type": "guard"}}'),
    "it dies": lambda exchange: exchange.hang_up(),
    "it is stopping": lambda exchange: exchange.answer(503),
}


@pytest.mark.parametrize("cause", NOT_TAKEN)
def test_a_request_that_one_engine_fails_goes_to_another(scene, cause):
    failing, working = scene.engines(2)
    scene.serve([failing])
    assert scene.engine_of(chat(essay("a"))) == failing.url
    failing.default = NOT_TAKEN[cause]
    scene.serve([failing, working])
    assert scene.engine_of(chat(essay("a"))) == working.url
    assert len(failing.requests) > 1


def test_an_engines_plain_500_is_its_answer(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.answer(500, b"Internal Server Error", Content_Type="text/plain")
    scene.serve([engine])
    response = ask(scene.replica)
    assert (response.status, response.data, len(engine.requests)) == (500, b"Internal Server Error", 1)


def test_without_the_operator_an_engine_that_has_become_ready_is_found_and_one_that_drains_is_not(scene):
    starting, draining = scene.engines(2)
    scene.serve([starting.listed(state="NotReady"), draining.listed(state="Draining")])
    assert scene.engine_of(chat("hello")) == starting.url
    assert not draining.requests


def test_waiting_requests_are_held_when_their_engine_goes_and_answered_by_the_next(scene):
    old, new = scene.engines(2)
    old.hold()
    scene.serve([old], group={"max_running": 1})
    answers = [scene.later() for _ in range(3)]
    scene.until_queued(2)
    scene.serve([])
    wait_for(lambda: scene.replica.metric("requests_held") == 2, "the requests to be held", 60)
    scene.serve([new])
    old.finish()
    assert sorted(json.loads(answer.result().data)["engine"] == new.url for answer in answers) == [False, True, True]


def test_an_alias_and_a_new_served_name_reach_engines_that_know_only_the_old_name(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.answer(body=exchange.body)
    scene.serve([engine], group={"served_name": "old"}, aliases={"default": "m"})
    for name in ("default", "m"):
        assert json.loads(ask(scene.replica, chat("hi", model=name)).data) == chat("hi", model=name)
    assert engine.bodies() == [chat("hi", model="old")] * 2


def test_models_have_the_context_length_that_an_engine_gave_even_while_they_sleep(scene):
    vllm, llamacpp = scene.engines(2)
    vllm.pages["/v1/models"] = b'{"data": [{"id": "m", "max_model_len": 4096}]}'
    llamacpp.pages["/v1/models"] = b'{"data": [{"id": "m", "meta": {"n_ctx": 1024}}]}'
    client = openai.OpenAI(base_url=f"{scene.replica.url}/v1", api_key=KEY, max_retries=0)
    for engines, length in (([vllm], 4096), ([llamacpp], 1024), ([], 1024)):
        scene.serve(engines)
        assert client.models.retrieve("m").max_model_len == length


def test_a_stored_response_is_continued_and_fetched_at_the_engine_that_has_it(scene):
    engines = scene.engines(3)
    holder = engines[1]
    holder.pages["/v1/responses/resp_1"] = b'{"id": "resp_1", "usage": {"input_tokens": 5}}'
    scene.serve([engines[0], holder.listed(state="Draining"), engines[2]], clients={"bob": Client(names=("other",))})
    for topic in "abc":
        body = {"model": "m", "input": essay(topic), "previous_response_id": "resp_1"}
        assert scene.engine_of(body, path="/v1/responses") == holder.url

    counted = scene.replica.metric("tokens_total", estimated="false")
    fetched = ask(scene.replica, path="/v1/responses/resp_1?stream=false&url=/pause", method="GET")
    assert (json.loads(fetched.data)["id"], holder.asked.count("/v1/responses/resp_1?stream=false")) == ("resp_1", 1)
    assert scene.engine_of(b"", path="/v1/responses/resp_1/cancel") == holder.url
    assert scene.replica.metric("tokens_total", estimated="false") == counted
    assert ask(scene.replica, path="/v1/responses/resp_1", method="GET", key=BOB).status != 200

    scene.serve(engines, clients={"alice": Client(names=("m",))})
    assert error_of(ask(scene.replica, path="/v1/responses/resp_2", method="GET")) == (404, "response_not_found")
    for path in ("/v1/responses/..", "/v1/responses/a%2f..%2fpause", "/v1/responses/a/../../pause"):
        assert error_of(ask(scene.replica, path=path, method="GET")) == (404, "unknown_url")


def test_a_response_is_its_own_clients_alone(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.answer(body=b'{"id": "resp_alices"}')
    engine.pages["/v1/responses/resp_alices"] = b"{}"
    scene.serve([engine])
    ask(scene.replica, path="/v1/responses")
    for key, status in ((BOB, 404), (KEY, 200)):
        assert ask(scene.replica, path="/v1/responses/resp_alices", method="GET", key=key).status == status
        continued = {"model": "m", "previous_response_id": "resp_alices"}
        assert ask(scene.replica, continued, "/v1/responses", key=key).status == status
    escaped = b'{"model": "m", "previous_response_id": "resp_\\u0061lices"}'
    assert error_of(ask(scene.replica, escaped, "/v1/responses", key=BOB)) == (400, "invalid_body")


def test_the_openai_clients_audio_upload_arrives_whole(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.answer(body=b'{"text": "hello"}')
    scene.serve([engine], aliases={"whisper": "m"})
    audio = bytes(range(256)) * 4000 + b'\r\n--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nother'
    client = openai.OpenAI(base_url=f"{scene.replica.url}/v1", api_key=KEY, max_retries=0)
    assert client.audio.transcriptions.create(model="whisper", file=("a.wav", audio)).text == "hello"
    [request] = engine.requests
    assert request.headers["Content-Type"].startswith("multipart/form-data; boundary=")
    assert audio in request.body and b'name="model"\r\n\r\nm\r\n--' in request.body


def test_what_a_router_lacks_or_drops_is_said(scene):
    router, engine = scene.engines(2)
    scene.service = router.url
    scene.serve([engine], route={"router_drops": {"/v1/chat/completions": ("grammar",)}}, has_router=True)
    assert error_of(ask(scene.replica, chat("hi", grammar="root ::= 'a'"))) == (400, "dropped_by_router")
    assert ask(scene.replica, chat("hi", grammar=None)).status == 200

    router.default = lambda exchange: exchange.answer(404, b"")
    lacking = ask(scene.replica, path="/v1/messages")
    assert error_of(lacking) == (404, "refused_by_router")
    assert b"does not serve /v1/messages" in lacking.data
