"""What the operator does about the habits of the official images, the real routers and the real llama.cpp."""

import subprocess
from functools import partial
from urllib.error import HTTPError

import pytest

from testbed import tools
from testbed.artifacts import gguf_conversion, images, untrained_model
from testbed.drivers.pools import Pool
from testbed.standins import web
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, pods, registered, served_by, service_url, url
from tests.specs.launches import PAIR, blueprint, cell

MIRROR = "localhost/mirror"
# vLLM and SGLang look at the first Authorization header, as this does.
TELLS_THE_KEY = """
import http.server, json, os, signal, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"key": self.headers["Authorization"]}).encode())
    do_POST = do_GET
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def status_of(base, name, text="Hello"):
    try:
        call(f"{base}/v1/chat/completions", chat(name, text, max_tokens=1), timeout=60)
    except HTTPError as error:
        return error.code
    return 200


def test_a_model_without_an_image_serves_from_the_mirror_under_its_name(real, tmp_path):
    # Like the official image, this one has llama-server only in /app.
    for repository in ("ggml-org/llama.cpp:server-b9660", "lmsysorg/sgl-model-gateway:v0.3.2"):
        images.write_thin_image(tmp_path / "image.tar", {}, f"{MIRROR}/{repository}", llama_folder="app")
        real.import_image(tmp_path / "image.tar")
    real.operator(f"--image-mirror={MIRROR}")
    engines = [{"name": "e", "args": ["--ctx-size", "256", "--threads", "1"]}]
    Pool(real, models=[{"name": "smol", "path": images.MODEL, "runtime": "llamacpp", "engines": engines}]).settled(120)
    base = service_url(real, "pool-smol")
    assert [each["id"] for each in wait_for(lambda: call(f"{base}/v1/models"), "the Service")["data"]] == ["smol"]
    assert status_of(base, "smol") == 200


def test_only_a_router_that_checks_a_key_is_given_its_engines_key(real):
    real.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"engine": "inner"}})
    real.operator()
    key = {"name": "VLLM_API_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "engine"}}}
    engine = {"name": "e", "command": ["python3", "-c", TELLS_THE_KEY, "$(ports.http)"], "env": [key]}
    flags = {"open": [], "guarded": ["--api-key", "outer"]}
    models = [model(name, "vllm", engine, router={"kind": "sglang", "args": args}) for name, args in flags.items()]
    Pool(real, models=models).settled(120)
    for name, expected in (("open", "Bearer outer"), ("guarded", "Bearer inner")):
        ask = partial(call, f"{service_url(real, f'pool-{name}')}/v1/chat/completions", chat(name), "outer")
        assert wait_for(ask, "an answer") == {"key": expected}


def test_one_clients_bad_requests_take_no_engine_out(real):
    real.operator()
    breaker = {"args": ["--cb-failure-threshold=10"]}  # This is the router's own default.
    Pool(real, models=[model("ours", "sglang"), model("stock", "sglang", router=breaker)]).settled(120)
    for name, afterwards in (("ours", 200), ("stock", 503)):
        base = service_url(real, f"pool-{name}")
        served_by(base, name)
        assert [status_of(base, name, "word " * 9000) for _ in range(10)] == [400] * 10
        assert status_of(base, name) == afterwards


def test_routers_that_list_each_rank_gain_and_lose_whole_engines(real):
    real.operator()
    kinds = {"sglang": ["--dp-aware"], "vllm": ["--intra-node-data-parallel-size=2"]}
    engine = {"name": "engine", "gpus": 2, "args": ["--attn-dp-size=2"]}
    models = [model(kind, "sglang", engine, router={"kind": kind, "args": args}) for kind, args in kinds.items()]
    pool = Pool(real, models=models, replicas=2)
    for replicas in (2, 1):
        pool.apply(replicas=replicas)
        pool.settled(100)  # An engine that stayed listed would wait out its 120 s of drainSeconds.
        for kind in kinds:
            [router], engines = pods(real, f"{kind}-router"), pods(real, f"{kind}-engine")
            assert len(engines) == replicas
            assert registered(real, router) == {f"{url(pod)}@{rank}" for pod in engines for rank in (0, 1)}
            served_by(service_url(real, f"pool-{kind}"), kind)


@pytest.mark.parametrize(("given", "expected"), [({}, "lo"), ({"GLOO_SOCKET_IFNAME": "ib0"}, "ib0")])
def test_the_engine_starts_with_the_interface_of_its_address_unless_it_has_one(given, expected, monkeypatch):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    engine = {"nodes": 2, "command": ["sh", "-c", 'echo "$GLOO_SOCKET_IFNAME" "$0"', "two words"]}
    command = cell(blueprint("vllm", engine))[0].container["command"]
    expanded = [word.replace("$(WORKERPOOL_HOST)", "127.0.0.1") for word in command]
    assert subprocess.check_output(expanded, text=True) == f"{expected} two words\n"


@pytest.mark.parametrize(
    ("health", "ready", "passes"),
    [(200, 200, True), (200, 503, False), (503, 503, False), (200, 404, True), (503, 404, False), (200, 401, True)],
    ids=["warm", "failed warm-up", "starting", "old and warm", "old and starting", "old with a key"],
)
def test_a_prefill_engine_has_started_only_once_it_is_warm(health, ready, passes):
    with web.listen(0, "127.0.0.1") as listener:
        web.serve(listener, lambda request: web.Reply({"/health": health, "/ready": ready}[request.path]))
        [engine] = cell(blueprint("sglang", engines=PAIR), "m-p", start=listener.getsockname()[1])
        assert (subprocess.run(engine.container["startupProbe"]["exec"]["command"]).returncode == 0) == passes


def test_llama_server_can_serve_the_model_that_stands_in_when_none_can_be_downloaded(real, tmp_path):
    untrained_model.write(tmp_path)
    gguf_conversion.convert(tmp_path, tmp_path / "model.gguf")
    node = real.list("nodes")[0]
    flags = ["--model", tmp_path / "model.gguf", "--host", "0.0.0.0", "--port", "7000", "--threads", "1"]
    real.run_on_node(node["metadata"]["name"], [tools.path("llama-server"), *flags])
    address = f"http://{node['status']['addresses'][0]['address']}:7000/v1/chat/completions"
    answer = wait_for(lambda: call(address, chat("any", max_tokens=3, temperature=0)), "an answer")
    assert answer["choices"][0]["message"]["content"] == "???"
