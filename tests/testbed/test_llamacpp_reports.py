"""What the operator can tell about the real llama.cpp, which is quick enough for `make test`."""

import socket
import subprocess

import pytest

from testbed import tools
from testbed.artifacts import model
from testbed.standins import web
from testbed.waiting import wait_for
from tests.engines.recording import MODEL
from tests.engines.reports import PATIENCE, Subject
from tests.specs.launches import blueprint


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
