"""Draining, demand and the check for hangs read an engine's metrics at the path that its runtime names."""

import asyncio
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from yarl import URL

from tests.endpoint.servers import Router as Server
from tests.plan.world import World
from workerpool.api.record import Record
from workerpool.api.series import series
from workerpool.controller.clients import calls
from workerpool.controller.handlers.autoscaling import MeasureDemandHandler
from workerpool.controller.handlers.base import PoolAccess
from workerpool.controller.handlers.core import AwaitIdleHandler
from workerpool.controller.handlers.hangs import WatchProgressHandler
from workerpool.plan.autoscaling.load import PolicySettings
from workerpool.plan.autoscaling.requests import GroupToSize, MeasureDemand
from workerpool.plan.core.requests import AwaitIdle
from workerpool.plan.hangs.requests import WatchProgress
from workerpool.specs.engine_api import EngineApi, Metrics, Probe
from workerpool.specs.group import Managed, PortSpec, Program
from workerpool.specs.runtimes import RUNTIMES
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.runtimes.idle import wait_until_idle

PATH = "/cage/gauges"
BUSY = series("parrot_busy")
METRICS = Metrics(
    path=PATH, running=BUSY, waiting=(), unfinished=BUSY, progress=(), prompt_tokens=(), generated_tokens=()
)
API = EngineApi(8, METRICS, Probe("/talk"))


@pytest.fixture
def engine():
    """It has `busy` requests, and says so only at PATH."""

    def answer(exchange):
        if exchange.path == PATH:
            exchange.answer(200, b"parrot_busy %d\n" % server.busy)
        else:
            exchange.answer(404)

    with Server() as server:
        server.busy = 3
        server.default = answer
        server.leader = SimpleNamespace(
            cell=0, incarnation="first", record=Record(), guard=None, url=lambda: server.url
        )
        yield server


class QuietEndpoint:
    async def traffic(self, awaiting):
        return {}, True


def report(handler_type, request, rounds=1):
    async def run():
        async with calls.session() as http:
            handler = handler_type(PoolAccess(SimpleNamespace(http=http), None, None, QuietEndpoint()))
            return [await handler.run(request) for _ in range(rounds)]

    return asyncio.run(run())[-1]


def test_a_pod_is_drained_by_its_own_path_after_its_runtime_has_left_the_spec(engine, monkeypatch):
    program = Program(ports=[PortSpec("http")], load_metrics=["parrot_busy"], engine_api=API)
    monkeypatch.setitem(RUNTIMES, "parrot", Runtime("parrot", lambda *_: program, Managed(), default_router="none"))
    model = {"name": "m", "path": "w", "image": "i", "engines": [{"name": "e"}]}
    world = World()
    world.apply(models=[model | {"runtime": "parrot"}])
    world.settle()
    [parrot] = world.workers()

    world.busy.add(parrot.uid)
    world.apply(models=[model | {"runtime": "vllm", "router": {"kind": "none"}}])
    world.run(30)
    [requests] = world.reports.values()
    [asked] = [request for request in requests if isinstance(request, AwaitIdle)]

    at_the_server = replace(asked, url=asked.url.replace(parrot.url(), engine.url))
    assert report(AwaitIdleHandler, at_the_server) is False
    engine.busy = 0
    assert report(AwaitIdleHandler, at_the_server) is True


def test_a_pod_whose_record_names_no_path_has_the_usual_one():
    assert Record.model_validate_json('{"loadMetrics": ["vllm:num_requests_running"]}').metrics_path == "/metrics"


def test_the_hook_that_waits_for_an_idle_engine_asks_there(engine):
    engine.scripts = [lambda exchange: exchange.answer(200, b"parrot_busy 1\n")]
    engine.busy = 0
    bash, option, script, name, _delay, *arguments = wait_until_idle(
        "127.0.0.1", URL(engine.url).port, PATH, ["parrot_busy"]
    )
    subprocess.run([bash, option, script, name, "0", *arguments], check=True, timeout=60)
    assert [request.path for request in engine.requests] == [PATH, PATH]


def test_demand_is_read_there(engine):
    group = GroupToSize("e", PolicySettings(0, 8, "regular", 8, 60, 4), 1, None, (engine.leader,), 0)
    request = MeasureDemand("m", (group,), ((engine.leader, API),))
    assert report(MeasureDemandHandler, request)["e"].known


def test_work_without_progress_is_seen_there(engine):
    request = WatchProgress("e", API, 0, (engine.leader,))
    assert report(WatchProgressHandler, request, rounds=2) == {"first": False}
    engine.busy = 0
    assert report(WatchProgressHandler, request, rounds=2) is None
