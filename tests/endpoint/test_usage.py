import itertools
import json
import random

import pytest

from workerpool.endpoint import forms, prompts
from workerpool.endpoint.body import fields_of
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.usage import Reading, Usage, UsageRemover

MESSAGES = (
    b'event: message_start\ndata: {"message":{"usage":{"cache_read_input_tokens":7,"input_tokens":3}}}\n\n'
    b'event: message_delta\ndata: {"usage":{"output_tokens":5}}\n\n'
)
REPLIES = {
    "chat": (b'{"usage": {"prompt_tokens": 3, "completion_tokens": 5}, "ids": [%b1]}' % (b"1," * 9000), (3, 0, 5)),
    "responses": (
        b'{"usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":4},"output_tokens":2}}',
        (9, 4, 2),
    ),
    "messages": (MESSAGES + b"event: message_stop\ndata: {}\n\n", (10, 7, 5)),
    "llama.cpp": (b'data: {"timings":{"cache_n":8,"prompt_n":1,"predicted_n":4}}\n\ndata: [DONE]\n\n', (9, 8, 4)),
    "rerank": (b'{"usage":{"total_tokens":12}}', (12, 0, 0)),
    "a tool that lies": (b'{"usage":{"input_tokens":9},"tools":[{"usage":{"input_tokens":1}}]}', (9, 0, 0)),
    "a tool that claims a cache": (
        b'{"usage":{"input_tokens":9},"tools":[{"usage":{"cache_read_input_tokens":9}}]}',
        (9, 0, 0),
    ),
    "a model that lies": (b'{"text": "\\"usage\\": {\\"prompt_tokens\\": 9}"}', (99, 0, 0, True)),
    "nonsense": (b'\xa9{"usage": {"prompt_tokens": -1, "completion_tokens": "5"}}', (99, 0, 0, True)),
    "messages, cut short": (MESSAGES, (10, 7, 5, True)),
}


def pieces(data, chance):
    """The first has the name of the first event, as every engine's does."""
    cuts = sorted(chance.sample(range(22, len(data)), chance.randrange(6)))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]


@pytest.mark.parametrize("kind", REPLIES)
def test_a_reply_has_the_same_usage_wherever_its_chunks_are_cut(kind):
    reply, expected = REPLIES[kind]
    chance = random.Random(kind)
    for _ in range(50):
        reading = Reading()
        for chunk in pieces(reply, chance):
            reading.add(chunk)
        reading.end()
        assert reading.usage(estimated_prompt=99) == Usage(*expected)


def test_only_the_event_with_the_usage_is_removed_wherever_the_chunks_are_cut():
    before = b'data: {"choices":[],"usage":null}\n\ndata: {"choices":[{"text":"\\"choices\\":[]"}],"usage":{}}\n\n'
    stream = before + b'data: {"usage": {"prompt_tokens": 1}, "choices": []}\n\ndata: [DONE]\n\n'
    chance = random.Random(0)
    for _ in range(200):
        remover = UsageRemover()
        passed = b"".join(map(remover.filter, pieces(stream, chance))) + remover.rest
        assert passed.replace(b"\n\n\n", b"\n\n") == before + b"data: [DONE]\n\n"


def prompt_of(seed=b"", **fields):
    return prompts.of_fields(fields_of(json.dumps(fields).encode()), seed)


def test_a_coding_agents_next_turn_begins_with_the_blocks_of_its_last():
    def turn(count, billing):
        messages = [{"content": [{"type": "text", "text": f"step {number} " * 200}]} for number in range(count)]
        messages[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
        return prompt_of(messages=messages, system=[{"text": f"x-anthropic-billing-header: cch={billing};"}])

    last, following = turn(3, "a1"), turn(5, "b22")
    assert len(last.blocks) > 20
    assert following.blocks[: len(last.blocks)] == last.blocks


def test_an_image_counts_the_same_whatever_its_size_and_two_images_or_seeds_differ():
    def with_image(data, seed=b""):
        return prompt_of(seed, messages=[{"image_url": {"url": f"data:image/png;base64,{data}"}}])

    small, large = with_image("A" * 5000), with_image("B" * 5_000_000)
    assert small.tokens == large.tokens
    assert small.blocks[-1] != large.blocks[-1]
    assert not set(small.blocks) & set(with_image("A" * 5000, b"other").blocks)


def part(name, value=b"m"):
    return b"--x\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (name, value)


MODEL, END, FORM = part(b'name="model"'), b"--x--\r\n", "multipart/form-data; boundary=x"


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (MODEL + END, "application/json"),
        (MODEL + END, f"{FORM}; boundary=y"),
        (MODEL + END, f"{FORM}; a*=1; a*0=2"),
        (MODEL, FORM),
        (b"", FORM),
        (part(b'name="file"') + END, FORM),
        (MODEL + part(b"name=model", b"other") + END, FORM),
        (MODEL + part(b'name="a"; name="model"', b"other") + END, FORM),
        (MODEL + part(b"name*=utf-8''model", b"other") + END, FORM),
        (MODEL + END + MODEL + END, FORM),
        (MODEL + part(b'name="a"') * 200 + END, FORM),
    ],
)
def test_a_form_that_an_engine_might_read_another_model_from_is_refused(body, content_type):
    assert forms.model_of(bytearray(MODEL + END), forms.parts_of(bytearray(MODEL + END), FORM)) == "m"
    with pytest.raises(Refusal) as refused:
        forms.model_of(bytearray(body), forms.parts_of(bytearray(body), content_type))
    assert refused.value.status == 400
