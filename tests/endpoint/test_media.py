"""What a body may make an engine fetch, open or connect to. Every host here is a server of the test's own."""

import base64
import json
import random

import pytest

from testbed.drivers.replica import table
from tests.endpoint.servers import CHAT, Router, ask, error_of
from workerpool.endpoint import media_fields
from workerpool.endpoint.body import fields_of

PICTURE = bytes(range(256)) * 4
DATA_URL = f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"
HERE = "<the URL>"


def said(*parts, role="user"):
    return {"messages": [{"role": role, "content": [{"type": "text", "text": "Look."}, *parts]}]}


IMAGE = {"type": "image_url", "image_url": {"url": HERE}}
SOURCE = {"type": "image", "source": {"type": "url", "url": HERE}}
PART = "messages[0].content[1]"
# From the request models of vLLM 0.32 and SGLang 1.0, and from llama.cpp's server.
PLACES = [
    (CHAT, said(IMAGE), f"{PART}.image_url.url"),
    (CHAT, said(IMAGE, role="tool"), f"{PART}.image_url.url"),
    (CHAT, said({"image_url": HERE}), f"{PART}.image_url"),
    (CHAT, said({"type": "text", "uuid": "1", "video_url": {"url": HERE}}), f"{PART}.video_url.url"),
    (CHAT, said({"type": "audio_url", "audio_url": {"url": HERE}}), f"{PART}.audio_url.url"),
    (CHAT, said({"uuid": "1", "image_pil": HERE}), f"{PART}.image_pil"),
    (CHAT, said({"type": "input_video", "input_video": {"url": HERE}}), f"{PART}.input_video.url"),
    ("/tokenize", said(IMAGE), f"{PART}.image_url.url"),
    ("/pooling", said(IMAGE), f"{PART}.image_url.url"),
    ("/v1/messages/count_tokens", said(SOURCE), f"{PART}.source.url"),
    ("/v1/messages", said({"type": "tool_result", "content": [SOURCE]}), f"{PART}.content[0].source.url"),
    ("/v1/responses", {"input": [{"content": [{"image_url": HERE}]}]}, "input[0].content[0].image_url"),
    ("/v1/responses", {"input": [{"output": [{"image_url": HERE}]}]}, "input[0].output[0].image_url"),
    ("/v1/embeddings", {"input": [{"text": "a"}, {"image": HERE}]}, "input[1].image"),
    ("/v1/embeddings", {"input": [[{"content": [IMAGE]}]]}, "input[0][0].content[0].image_url.url"),
    ("/v1/rerank", {"query": "q", "documents": ["a", [IMAGE]]}, "documents[1][0].image_url.url"),
    ("/v2/rerank", {"query": {"content": [IMAGE]}}, "query.content[0].image_url.url"),
    ("/score", {"text_2": {"content": [IMAGE]}}, "text_2.content[0].image_url.url"),
    ("/classify", {"image_data": HERE}, "image_data"),
    ("/classify", {"video_data": [[{"url": HERE}]]}, "video_data[0][0].url"),
]


def body_with(fields, url):
    return json.dumps({"model": "m", **fields}).replace(f'"{HERE}"', json.dumps(url)).encode()


def refusal(response):
    error = json.loads(response.data)["error"]
    assert f"`{error['param']}`" in error["message"]
    return response.status, error["code"], error["param"]


@pytest.fixture
def allowed(replica, router, route):
    """A server whose host is in the table."""
    with Router() as server:
        server.default = lambda exchange: exchange.answer(200, PICTURE, **{"Content-Type": "image/png"})
        hosts = (server.url.removeprefix("http://"), "*.media.test")
        route({"m": router.url}, media_hosts=hosts)
        yield server


@pytest.fixture
def internal():
    with Router() as server:
        yield server
        assert not server.requests


def redirect(location):
    return lambda exchange: exchange.answer(302, b"", Location=location)


def test_each_place_for_media_takes_data_or_an_allowed_host_and_nothing_else(replica, router, allowed, internal):
    for path, fields, param in PLACES:
        for url in (f"{internal.url}/a.png", "/etc/hostname"):
            refused = ask(replica, body_with(fields, url), path)
            assert refusal(refused) == (400, "media_not_allowed", param)
            assert b"endpoint.mediaHosts" in refused.data
        assert not router.requests

        inline = body_with(fields, DATA_URL)
        assert ask(replica, inline, path).status == 200
        assert router.requests.pop().body == inline

        assert ask(replica, body_with(fields, f"{allowed.url}/a.png"), path).status == 200
        assert json.loads(router.requests.pop().body) == json.loads(inline)


