"""Several clients of one replica."""

import contextlib
import json

import openai
import pytest

from testbed.waiting import wait_for
from tests.endpoint.engines import BOB, CAROL, chat, essay, until_sent
from tests.endpoint.servers import CHAT, KEY, ask, connect, error_of, send
from workerpool.api.endpoint_table import Client

TOKEN = b'data: {"choices":[{"delta":{"content":"a"},"finish_reason":null}]}\n\n'
LAST = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
COUNTS = b'"usage":{"prompt_tokens":30,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":20}}'
USAGE = b'data: {"choices":[],%b}\n\n' % COUNTS
DONE = b"data: [DONE]\n\n"


def said(engine):
    return [body["messages"][0]["content"][:5] for body in engine.bodies()]


def line_of(scene, response):
    wanted = response.headers["X-Request-Id"]
    return wait_for(
        lambda: next((line for line in scene.replica.log().splitlines() if wanted in line), None), "its line"
    )


def test_another_client_goes_ahead_of_a_batch_and_a_higher_priority_ahead_of_both(scene):
    [engine] = scene.engines()
    engine.hold()
    scene.serve([engine], group={"max_running": 1}, clients={"carol": Client(priority="High")})
    answers = [scene.later(chat(essay("batch"), max_tokens=9)) for _ in range(5)]
    scene.until_queued(4)
    answers += [scene.later(chat("other"), key=BOB), scene.later(chat("first"), key=CAROL)]
    scene.until_queued(6)
    for sent in range(1, 8):
        until_sent([engine], sent)
        engine.finish()
    assert [answer.result().status for answer in answers] == [200] * 7
    assert said(engine)[:4] == ["batch", "first", "other", "batch"]


def test_each_key_of_an_entry_is_the_same_client_and_a_client_without_one_is_reported(scene):
    [receipt] = scene.serve(scene.engines(), clients={"bob": Client(), "nobody": Client()})
    assert receipt.clients_without_keys == ("nobody",)
    for key in ("sk-bob-1", "sk-bob-2"):
        assert " key=bob " in line_of(scene, ask(scene.replica, key=key))
    assert ask(scene.replica, key="").status == 401


def test_a_client_sees_and_uses_only_its_own_models(scene):
    scene.serve(scene.engines(), aliases={"default": "m"}, clients={"bob": Client(names=("default",))})
    for key, names in ((KEY, ["m", "other", "default"]), (BOB, ["default"])):
        listing = json.loads(ask(scene.replica, path="/v1/models", method="GET", key=key).data)
        assert [card["id"] for card in listing["data"]] == names
    assert ask(scene.replica, {"model": "default"}, key=BOB).status == 200
    assert error_of(ask(scene.replica, {"model": "m"}, key=BOB)) == (404, "model_not_found")
    assert error_of(ask(scene.replica, path="/v1/models/m", method="GET", key=BOB)) == (404, "model_not_found")


def test_requests_beyond_a_clients_limit_get_429_until_one_ends(scene):
    [engine] = scene.engines()
    engine.hold()
    scene.serve([engine], clients={"bob": Client(max_requests=2)})
    running = [scene.later(key=key) for key in (BOB, BOB, KEY)]
    until_sent([engine], 3)
    client = openai.OpenAI(base_url=f"{scene.replica.url}/v1", api_key=BOB, max_retries=0)
    with pytest.raises(openai.RateLimitError, match="2 requests at once") as refused:
        client.chat.completions.create(**chat("hi"))
    headers = refused.value.response.headers
    assert (headers["x-ratelimit-limit-requests"], headers["x-ratelimit-remaining-requests"]) == ("2", "0")
    assert int(headers["Retry-After"]) >= 1

    engine.finish(4)
    assert [answer.result().status for answer in running] == [200] * 3
    assert ask(scene.replica, key=BOB).status == 200


