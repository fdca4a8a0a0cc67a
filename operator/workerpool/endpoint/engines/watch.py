"""Checks the engines that are not known to be up, and reads the gauges of those that are busy."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from workerpool.api.endpoint_table import Engine, EngineGroup
from workerpool.api.series import Samples
from workerpool.endpoint.choosing import limit
from workerpool.endpoint.config import Config
from workerpool.endpoint.engines.queues import Queues, ServiceQueue
from workerpool.endpoint.engines.state import EngineState, Health
from workerpool.endpoint.replicas.others import Others
from workerpool.endpoint.upstream import Upstreams

ROUND_SECONDS = 0.25  # also between two readings of an engine that is at its limit
CHECK_SECONDS = 1  # between two checks, and between two readings of any other engine
ENGINES_IN_A_ROUND = 32  # More engines than this behind one router are read less often.
# The operator pushes the table every 2 s.
UNATTENDED_SECONDS = 10
# Gauges that could not be read so many times in a row no longer hold any request back.
FAILED_READINGS = 3

log = logging.getLogger(__name__)


@dataclass
class _Calls:
    """Those about one target."""

    under_way: asyncio.Task[None] | None = None
    last_ended: float = 0
    failed_readings: int = 0


class Watch:
    def __init__(self, config: Config, queues: Queues, upstreams: Upstreams, others: Others) -> None:
        self._config, self._queues, self._upstreams, self._others = config, queues, upstreams, others
        self._checks: WeakKeyDictionary[EngineState, _Calls] = WeakKeyDictionary()
        self._readings: WeakKeyDictionary[EngineState, _Calls] = WeakKeyDictionary()

    async def run(self) -> None:
        while True:
            self._queues.doubted.clear()
            for service in list(self._queues.services.values()):
                self._look_after(service)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS):
                    await self._queues.doubted.wait()

    def _look_after(self, service: ServiceQueue) -> None:
        unattended = time.monotonic() - self._config.pushed_at > UNATTENDED_SECONDS
        if unattended != service.unattended:
            service.unattended = unattended
            service.review()

        reads_gauges = self._others.oldest == self._others.own_name
        for state in service.wanted():
            if state.health is not Health.UP:
                calls = self._checks.setdefault(state, _Calls())
                if _is_due(calls, 0 if state.health is Health.DOUBTED else CHECK_SECONDS):
                    _start(calls, self._check(service, state))
            elif reads_gauges:
                self._keep_limit(service, state)

    async def _check(self, service: ServiceQueue, state: EngineState) -> None:
        is_up = await self._get(service, state.listed.url, state.group.health_path) is not None
        if is_up and state.health is Health.DOWN:
            log.info("%s of %s answers", state.listed.name, service.listed.model)
        if not is_up and state.health is Health.DOUBTED:
            log.warning("%s of %s does not answer, and is passed over", state.listed.name, service.listed.model)
        if is_up:
            state.health = Health.UP
        elif state.health is Health.DOUBTED:  # Otherwise the operator may just have found it ready.
            state.health = Health.DOWN
        service.review()

    def _keep_limit(self, service: ServiceQueue, state: EngineState) -> None:
        target = state.target
        if target.room and target.total.requests <= limit.FEW_WAITING:
            first = service.first_limit(state)
            if target.limit < first or (service.listed.has_router and target.limit != first):
                service.set_limit(target, first)
            return

        engines = _engines_behind(service, state)
        pause = CHECK_SECONDS if target.room else ROUND_SECONDS / 2
        calls = self._readings.setdefault(state, _Calls())
        if _is_due(calls, pause * max(1, len(engines) / ENGINES_IN_A_ROUND)):
            _start(calls, self._adjust_limit(service, state, engines, calls))

    async def _adjust_limit(
        self, service: ServiceQueue, state: EngineState, engines: list[tuple[Engine, EngineGroup]], calls: _Calls
    ) -> None:
        answers = await asyncio.gather(*(self._read(service, engine, group) for engine, group in engines))
        readings = [reading for reading in answers if reading]
        target = state.target
        calls.failed_readings = 0 if readings else calls.failed_readings + 1
        if readings:
            per_second = target.arrivals.per_second(time.monotonic())
            has_router = service.listed.has_router
            service.set_limit(
                target, limit.next_limit(target.limit, target.total.requests, per_second, readings, has_router)
            )
        elif calls.failed_readings >= FAILED_READINGS:
            service.set_limit(target, state.group.max_running or limit.NO_LIMIT)

    async def _read(self, service: ServiceQueue, engine: Engine, group: EngineGroup) -> limit.Reading | None:
        gauges = group.gauges
        if not gauges:
            return None
        text = await self._get(service, engine.url, gauges.path)
        if text is None:
            return None
        try:
            samples = Samples(text.decode(), (*gauges.running, *gauges.waiting, *gauges.waiting_for_prefill))
        except ValueError:
            return None
        if not samples.has(gauges.running):
            return None
        waiting = max(0, samples.total(gauges.waiting) - samples.total(gauges.waiting_for_prefill))
        return limit.Reading(samples.total(gauges.running), waiting, group.max_running, group.role)

    async def _get(self, service: ServiceQueue, url: str, path: str) -> bytes | None:
        headers = self._config.headers_for_engines(service.url)
        try:
            status, body = await self._upstreams.get(url, path, headers)
        except OSError:
            return None
        return body if status == 200 else None


def _engines_behind(service: ServiceQueue, state: EngineState) -> list[tuple[Engine, EngineGroup]]:
    if not service.listed.has_router:
        return [(state.listed, state.group)]
    groups = service.listed.groups
    return [(engine, group) for group in groups for engine in group.engines if engine.state == "Serving"]


def _is_due(calls: _Calls, pause: float) -> bool:
    return not calls.under_way and time.monotonic() >= calls.last_ended + pause


def _start(calls: _Calls, call: Coroutine[None, None, None]) -> None:
    def ended(_: object) -> None:
        calls.under_way = None
        calls.last_ended = time.monotonic()

    calls.under_way = asyncio.create_task(call)
    calls.under_way.add_done_callback(ended)