def test_no_spelling_passes_for_an_allowed_host(replica, router, allowed, internal):
    good, bad = (server.url.removeprefix("http://") for server in (allowed, internal))
    for url in (
        *(f"http://{good}@{bad}/", f"http://{bad}#@{good}/", f"http://{bad}\\@{good}/", f"http://{bad}?{good}"),
        *(f"HTTP://{bad}/", f" http://{bad}/", f"//{good}/", f"ftp://{good}/", f"http://user@{good}/"),
        *("http://127.0.0.1/", "http://media.test/", "http://notmedia.test/", "http://a.media.test.example/"),
        *("http://a.media.test:81/", "http://a%2F.media.test/", "http://a.media.test:x/", "http://[", "http:///"),
        *("file:///etc/hostname", "a.png", "DATA:/../a.png", "/etc/passwd", "x" * 20_000),
    ):
        assert error_of(ask(replica, body_with(said(IMAGE), url))) == (400, "media_not_allowed"), url
    assert not router.requests + allowed.requests


def test_escaped_and_repeated_keys_hide_nothing(replica, router, internal):
    url, data = json.dumps(internal.url), json.dumps(DATA_URL)
    for part in (
        f'{{"\\u0069mage_url": {{"\\u0075rl" : {url}}}}}',
        f'{{"image\\u005Furl": {url}}}',
        f'{{"image_url": {url}, "image_url": {data}}}',
        f'{{"image_url": {{"url": {data}, "url": {url}}}}}',
        f'{{"text": "a \\"quote\\", a bracket ] and a backslash \\\\", "image_url": {url}}}',
    ):
        body = f'{{"model": "m", "mess\\u0061ges": [{{"content": "", "content": [{part}]}}]}}'
        assert error_of(ask(replica, body.encode())) == (400, "media_not_allowed"), part
    twice = f'{{"model": "m", "messages": [{{"content": [{{"image_url": {url}}}]}}], "messages": []}}'
    assert refusal(ask(replica, twice.encode())) == (400, "invalid_body", "messages")
    assert not router.requests


def test_audio_in_base64_passes_and_a_url_in_its_place_does_not(replica, router, allowed):
    part = said({"type": "input_audio", "input_audio": {"format": "wav", "data": HERE}})
    for url in (allowed.url, "file://a.wav"):
        assert refusal(ask(replica, body_with(part, url))) == (400, "media_not_allowed", f"{PART}.input_audio.data")
    encoded = body_with(part, base64.b64encode(PICTURE[::-1]).decode())
    for spelling in (encoded, encoded.replace(b"/", b"\\/"), encoded.replace(b"+", b"\\u002B")):
        assert ask(replica, spelling).status == 200


def test_what_only_mentions_a_url_or_a_field_passes_byte_for_byte(replica, router, internal):
    schema = {"properties": {"image_url": {"default": HERE}, "bootstrap_host": {"type": "string"}}}
    arguments = {"image_url": HERE, "kv_transfer_params": {}}
    as_text = json.dumps({"image_url": {"url": internal.url}})
    for fields in (
        {"messages": [{"role": "user", "content": HERE}, {"role": "tool", "content": as_text}]},
        said({"type": "text", "text": as_text}),
        said({"type": "tool_use", "name": "draw", "input": arguments}),
        said({"type": "tool_result", "content": [{"type": "search_result", "source": HERE, "url": HERE}]}),
        said({"type": "image_url", "image_url": None, "uuid": "cached"}),
        {"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}]},
        {"tools": [{"type": "function", "function": {"name": "draw", "parameters": schema}}]},
        {"response_format": {"json_schema": {"schema": schema}}, "metadata": arguments},
        {"documents": [{"title": "a", "image": HERE}], "kv_transfer_params": None, "vllm_xargs": {"a": HERE}},
    ):
        body = body_with(fields, internal.url)
        assert ask(replica, body).status == 200, fields
        assert router.requests.pop().body == body


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ('"kv_transfer_params": {"remote_host": "peer.test"}', "kv_transfer_params"),
        ('"kv_transfer_p\\u0061rams": {}', "kv_transfer_params"),
        ('"ec_transfer_params": {}', "ec_transfer_params"),
        ('"vllm_xargs": {"kv_transfer_params": "x"}', "vllm_xargs.kv_transfer_params"),
        ('"bootstrap_host": ["peer.test"]', "bootstrap_host"),
        ('"bootstrap_room": 0', "bootstrap_room"),
        ('"http_worker_ipc": "tcp://peer.test:1"', "http_worker_ipc"),
        ('"disaggregated_params": {}', "disaggregated_params"),
        ('"lora_request": {"lora_path": "/models"}', "lora_request"),
        ('"request_id": "_\\u005f_prefill_addr_peer.test:1"', "request_id"),
    ],
)
def test_a_field_that_names_a_peer_is_refused(replica, router, fields, param):
    assert refusal(ask(replica, f'{{"model": "m", {fields}}}'.encode())) == (400, "forbidden_field", param)
    assert not router.requests