def test_a_reply_that_passes_the_tokens_a_minute_is_not_cut_and_the_next_request_is_refused(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.stream(TOKEN, LAST, USAGE, DONE)
    scene.serve([engine], clients={"carol": Client(tokens_per_minute=30)})
    first = ask(scene.replica, chat("hi", max_tokens=1), key=CAROL)
    assert (first.data[-len(DONE) :], first.headers["x-ratelimit-limit-tokens"]) == (DONE, "30")
    second = ask(scene.replica, chat("hi", max_tokens=1), key=CAROL)
    assert (error_of(second), second.headers["x-ratelimit-remaining-tokens"]) == ((429, "rate_limit_exceeded"), "0")
    assert 1 < int(second.headers["Retry-After"]) <= 60
    assert len(engine.requests) == 1


@pytest.mark.parametrize("options", [None, {"include_usage": "false"}, {"include_usage": True}])
def test_a_stream_is_counted_and_has_the_usage_only_if_its_client_asked(scene, options):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.stream(TOKEN, TOKEN, TOKEN, LAST + USAGE[:20], USAGE[20:], DONE)
    scene.serve([engine], route={"asks_for_usage": True}, log_format="JSON")
    before = scene.replica.metric("tokens_total", key="bob", type="cached", estimated="false")
    response = ask(scene.replica, chat("hi", stream=True, stream_options=options), key=BOB)

    asked = options == {"include_usage": True}
    assert response.data == TOKEN * 3 + LAST + USAGE * asked + DONE
    assert engine.bodies() == [chat("hi", stream=True, stream_options={"include_usage": True})]
    line = json.loads(line_of(scene, response))
    counted = {name: line.get(name) for name in ("key", "prompt_tokens", "cached_tokens", "completion_tokens")}
    assert counted == {"key": "bob", "prompt_tokens": 30, "cached_tokens": 20, "completion_tokens": 3}
    assert "estimated" not in line
    assert scene.replica.metric("tokens_total", key="bob", type="cached", estimated="false") == before + 20


def test_a_stream_that_its_client_leaves_is_counted_as_an_estimate_and_a_refused_request_is_not_counted(scene):
    def unfinished(exchange):
        exchange.begin_stream()
        for _ in range(5):
            exchange.chunk(TOKEN)
        exchange.wait_for_hang_up()

    [engine] = scene.engines()
    engine.scripts = [unfinished, lambda exchange: exchange.answer(400)]
    scene.serve([engine])
    with contextlib.closing(send(connect(scene.replica), chat(essay("a"), stream=True))) as connection:
        response = connection.getresponse()
        assert response.read(5 * len(TOKEN)) == 5 * TOKEN
    line = line_of(scene, response)
    assert " status=499 " in line and " prompt_tokens=" in line and line.endswith(" completion_tokens=5 estimated=true")
    assert "tokens" not in line_of(scene, ask(scene.replica))


def test_llama_cpps_count_of_one_result_is_multiplied_by_the_choices_and_the_prompts(scene):
    [engine] = scene.engines()
    engine.default = lambda exchange: exchange.answer(body=b'{"timings": {"prompt_n": 2, "predicted_n": 5}}')
    scene.serve([engine])
    for fields, ending in (({"prompt": [1, 2]}, "=5"), ({"prompt": ['a","', "b", [1]], "n": 2}, "=30 estimated=true")):
        response = ask(scene.replica, {"model": "m", **fields}, "/v1/completions")
        assert line_of(scene, response).endswith(f" completion_tokens{ending}")


def test_no_client_can_have_anothers_cache_salt(scene):
    [engine] = scene.engines()
    scene.serve([engine], route={"salts_cache_at": (CHAT,)})
    for key in (KEY, KEY, BOB):
        ask(scene.replica, chat("hi"), key=key)
    ask(scene.replica, chat("hi", cache_salt=engine.bodies()[0]["cache_salt"]), key=BOB)
    alice, again, *bobs = (body["cache_salt"] for body in engine.bodies())
    assert alice == again and len({alice, *bobs}) == 3


def test_only_a_listed_origin_may_call_from_a_browser(scene):
    page = "https://chat.example.com"
    scene.serve(scene.engines(), cors_origins=(page,))
    asking = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "authorization, x-a"}
    allowed = ask(scene.replica, b"", method="OPTIONS", key=None, Origin=page, **asking)
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "authorization, x-a")
    for response in (allowed, ask(scene.replica, Origin=page), ask(scene.replica, key=None, Origin=page)):
        assert response.headers["Access-Control-Allow-Origin"] == page

    other = ask(scene.replica, b"", method="OPTIONS", key=None, Origin=f"{page}.evil.test", **asking)
    assert (other.status, other.headers["Access-Control-Allow-Origin"]) == (401, None)
