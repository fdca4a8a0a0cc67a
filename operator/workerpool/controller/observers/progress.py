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
from workerpool.controller.observers.base import EngineMetrics, Observer, PoolAccess
from workerpool.kube.client import ApiError
from workerpool.plan.core.observed.snapshot import Unknown, Worker
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress

USUAL_PAUSE_SECONDS, STALLED_PAUSE_SECONDS = 8, 2
CONCURRENT_READINGS = 64
LOG_LINES, LINE_CHARACTERS = 20, 200
ABOUT_A_REQUEST = re.compile(
    r'"(GET|POST) /|(Received|Added|Aborted) request|Request \S+ aborted|(Receive|Finish): obj=', re.IGNORECASE
)

Progress = tuple[float, ...] | None  # none from a scheduler that does not answer


@dataclass(frozen=True)
class Reading:
    has_work: bool
    progress: Progress


async def _read(engine: EngineClient | EngineMetrics) -> Reading:
    try:
        load = await engine.load()
    except SchedulerSilent:
        return Reading(True, None)
    return Reading(load.pending > 0, load.progress)


class ProgressWatch(Observer):
    prompt = False

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._still: dict[str, tuple[Progress, float]] = {}  # by incarnation: the counters, and since when work waits
        self._turn = asyncio.Semaphore(CONCURRENT_READINGS)
        self._begun = False

    async def run(self, request: WatchProgress) -> Mapping[str, bool | None] | None:
        """Reports nothing while all is well, so that a busy pool is not planned again for each reading."""
        # The first round is left out: it would fall among the starts of the group's other cells.
        leaders, self._begun = request.leaders if self._begun else (), True
        self._still = {key: self._still[key] for leader in leaders if (key := leader.incarnation) in self._still}
        stalled: dict[str, bool | None] = {}
        await asyncio.gather(*(self._check(leader, request, stalled) for leader in leaders))
        left = (since + request.seconds - time.monotonic() for _, since in self._still.values())
        usual = min(STALLED_PAUSE_SECONDS if stalled else USUAL_PAUSE_SECONDS, request.seconds / 4)
        self.pause = min([usual, *(seconds for seconds in left if seconds > 0)])
        return stalled or None

    async def _check(self, leader: Worker, request: WatchProgress, stalled: dict[str, bool | None]) -> None:
        key = leader.incarnation
        try:
            async with self._turn:
                asked, reading = time.monotonic(), await _read(self.access.metrics_of(leader, request.api))
        except CallFailed:  # What it did meanwhile will show in its counters.
            return
        progress, since = self._still.get(key, (reading.progress, asked))
        if progress != reading.progress:
            del self._still[key]
            since = asked
        # Without work the clock goes on, since the clients of an engine that hangs give up and come back.
        if not reading.has_work:
            return
        self._still[key] = reading.progress, since
        if time.monotonic() - since >= request.seconds:
            with contextlib.suppress(CallFailed):
                stalled[key] = await (await self.access.engine(leader, request.api)).is_paused()
            if stalled.get(key, True):  # It is paused, or may be. Afterwards it gets its whole time again.
                del self._still[key]


class Probe(Observer):
    pause, prompt = 5, False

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

    async def _after_failure(self, engine: EngineClient, before: Reading, request: ProbeEngine) -> ProbeResult:
        moved, paused = (await _read(engine)).progress != before.progress, await engine.is_paused()
        if moved or paused or (paused is None and request.under_job):
            return ProbeResult(hung=False)
        return ProbeResult(hung=True, log_end=await self._log_end(request.leader))

    async def _log_end(self, leader: Worker) -> str:
        chunks, query = [], {"container": names.MAIN_CONTAINER, "tailLines": "2000", "limitBytes": str(8 << 20)}
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(5):
                log = self.access.context.api.stream(
                    "Pod", self.access.pool.namespace, f"{leader.name}/log", None, **query
                )
                chunks = [chunk async for chunk in log]
        return last_lines(b"".join(chunks).decode(errors="replace"))


def last_lines(log: str) -> str:
    """Without those about single requests, which the HTTP server goes on writing after the scheduler has stopped."""
    lines = [
        line[:LINE_CHARACTERS] for line in log.splitlines() if not ABOUT_A_REQUEST.search(line, 0, LINE_CHARACTERS)
    ]
    return "\n".join(lines[-LOG_LINES:])
