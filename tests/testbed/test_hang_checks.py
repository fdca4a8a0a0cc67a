"""The operator's watch and its probe, against stand-in engines that run as plain processes."""

import asyncio
from types import SimpleNamespace

import pytest

from testbed.standins import web
from tests.engines import reports
from tests.engines.recording import MODEL
from tests.testbed.test_standins import running
from workerpool.controller.clients import calls
from workerpool.controller.handlers.base import PoolAccess
from workerpool.controller.handlers.hangs import ProbeEngineHandler, WatchProgressHandler, last_lines
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress


@pytest.fixture
def sglang():
    with running("sglang", **reports.VARIABLES) as url:
        yield reports.Subject("sglang", url, None, None)


def leader_of(subject, name=MODEL):
    record = SimpleNamespace(key_secret=None, served_name=name)
    return SimpleNamespace(incarnation="engine", record=record, guard=None, url=lambda: subject.url)


def observe(handler, scenario):
    async def run():
        async with calls.session() as http:
            return await scenario(handler(PoolAccess(SimpleNamespace(http=http), None, None, None)))

    return asyncio.run(run())


def stalls_between_two_requests(subject):
    """Each client gives up before `hangSeconds` is over, and for a while there is none."""

    async def scenario(watch):
        request = WatchProgress("group", subject.api, 1, (leader_of(subject),))
        await watch.run(request)
        for _ in range(2):
            with subject.requests():
                await asyncio.to_thread(subject.until, lambda load: load.pending, "the request")
                report = await watch.run(request)
            await asyncio.to_thread(subject.idle)
            assert await watch.run(request) is None
            await asyncio.sleep(request.seconds)
        return report

    return observe(WatchProgressHandler, scenario)


def test_a_frozen_engine_is_found_although_its_clients_give_up(sglang):
    web.call("POST", f"{sglang.url}/standin/freeze")
    assert stalls_between_two_requests(sglang) == {"engine": False}


def test_an_sglang_that_sleeps_is_not_suspect_until_its_scheduler_is_silent_too(sglang):
    sglang.post("/release_memory_occupation", {})
    assert stalls_between_two_requests(sglang) is None
    web.call("POST", f"{sglang.url}/standin/freeze")
    assert stalls_between_two_requests(sglang) == {"engine": None}


def test_an_engine_that_is_paused_during_the_probe_does_not_hang(sglang):
    sglang.post("/pause_generation", {})
    request = ProbeEngine("engine", sglang.api, 1, False, leader_of(sglang))
    assert observe(ProbeEngineHandler, lambda probe: probe.run(request)) == ProbeResult(hung=False)


def test_a_refused_probe_is_unknown():
    with running("vllm") as url:
        vllm = reports.Subject("vllm", url, None, None)
        request = ProbeEngine("engine", vllm.api, 30, False, leader_of(vllm, "another model"))
        assert observe(ProbeEngineHandler, lambda probe: probe.run(request)).refused


def test_the_log_end_is_not_crowded_out_by_requests_that_came_after_the_hang():
    later = """(APIServer pid=1) INFO [logger.py:63] Received request cmpl-1-0: params: SamplingParams(n=1)
(APIServer pid=1) INFO [async_llm.py:578] Added request cmpl-1-0-adc92f86.
(APIServer pid=1) INFO [async_llm.py:922] Aborted request(s) cmpl-1-0-adc92f86.
(APIServer pid=1) INFO [async_llm.py:783] Request cmpl-1-0 aborted.
[04:41:12] Receive: obj=GenerateReqInput(rid='1')
INFO:     10.77.0.1:5000 - "GET /metrics HTTP/1.1" 200 OK
"""
    assert last_lines("NCCL timeout\n" + later * 50) == "NCCL timeout"
