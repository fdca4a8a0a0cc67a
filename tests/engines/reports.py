"""What the operator must be able to tell about an engine. The real engines and their stand-ins pass the same checks."""

import asyncio
import contextlib
import http.client
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from testbed.artifacts import adapter
from testbed.standins import web
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, request
from tests.engines.recording import MODEL, TEXT
from tests.specs.launches import blueprint
from workerpool.controller.clients import calls
from workerpool.controller.clients.engines import EngineClient

PATIENCE, MAX_RUNNING, MAX_RANK = 180, 2, 16
# The engine is set up as for `adapters: []`, but with none of them the operator's to manage.
ARGS = {
    "vllm": f"--max-num-seqs {MAX_RUNNING} --max-num-batched-tokens 16 --enable-lora --max-lora-rank {MAX_RANK} "
    "--enable-server-load-tracking",
    "sglang": f"--max-running-requests {MAX_RUNNING} --chunked-prefill-size 16 --enable-lora "
    f"--max-lora-rank {MAX_RANK} --lora-target-modules all",
}
ADMIN_KEY = "for-trainers"
VARIABLES = {"SGLANG_ADMIN_API_KEY": ADMIN_KEY, "VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
MISSING = {"vllm": "No adapter found", "sglang": "absent"}  # vLLM keeps paths out of its errors.
# A trainer's calls: the one that stops the engine, its body, and the one that undoes it.
STOPS = {
    "vllm": {
        "pause": ("/pause", {}, "/resume"),
        "pause in place": ("/pause?mode=keep", {}, "/resume"),
        "sleep": ("/sleep?level=0", {}, "/wake_up"),
    },
    "sglang": {
        "pause": ("/pause_generation", {}, "/continue_generation"),
        "pause in place": ("/pause_generation", {"mode": "in_place"}, "/continue_generation"),
        "sleep": ("/release_memory_occupation", {"tags": ["kv_cache"]}, "/resume_memory_occupation"),
    },
}


def ask(url, api, method, *args):
    async def once():
        async with calls.session() as session:
            return await getattr(EngineClient(session, url, api, None, ADMIN_KEY), method)(*args)

    return asyncio.run(once())


@dataclass(frozen=True)
class Subject:
    runtime: str
    url: str
    folder: Path  # which the engine sees at the same path
    frozen: Callable[[], contextlib.AbstractContextManager]

    @property
    def api(self):
        return replace(blueprint(self.runtime, adapters=[]).groups["m-e"].program.engine_api, admin_key=None)

    def ask(self, method, *args):
        return ask(self.url, self.api, method, *args)

    def until(self, check, what):
        def checked():
            load = self.ask("load")
            assert check(load), load
            return load

        return wait_for(checked, what, PATIENCE)

    def idle(self):
        return self.until(lambda load: not load.pending, "no work")

    def post(self, path, body):
        request(self.url + path, body, ADMIN_KEY, PATIENCE).close()

    def stop(self, path, body):
        """SGLang refuses to sleep until it has dropped the requests whose clients have hung up."""

        def accepted():
            try:
                self.post(path, body)
            except HTTPError as refusal:
                if b"still running or queued" not in (text := refusal.read()):
                    pytest.fail(f"{path} answered {refusal.code}: {text}")
                print(text)
                return False
            return True

        wait_for(accepted, f"{path} to be accepted", PATIENCE)

    def answer(self, model):
        """The text, and which adapter a stand-in says that it used."""
        question = {"model": model, "prompt": "The capital of France is", "max_tokens": 5, "temperature": 0}
        reply = call(self.url + TEXT, question, timeout=PATIENCE)
        return reply["choices"][0]["text"], reply.get("standin", {}).get("engine", {}).get("adapter")

    @contextlib.contextmanager
    def requests(self, count=1, words=0, tokens=450, stream=True):
        """Sends them, and hangs up at the end. No prompt is in the prefix cache."""
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                prompt = f"{uuid.uuid4().hex[:8]} pace=0.1{' one' * words}"
                body = {"model": MODEL, "prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stream": stream}
                connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
                stack.callback(connection.close)
                connection.request("POST", TEXT, json.dumps(body), {"Content-Type": "application/json"})
            yield


class Checks:
    """A test class inherits these, and has a fixture `subject`."""

    def test_an_idle_engine_makes_no_progress_until_it_is_asked_for_a_token(self, subject):
        before = subject.idle()
        assert (subject.ask("is_paused"), subject.ask("weight_version")) == (False, None)
        assert subject.ask("load") == before
        subject.ask("generate_one_token", MODEL, PATIENCE)
        subject.until(lambda load: load.progress != before.progress, "progress")

    @pytest.mark.parametrize("stream", [True, False])
    def test_requests_beyond_the_limit_wait_and_tokens_are_counted_before_a_request_ends(self, subject, stream):
        before = subject.idle()
        with subject.requests(MAX_RUNNING + 3, stream=stream):
            full = subject.until(lambda load: (load.running, load.waiting) == (MAX_RUNNING, 3), "a queue")
            assert full.pending == MAX_RUNNING + 3
            later = subject.until(lambda load: load.generated_tokens > full.generated_tokens, "more tokens")
            assert later.prompt_tokens > before.prompt_tokens
            assert later.progress != full.progress
        subject.idle()

    def test_a_long_prompt_shows_progress_before_its_first_token(self, subject):
        before, seen = subject.idle(), set()
        with subject.requests(words=450, tokens=20):

            def generates(load):
                if load.generated_tokens == before.generated_tokens and load.pending:
                    seen.add(load.progress)
                return load.generated_tokens > before.generated_tokens

            subject.until(generates, "the first token")
        print(f"{len(seen)} different readings during the prompt")
        assert len(seen - {before.progress}) >= 2

    @pytest.mark.parametrize("when", ["under load", "while idle"])
    def test_a_frozen_engine_passes_its_probes_with_work_pending_and_gives_no_token(self, subject, when):
        subject.idle()
        with subject.requests(int(when == "under load")):
            subject.until(lambda load: load.running == (when == "under load"), "the request to run")
            with subject.frozen(), subject.requests(int(when == "while idle")):
                subject.until(lambda load: load.pending, "pending work")
                paused = subject.ask("is_paused")
                stalled = subject.ask("load")
                with pytest.raises(calls.CallFailed, match="unreachable"):
                    subject.ask("generate_one_token", MODEL, 2)
                assert subject.ask("load").progress == stalled.progress
                assert web.call("GET", f"{subject.url}/health", timeout=10)[0] == 200
                assert not paused
                print(f"frozen {when}: {stalled}, paused: {paused}")

    @pytest.mark.parametrize("how", STOPS["vllm"])
    def test_an_engine_that_a_trainer_has_stopped_is_not_taken_for_running(self, subject, how):
        stop, body, undo = STOPS[subject.runtime][how]
        before = subject.idle()
        subject.stop(stop, body)
        with subject.requests():
            try:
                subject.until(lambda load: load.pending, "the request to be held")
                if (subject.runtime, how) == ("sglang", "sleep"):
                    with pytest.raises(calls.CallFailed, match="may be asleep"):
                        subject.ask("is_paused")
                else:
                    assert subject.ask("is_paused") is True
            finally:
                subject.post(undo, body if how == "sleep" else {})
            subject.until(lambda load: load.generated_tokens > before.generated_tokens, "it to go on")
            if (subject.runtime, how) != ("sglang", "sleep"):
                assert subject.ask("is_paused") is False

    def test_the_weight_version_is_the_trainers(self, subject):
        subject.idle()
        subject.post("/update_weight_version", {"new_version": "7"})
        assert subject.ask("weight_version") == "7"

    def test_an_adapter_is_listed_and_changes_the_answer_until_it_is_unloaded(self, subject):
        base, name = subject.answer(MODEL), "acme/noise-1"
        model = subject.api.adapter_model.format(base=MODEL, adapter=name)
        subject.ask("load_adapter", name, str(adapter.write(subject.folder / "good")))
        assert subject.ask("adapters") == {name}
        assert subject.answer(model) != base == subject.answer(MODEL)
        if subject.runtime == "sglang":
            assert subject.answer(name) == base
        with pytest.raises(calls.CallFailed, match="already"):
            subject.ask("load_adapter", name, str(subject.folder / "good"))
        subject.ask("unload_adapter", name)
        assert subject.ask("adapters") == set()
        with pytest.raises(calls.CallFailed, match=name):
            subject.ask("unload_adapter", name)
        if subject.runtime == "sglang":  # It loads the adapter again for a request, and refuses only an unknown one.
            assert (subject.answer(model) != base, subject.ask("adapters")) == (True, {name})
            subject.ask("unload_adapter", name)
            model += "-unknown"
        status, text, _ = web.call("POST", subject.url + TEXT, json.dumps({"model": model, "prompt": "a"}).encode())
        assert status == {"vllm": 404, "sglang": 400}[subject.runtime], text

    def test_a_bad_adapter_is_refused_with_the_cause_and_the_base_model_goes_on(self, subject):
        base = subject.answer(MODEL)
        adapter.write(subject.folder / "wide", rank=2 * MAX_RANK)
        for folder, cause in (("wide", f"rank {2 * MAX_RANK}"), ("absent", MISSING[subject.runtime])):
            with pytest.raises(calls.CallFailed) as raised:
                subject.ask("load_adapter", "bad", str(subject.folder / folder))
            print(raised.value.status, raised.value.detail)
            assert cause in raised.value.detail
            assert not raised.value.detail.startswith("{")
        assert (subject.ask("adapters"), subject.answer(MODEL)) == (set(), base)
