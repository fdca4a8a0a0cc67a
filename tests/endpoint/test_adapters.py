import itertools
import json
import random

import pytest

from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.servers import ask, connect, error_of, send
from tests.endpoint.test_routing import listed
from workerpool.api.endpoint_table import Route
from workerpool.endpoint.adapters import Renamer
from workerpool.endpoint.limits import Limits
from workerpool.specs.runtimes import RUNTIMES

LORA = {"model": "lora"}


def vllm_lacks(name):
    message = f"The model `{name}` does not exist. Valid aliases: m."
    return 404, json.dumps({"error": {"message": message, "type": "NotFoundError", "code": 404}}).encode()


def sglang_says(message):
    return 400, json.dumps({"object": "error", "message": message, "type": "BadRequestError", "code": 400}).encode()


def sglang_lacks(name):
    return sglang_says(f"Got LoRA adapter that has never been loaded: {name}\nAll loaded adapters: dict_keys([]).")


@pytest.fixture
def adapter(replica, router, route):
    def push(send_as="m:lora-1", loaded=True, runtime="sglang", **fields):
        ignored = RUNTIMES[runtime].ignores_adapter_at
        lora = Route(model="m", url=router.url, send_as=send_as, loaded=loaded, ignores_adapter_at=ignored)
        route({"m": router.url, "plain": router.url, "lora": lora}, **fields)

    push()
    return push


def test_only_the_requests_own_model_is_rewritten_and_other_values_go_byte_for_byte(replica, router, adapter):
    ask(replica, b'{"x": {"model": "lora"},\n"mod\\u0065l" : "lor\\u0061", "n": 1.50, "p": "\\ud83d\\ude00 lora"}')
    sent = b'{"x":{"model": "lora"},"model":"m:lora-1","n":1.50,"p":"\\ud83d\\ude00 lora"}'
    assert router.requests[0].body == sent


def test_a_crowded_body_is_rewritten_without_being_built(replica, adapter):
    before = replica.megabytes()
    assert ask(replica, b'{"model": "lora", "x": [' + b"[]," * 1_300_000 + b"[]]}").status == 200
    many_fields = LORA | {str(number): 0 for number in range(250_000)}
    assert error_of(ask(replica, many_fields)) == (400, "invalid_body")
    assert error_of(ask(replica, LORA | {"x" * 100_000: 0})) == (400, "invalid_body")
    assert error_of(ask(replica, b'{"model": "lora", "\xff": 1}')) == (400, "invalid_json")
    assert replica.megabytes() - before < 30


@pytest.mark.parametrize("model", ["lora", "m"])
def test_bodies_whose_replies_have_not_begun_take_no_more_memory_than_their_size(start_replica, router, model):
    replica = start_replica()
    replica.push(table({"m": router.url, "lora": Route(model="m", url=router.url, send_as="lora-1")}, 2))
    router.default = lambda exchange: exchange.wait_for_hang_up()
    body, before = json.dumps({"model": model, "prompt": "x" * 30 * 2**20}).encode(), replica.peak_megabytes()
    waiting = [send(connect(replica), body) for _ in range(8)]
    wait_for(lambda: len(router.requests) == len(waiting), "every body to be passed on", 120)
    assert replica.peak_megabytes() - before < Limits.max_buffered_bytes / 1e6 + 40
    assert len(json.loads(router.requests[-1].body)["prompt"]) == 30 * 2**20


def test_a_reply_has_the_clients_name_and_the_models_own_words(replica, router, adapter):
    words = 'I am {"model":"m:lora-1"}'
    reply = json.dumps({"model": "m:lora-1", "text": words}).encode()
    router.scripts = [lambda exchange: exchange.answer(200, reply)]
    assert json.loads(ask(replica, LORA).data) == {"model": "lora", "text": words}

    event = b'data: {"model":"m:lora-1"}\n\n'
    router.scripts = [lambda exchange: (exchange.begin_stream(), exchange.chunk(event), exchange.wait_for_hang_up())]
    with send(connect(replica), LORA).getresponse() as unfinished:
        assert unfinished.read1() == b'data: {"model":"lora"}\n\n'


@pytest.mark.parametrize(("send_as", "name"), [("m:lora-1", "lora"), ("a", "org/a.longer-name"), ("模型:a-1", "a\\1")])
def test_a_name_is_put_back_wherever_the_chunks_are_cut(send_as, name):
    events = [{"model": send_as, "content": send_as}, {"response": {"model": send_as}}, {"model": f"{send_as}0"}]
    expected = [{"model": name, "content": send_as}, {"response": {"model": name}}, events[2]]
    chance = random.Random(0)
    for _ in range(300):
        style = {"ensure_ascii": chance.random() < 0.5, "separators": chance.choice([(",", ":"), (", ", ": ")])}
        data = "\n".join(json.dumps(event, **style) for event in events).encode()
        cuts = [0, *sorted(chance.sample(range(len(data)), chance.randrange(40))), len(data)]
        renamer = Renamer(send_as, name)
        out = b"".join(renamer.filter(data[a:b]) for a, b in itertools.pairwise(cuts)) + renamer.rest
        assert [json.loads(line) for line in out.splitlines()] == expected