def test_a_peer_cannot_come_twice_or_in_a_form(replica, router):
    twice = b'{"model": "m", "bootstrap_host": "peer.test", "bootstrap_host": null}'
    assert refusal(ask(replica, twice)) == (400, "invalid_body", "bootstrap_host")
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--b--\r\n'
    assert error_of(ask(replica, form, Content_Type="multipart/form-data; boundary=b")) == (400, "invalid_json")
    assert not router.requests
    assert ask(replica, Content_Type="multipart/form-data; boundary=b").status == 200
    assert router.requests[0].headers["Content-Type"] == "application/json"


def test_a_redirect_is_followed_only_among_the_allowed_hosts(replica, router, allowed, internal):
    body = body_with(said(IMAGE), f"{allowed.url}/a%2Fb.png?signature=a%3D")
    allowed.scripts = [redirect("/moved.png")]
    assert ask(replica, body).status == 200
    assert [request.path for request in allowed.requests] == ["/a%2Fb.png?signature=a%3D", "/moved.png"]
    assert "Authorization" not in allowed.requests[0].headers
    assert DATA_URL.encode() in router.requests.pop().body

    allowed.scripts = [redirect(internal.url)]
    assert error_of(ask(replica, body)) == (400, "media_not_allowed")
    allowed.default = redirect("/again")
    assert error_of(ask(replica, body)) == (400, "media_unavailable")
    assert not router.requests


def test_media_that_are_missing_too_large_or_too_many_are_refused(replica, router, allowed):
    body = body_with(said(IMAGE), allowed.url)
    allowed.scripts = [lambda exchange: exchange.answer(404), lambda exchange: exchange.answer(200, bytes(3_100_000))]
    assert refusal(ask(replica, body)) == (400, "media_unavailable", f"{PART}.image_url.url")
    assert error_of(ask(replica, body)) == (413, "request_too_large")
    assert error_of(ask(replica, body_with(said(*[IMAGE] * 65), allowed.url))) == (400, "media_not_allowed")
    assert (len(allowed.requests), router.requests) == (2, [])

    assert ask(replica, body_with(said(*[IMAGE] * 64), allowed.url)).status == 200
    assert json.loads(router.requests[0].body) == json.loads(body_with(said(*[IMAGE] * 64), DATA_URL))


def test_a_host_that_a_wildcard_allows_and_that_does_not_answer_is_given_up(start_replica, router):
    replica = start_replica("--media-seconds=1")
    with Router() as silent:
        silent.default = lambda exchange: exchange.wait_for_hang_up()
        hosts = (f"*.0.0.1:{silent.server_port}",)
        replica.push(table({"m": router.url}, 2, media_hosts=hosts))
        assert error_of(ask(replica, body_with(said(IMAGE), silent.url))) == (400, "media_unavailable")


def test_a_body_that_would_take_long_to_scan_is_refused_only_if_it_may_have_media(replica):
    crowd = b"[]," * media_fields.MAX_TOKENS
    assert ask(replica, b'{"model": "m", "input": [%b{"text": ""}]}' % crowd).status == 200
    assert error_of(ask(replica, b'{"model": "m", "input": [%b{"image": ""}]}' % crowd)) == (400, "invalid_body")


def test_the_scan_finds_what_a_walk_through_the_parsed_body_finds():
    chance = random.Random(0)
    keys = ["content", "content", "output", "image_url", "url", "source", "video", "text", 'a"image_url', "é\\"]

    def made_up(depth):
        kind = chance.choice("sn" if depth > 4 else "snaaooo")
        if kind == "a":
            return [made_up(depth + 1) for _ in range(chance.randrange(4))]
        if kind == "o":
            return {chance.choice(keys): made_up(depth + 1) for _ in range(chance.randrange(4))}
        return "u" + "".join(chance.choices('"\\{}[]: é', k=chance.randrange(5))) if kind == "s" else None

    def walk(value, holds):
        if isinstance(value, list):
            return [url for item in value for url in walk(item, holds)]
        if isinstance(value, dict):
            members = media_fields.MEMBERS.get(holds, {})
            return [url for key, item in value.items() for url in walk(item, members.get(key))]
        return [value] if value and holds is media_fields.Holds.MEDIA else []

    found = 0
    for _ in range(7000):
        messages = made_up(0)
        text = json.dumps({"messages": messages}, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)
        letter = chance.choice("imvsco_x")
        fields = fields_of(text.replace(letter, f"\\u{ord(letter):04x}").encode())
        urls = [reference.url for reference in media_fields.references(fields, CHAT)]
        assert urls == walk(messages, media_fields.Holds.PARTS), text
        found += len(urls)
    assert found > 500
