"""Finds the engines that have work and make no progress, and asks one for a token."""

import asyncio
import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from workerpool.api import names
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import EngineClient, SchedulerSilent
from workerpool.controller.handlers.base import EngineMetrics, Handler, PoolAccess
from workerpool.kube.client import ApiError
from workerpool.plan.core.observed.snapshot import Unknown, Worker
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress

USUAL_PAUSE_SECONDS = 8
STALLED_PAUSE_SECONDS = 2
CONCURRENT_READINGS = 64
LOG_LINES = 20
LINE_CHARACTERS = 200
ABOUT_A_REQUEST = re.compile(
    r'"(GET|POST) /|(Received|Added|Aborted) request|Request \S+ aborted|(Receive|Finish): obj=', re.IGNORECASE
)

Progress = tuple[float, ...] | None  # none from a scheduler that does not answer


@dataclass(frozen=True)
class ProgressReading:
    has_work: bool
    progress: Progress


@dataclass(frozen=True)
class Standstill:
    """An engine's counters, and since when it has had work without moving them."""

    progress: Progress
    since: float


async def _read(engine: EngineClient | EngineMetrics) -> ProgressReading:
    try:
        load = await engine.load()
    except SchedulerSilent:
        return ProgressReading(True, None)
    return ProgressReading(load.pending > 0, load.progress)


class WatchProgressHandler(Handler[WatchProgress]):
    handles = WatchProgress
    prompt = False

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._standstills: dict[str, Standstill] = {}  # by incarnation
        self._readings = asyncio.Semaphore(CONCURRENT_READINGS)
        self._begun = False

    async def run(self, request: WatchProgress) -> Mapping[str, bool | None] | None:
        """Reports nothing while all is well, so that a busy pool is not planned again for each reading."""
        present = {leader.incarnation for leader in request.leaders}
        for gone in self._standstills.keys() - present:
            del self._standstills[gone]

        stalled: dict[str, bool | None] = {}
        if self._begun:  # The first round is left out: it would fall among the starts of the group's other cells.
            await asyncio.gather(*(self._check(leader, request, stalled) for leader in request.leaders))
        self._begun = True

        self.pause = self._next_pause(request, any_stalled=bool(stalled))
        return stalled or None

    def _next_pause(self, request: WatchProgress, any_stalled: bool) -> float:
        """The usual pause, or less if an engine's time runs out before that."""
        usual = STALLED_PAUSE_SECONDS if any_stalled else USUAL_PAUSE_SECONDS
        pause = min(usual, request.seconds / 4)
        for standstill in self._standstills.values():
            left = standstill.since + request.seconds - time.monotonic()
            if left > 0:
                pause = min(pause, left)
        return pause

    async def _check(self, leader: Worker, request: WatchProgress, stalled: dict[str, bool | None]) -> None:
        incarnation = leader.incarnation
        try:
            async with self._readings:
                asked = time.monotonic()
                reading = await _read(self.access.metrics_of(leader, request.api))
        except CallFailed:  # What it did meanwhile will show in its counters.
            return

        earlier = self._standstills.get(incarnation)
        if earlier and earlier.progress != reading.progress:
            del self._standstills[incarnation]
        # Without work the clock goes on, since the clients of an engine that hangs give up and come back.
        if not reading.has_work:
            return
        standstill = self._standstills.setdefault(incarnation, Standstill(reading.progress, asked))
        if time.monotonic() - standstill.since < request.seconds:
            return

        with contextlib.suppress(CallFailed):
            engine = await self.access.engine(leader, request.api)
            stalled[incarnation] = await engine.is_paused()
        if stalled.get(incarnation, True):  # It is paused, or may be. Afterwards it gets its whole time again.
            del self._standstills[incarnation]


class ProbeEngineHandler(Handler[ProbeEngine]):
    handles = ProbeEngine
    pause = 5
    prompt = False

    async def run(self, request: ProbeEngine) -> ProbeResult | Unknown:
        engine = await self.access.engine(request.leader, request.api)
        try:
            before = await _read(engine)
            try:
                await engine.generate_one_token(request.leader.record.served_name or "", request.seconds)
            except CallFailed as failure:
                if failure.cause != "unreachable" and failure.status < 500:
                    raise  # A refusal, as for a key, shows nothing about the scheduler.
                return await self._after_failure(engine, before, request)
            return ProbeResult(hung=False)
        except CallFailed as failure:
            return failure.as_unknown("when checked for a hang")

    async def _after_failure(self, engine: EngineClient, before: ProgressReading, request: ProbeEngine) -> ProbeResult:
        after = await _read(engine)
        moved = after.progress != before.progress
        paused = await engine.is_paused()
        if moved or paused or (paused is None and request.under_job):
            return ProbeResult(hung=False)
        return ProbeResult(hung=True, log_end=await self._log_end(request.leader))

    async def _log_end(self, leader: Worker) -> str:
        api = self.access.context.api
        chunks = []
        query = {"container": names.MAIN_CONTAINER, "tailLines": "2000", "limitBytes": str(8 << 20)}
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(5):
                log = api.stream("Pod", self.access.pool.namespace, f"{leader.name}/log", None, **query)
                chunks = [chunk async for chunk in log]
        return last_lines(b"".join(chunks).decode(errors="replace"))


def last_lines(log: str) -> str:
    """Without those about single requests, which the HTTP server goes on writing after the scheduler has stopped."""
    lines = []
    for line in log.splitlines():
        beginning = line[:LINE_CHARACTERS]
        if not ABOUT_A_REQUEST.search(beginning):
            lines.append(beginning)
    return "\n".join(lines[-LOG_LINES:])
