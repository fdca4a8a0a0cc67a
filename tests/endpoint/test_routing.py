import json
import subprocess
import sys
import urllib.error

import openai
import pytest

from testbed.drivers.replica import table
from testbed.waiting import wait_for
from tests.endpoint.servers import CHAT, KEY, Router, ask, error_of, head, raw, response_on
from workerpool.endpoint.public import INFERENCE_PATHS


def test_a_request_goes_unchanged_to_the_model_that_its_body_names(replica, router, route):
    with Router() as other:
        route({"m": router.url, "org/Other-8B": other.url})
        body = b'{"messages": [{"model": "m"}],\r\n "mod\\u0065l": "org\\/Other-8B", "n": 1.50}'
        assert ask(replica, body).data == b'{"answer": 42}'
    assert [request.body for request in other.requests] == [body]
    assert not router.requests


def test_the_openai_client_lists_models_that_have_no_engine_and_gets_its_404_for_others(replica, route):
    route({"m": "http://127.0.0.1:1", "org/Other-8B": "http://127.0.0.1:1"})
    client = openai.OpenAI(base_url=f"{replica.url}/v1", api_key=KEY, max_retries=0)
    assert [model.id for model in client.models.list()] == ["m", "org/Other-8B"]
    assert ask(replica, b"", "/v1/models", "HEAD").status == 200
    assert client.models.retrieve("org/Other-8B").id == "org/Other-8B"
    for call in (lambda: client.models.retrieve("nope"), lambda: client.embeddings.create(model="nope", input="")):
        with pytest.raises(openai.NotFoundError, match="`nope` does not exist") as raised:
            call()
        assert raised.value.code == "model_not_found"


def test_every_inference_route_passes_without_its_query(replica, router):
    assert {CHAT, "/v1/embeddings", "/v1/responses", "/v1/rerank", "/score", "/tokenize"} < INFERENCE_PATHS
    for path in INFERENCE_PATHS:
        assert ask(replica, path=f"{path}?url=/pause").status == 200
    assert [request.path for request in router.requests] == list(INFERENCE_PATHS)


@pytest.mark.parametrize(
    "path",
    [
        *("/workers", "/add_worker?url=http://x", "/pause", "/update_weights_from_disk", "/v1/load_lora_adapter"),
        *("/metrics", "/table", "/", "//pause", "/%70ause", "/PAUSE", "http://x/pause", "/v1/models/../../pause"),
        *(CHAT + tail for tail in ("/../../../pause", "/%2e%2e/%2e%2e/%2e%2e/pause", "%2f..%2fpause", ";/pause", "/")),
        *(CHAT + tail for tail in ("%00", "%0a/pause", "%3f/../pause", "\\..\\..\\pause")),
        *(f"/pause/..{CHAT}", f"/pause?{CHAT}", f"/pause#{CHAT}", "/v1/chat%2Fcompletions", f"/{CHAT}"),
    ],
)
def test_no_other_path_reaches_the_router_however_it_is_spelled(replica, router, path):
    with raw(replica, head(path, Content_Length=14) + b'{"model": "m"}') as sock:
        assert error_of(response_on(sock)) == (404, "unknown_url")
    assert not router.requests


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_no_other_method_reaches_the_router(replica, router, method):
    assert error_of(ask(replica, method=method)) == (404, "unknown_url")
    assert not router.requests


def test_an_engines_own_refusal_reaches_the_client_once_and_as_it_is(replica, router):
    for status in (400, 429, 500):
        router.scripts = [lambda exchange, s=status: exchange.answer(s, b'{"error": "no"}', Retry_After="7")]
        response = ask(replica)
        assert (response.status, response.data, response.headers["Retry-After"]) == (status, b'{"error": "no"}', "7")
    assert len(router.requests) == 3


def listed(replica):
    return [model["id"] for model in json.loads(ask(replica, path="/v1/models", method="GET").data)["data"]]


def test_the_table_follows_its_file_and_pushes_and_never_goes_back(start_replica, router):
    replica = start_replica()
    assert listed(replica) == ["m"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        replica.push(table({"stranger": router.url}, 9), token="guess")
    assert replica.push(table({"pushed": router.url}, 3)).version == 3
    assert replica.push(table({"older": router.url}, 2)).version == 3
    assert listed(replica) == ["pushed"]

    replica.table_file.write_text("{")
    wait_for(lambda: "cannot be read" in replica.log(), "the broken file to be seen")
    assert listed(replica) == ["pushed"]
    replica.table_file.write_text(table({"mounted": router.url}, 4).model_dump_json())
    wait_for(lambda: listed(replica) == ["mounted"], "the mounted table")
    replica.push(table({"recreated": router.url}, 1, uid="another"))
    assert listed(replica) == ["recreated"]


def test_a_replica_loads_none_of_the_operator():
    program = "import sys, workerpool.endpoint.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("workerpool.")} == {"api", "endpoint"}
