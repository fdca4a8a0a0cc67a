"""The stand-in engines, run as plain processes, against what the real engines answered."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from testbed.artifacts.images import STANDINS
from testbed.paths import CHECKOUT
from testbed.standins import web
from testbed.waiting import wait_for
from tests.engines import recording, reports
from tests.engines.recording import CHAT, CONTEXT_TOKENS, GENERATED, LOAD, MODEL, RUNNING

COMMANDS = {
    "vllm": [STANDINS / "bin" / "vllm", "serve", MODEL, "--max-model-len", CONTEXT_TOKENS],
    "sglang": [
        *(STANDINS / "site" / "sglang" / "launch_server.py", "--model-path", MODEL, "--enable-metrics"),
        *("--context-length", CONTEXT_TOKENS, "--dist-init-addr", "127.0.0.1:0"),
    ],
}


@pytest.fixture(scope="module", params=COMMANDS)
def runtime(request):
    return request.param


@contextlib.contextmanager
def running(runtime, *args, **variables):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    argv = [sys.executable, *map(str, COMMANDS[runtime]), "--host", "127.0.0.1", "--port", str(port), *args]
    with subprocess.Popen(argv, env=os.environ | {"PYTHONPATH": str(CHECKOUT)} | variables) as process:
        try:
            wait_for(lambda: web.call("GET", f"http://127.0.0.1:{port}/health"), "the stand-in")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(runtime):
    with running(runtime) as address:
        yield address


@pytest.fixture(scope="module")
def subject(runtime, tmp_path_factory):
    @contextlib.contextmanager
    def frozen():
        web.call("POST", f"{address}/standin/freeze")
        try:
            yield
        finally:
            web.call("POST", f"{address}/standin/thaw")

    with running(
        runtime, *reports.ARGS[runtime].split(), **reports.VARIABLES, STANDIN_PREFILL_SECONDS="0.005"
    ) as address:
        yield reports.Subject(runtime, address, tmp_path_factory.mktemp("adapters"), frozen)


class TestStandIn(reports.Checks):
    pass


def total(url, metric):
    lines = web.call("GET", f"{url}/metrics")[1].decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(metric + "{"))


@pytest.fixture(scope="module")
def replies(url):
    return recording.converse(url)


def test_a_stand_in_answers_as_the_real_engine_did(runtime, replies):
    recorded = recording.recorded(runtime)
    assert recording.outlines(replies) == recording.outlines(recorded)
    assert recording.metric_types(replies).items() <= recording.metric_types(recorded).items()
    metric, label = GENERATED[runtime]
    assert any(line.startswith(metric + "{") and label in line for line in replies["metrics"]["body"])


def test_the_gauges_that_draining_reads_are_the_real_engines_and_the_stand_ins(runtime, replies):
    for each in (recording.recorded(runtime), replies):
        assert dict.fromkeys(LOAD[runtime], "gauge").items() <= recording.metric_types(each).items()


def test_usage_counts_the_words_of_the_prompt_and_the_tokens_of_the_answer(replies):
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    assert replies["chat"]["body"]["usage"] == replies["chat stream with usage"]["body"][-2]["usage"] == usage


@pytest.mark.parametrize("stream", [False, True])
def test_generation_stops_when_the_client_hangs_up(runtime, url, stream):
    body = {"model": MODEL, "messages": [{"role": "user", "content": "pace=600"}], "stream": stream}
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", CHAT, json.dumps(body))
    wait_for(lambda: total(url, RUNNING[runtime]) == 1, "the request to run")
    connection.close()
    wait_for(lambda: total(url, RUNNING[runtime]) == 0, "the request to end")