def test_an_adapter_that_is_not_loaded_is_not_listed_and_its_requests_wait_for_a_table(replica, router, adapter):
    adapter(loaded=False)
    assert listed(replica) == ["m", "plain"]
    assert error_of(ask(replica, path="/v1/models/lora", method="GET")) == (404, "model_not_found")
    held = send(connect(replica), LORA)
    wait_for(lambda: replica.traffic().demand["m"].held == 1, "it to be held")
    adapter(loaded=False)
    assert ask(replica).status == 200
    adapter("m:lora-2")
    assert held.getresponse().status == 200
    assert [json.loads(request.body)["model"] for request in router.requests] == ["m", "m:lora-2"]
    assert "lora" in listed(replica)


def test_a_table_from_an_operator_that_sends_no_wording_leaves_the_replica_with_its_own(start_replica, router):
    replica = start_replica()
    routes = {"lora": Route(model="m", url=router.url, send_as="lora-1")}
    replica.push(table(routes, 2).model_copy(update={"wording": None}))
    router.scripts = [lambda exchange: exchange.answer(*vllm_lacks("lora-1"))]
    assert ask(replica, LORA).status == 200
    assert [json.loads(request.body)["model"] for request in router.requests] == ["lora-1", "lora-1"]


def test_an_adapter_that_never_loads_is_named_in_the_503(replica, adapter):
    adapter(loaded=False, hold_seconds=1)
    refused = ask(replica, LORA)
    assert error_of(refused) == (503, "no_ready_engine")
    assert b"adapter `lora`" in refused.data


def in_two_pieces(exchange, status, body):
    exchange.send_response(status)
    exchange.send_header("Transfer-Encoding", "chunked")
    exchange.end_headers()
    for piece in (body[:30], body[30:], b""):
        exchange.chunk(piece)


@pytest.mark.parametrize(
    "lacks",
    [
        lambda exchange: exchange.answer(*vllm_lacks("m:lora-1")),
        lambda exchange: exchange.answer(*sglang_lacks("lora-1")),
        lambda exchange: in_two_pieces(exchange, *sglang_lacks("lora-1")),
        lambda exchange: exchange.answer(*sglang_says("The following requested LoRA adapters are not loaded: lora-1")),
        lambda exchange: exchange.answer(*sglang_says("LoRA adapter 'lora-1' was requested, but LoRA is not enabled.")),
        lambda exchange: exchange.stream(b'data: {"error": %b}\n\n' % sglang_lacks("lora-1")[1]),
    ],
    ids=["vllm", "sglang", "in pieces", "unloaded meanwhile", "not enabled", "in a stream"],
)
def test_an_engine_that_lacks_the_adapter_is_tried_again_by_the_current_table(replica, router, adapter, lacks):
    router.default = lambda exchange: exchange.answer() if b"lora-2" in exchange.body else lacks(exchange)
    waiting = send(connect(replica), LORA)
    wait_for(lambda: len(router.requests) >= 2, "a second attempt")
    adapter("m:lora-2")
    assert waiting.getresponse().read() == b'{"answer": 42}'


@pytest.mark.parametrize(
    ("model", "answer"),
    [("lora", sglang_says("The prompt is too long.")), ("lora", vllm_lacks("other")), ("m", vllm_lacks("m"))],
)
def test_any_other_refusal_is_passed_on(replica, router, adapter, model, answer):
    router.default = lambda exchange: exchange.answer(*answer)
    response = ask(replica, {"model": model})
    assert (response.status, response.data, len(router.requests)) == (*answer, 1)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b'{"model": "m:lora-1"}', (404, "model_not_found")),
        (b'{"model": "lora-1"}', (404, "model_not_found")),
        (b'{"model": "m", "lora_path": "lora-1"}', (400, "invalid_model")),
        (b'{"model": "lora", "lora_path": ["other-1"]}', (400, "invalid_model")),
        (b'{"model": "m", "lor\\u0061_path": "lora-1", "lora_path": null}', (400, "invalid_model")),
        (b'{"model": "lora", "model": "m:other-1"}', (400, "invalid_model")),
    ],
)
def test_an_internal_name_cannot_be_asked_for(replica, router, adapter, body, error):
    assert error_of(ask(replica, body)) == error
    assert not router.requests


def test_lora_path_still_reaches_a_model_whose_adapters_are_not_the_pools(replica, adapter):
    assert ask(replica, {"model": "plain", "lora_path": "from-args"}).status == 200
    assert ask(replica, {"model": "m", "lora_path": None}).status == 200


def test_an_adapter_from_args_is_asked_for_by_its_name_or_by_lora_path(replica, router, adapter):
    adapter("m:lora")
    assert ask(replica, LORA).status == 200
    assert ask(replica, {"model": "m", "lora_path": "lora"}).status == 200
    assert error_of(ask(replica, LORA, "/v1/responses")) == (400, "invalid_model")
    assert [json.loads(request.body)["model"] for request in router.requests] == ["m:lora", "m"]


def test_a_route_on_which_sglang_would_answer_with_the_base_model_is_refused(replica, router, adapter):
    assert error_of(ask(replica, LORA, "/v1/responses")) == (400, "invalid_model")
    assert not router.requests
    assert ask(replica, {"model": "m"}, "/v1/responses").status == 200
    adapter("lora-1", runtime="vllm")
    assert ask(replica, LORA, "/v1/responses").status == 200
