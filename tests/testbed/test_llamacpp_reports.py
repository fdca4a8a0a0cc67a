"""What the operator can tell about the real llama.cpp, which is quick enough for `make test`."""

import asyncio
import contextlib
import os
import socket
import subprocess
from types import SimpleNamespace

import pytest

from testbed import tools
from testbed.artifacts import model
from testbed.cluster.control_plane import free_port
from testbed.standins import web
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, request
from tests.engines.recording import MODEL
from tests.engines.reports import PATIENCE, Subject
from tests.specs.launches import blueprint, cell
from workerpool.api.record import Record
from workerpool.controller.clients import calls
from workerpool.controller.handlers.base import PoolAccess


class Llama(Subject):
    api = blueprint("llamacpp").groups["m-e"].program.engine_api


@pytest.fixture
def llama():
    tools.fetch()
    model.fetch()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = f"--alias {MODEL} --port {port} --metrics -c 512 -np 1 -t 1".split()
    with subprocess.Popen([tools.path("llama-server"), "--model", model.gguf_file(), *flags]) as process:
        try:
            wait_for(lambda: web.call("GET", f"http://127.0.0.1:{port}/health")[0] == 200, "llama.cpp", PATIENCE)
            yield Llama("llamacpp", f"http://127.0.0.1:{port}", None, None)
        finally:
            process.kill()


def test_llamacpp_gives_a_token_and_reports_its_queue_and_its_progress(llama):
    before = llama.idle()
    assert (llama.ask("is_paused"), llama.ask("weight_version"), llama.ask("load")) == (False, None, before)
    llama.ask("generate_one_token", MODEL, PATIENCE)
    llama.until(lambda load: load.generated_tokens == before.generated_tokens + 1, "the token to be counted")
    with llama.requests(3):
        full = llama.until(lambda load: (load.running, load.waiting, load.pending) == (1, 2, 3), "a queue")
        llama.until(lambda load: load.progress != full.progress and load.pending == 3, "progress within a request")


GENERATED = "generated-key"
WAYS_TO_GIVE_A_KEY = {
    "a flag": {"args": ["--api-key", "other,clients-key"]},
    "a variable": {"env": [{"name": "LLAMA_API_KEY", "value": "clients-key"}]},
    "a file": {"args": ["--api-key-file", "keys.txt"]},
}


@contextlib.contextmanager
def as_in_a_pod(planned, folder):
    """The container's own flags and variables, with GENERATED for whatever comes from a Secret."""
    port = free_port()
    [worker] = cell(planned, start=port)
    from_secrets = {name: GENERATED for name, value in worker.env.items() if "secretKeyRef" in value}
    env = os.environ | {name: value for name, value in worker.env.items() if isinstance(value, str)} | from_secrets
    args = [word.replace("0.0.0.0", "127.0.0.1") for word in worker.args]
    argv = [*worker.container["command"][:-1], tools.path("llama-server"), *args, "-c", "512", "-t", "1"]
    with subprocess.Popen(argv, env=env, cwd=folder) as process:
        try:
            wait_for(lambda: web.call("GET", f"http://127.0.0.1:{port}/health")[0] == 200, "llama.cpp", PATIENCE)
            yield worker, env, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def load_of(worker, api, url):
    """As the autoscaler and the hang check read it."""

    async def generated(_secret):
        return GENERATED

    async def read():
        record = Record.model_validate_json(worker.pod["metadata"]["annotations"]["workerpool.dev/record"])
        async with calls.session() as http:
            access = PoolAccess(SimpleNamespace(http=http), None, SimpleNamespace(if_present=generated), None)
            return await access.metrics_of(SimpleNamespace(record=record, guard=None, url=lambda: url), api).load()

    return asyncio.run(read())


@pytest.mark.parametrize("fields", WAYS_TO_GIVE_A_KEY.values(), ids=WAYS_TO_GIVE_A_KEY)
def test_the_operator_and_the_pod_see_the_load_of_a_llamacpp_that_has_a_key(fields, tmp_path):
    tools.fetch()
    model.fetch()
    (tmp_path / "keys.txt").write_text("clients-key\n")
    planned = blueprint("llamacpp", path=str(model.gguf_file()), **fields)
    api = planned.groups["m-e"].program.engine_api
    body = {"prompt": "Hello", "max_tokens": 100_000, "ignore_eos": True, "stream": True}

    with as_in_a_pod(planned, tmp_path) as (worker, env, url):
        assert web.call("GET", f"{url}/metrics")[0] == 401
        assert call(f"{url}/v1/completions", body | {"max_tokens": 1, "stream": False}, "clients-key", PATIENCE)
        wait_for(lambda: load_of(worker, api, url).pending == 0, "it to be seen idle")
        with request(f"{url}/v1/completions", body, "clients-key", PATIENCE):
            wait_for(lambda: load_of(worker, api, url).running == 1, "it to be seen busy")

        # The hook ends only if it is let in.
        bash, option, script, name, _delay, *arguments = worker.container["lifecycle"]["preStop"]["exec"]["command"]
        hook = [bash, option, script, name, "0", *arguments]
        assert subprocess.run(hook, env=env, timeout=PATIENCE).returncode == 0
        with pytest.raises(subprocess.TimeoutExpired):
            subprocess.run(hook, env={"PATH": env["PATH"]}, timeout=1)
