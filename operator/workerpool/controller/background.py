"""Makes the slow calls that a pool's plan asks for, each in a task of its own, so that none holds up a pass."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from workerpool.api.pool import Pool
from workerpool.controller import nodes
from workerpool.controller.clients import engines, ray, routers, weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.endpoint import EndpointClient
from workerpool.controller.context import OperatorContext
from workerpool.controller.engine_keys import EngineKeys
from workerpool.controller.observers.adapters import AdapterSync
from workerpool.controller.observers.base import Observer, PoolAccess
from workerpool.controller.observers.demand import DemandMeter
from workerpool.controller.observers.progress import Probe, ProgressWatch
from workerpool.controller.observers.weight_versions import WeightVersions
from workerpool.controller.secret_values import SecretValues
from workerpool.kube.backoff import Backoff
from workerpool.kube.client import ApiError
from workerpool.plan.adapters.requests import SyncAdapters
from workerpool.plan.autoscaling.requests import MeasureDemand
from workerpool.plan.canary import comparison
from workerpool.plan.canary.requests import ReadComparison
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Problem, Unknown
from workerpool.plan.core.requests import (
    AwaitIdle,
    CheckNode,
    DryRunPod,
    EndpointState,
    ListNodes,
    ReleaseGang,
    Request,
    RouterState,
    SyncEndpoint,
    SyncRouter,
)
from workerpool.plan.hangs.requests import ProbeEngine, WatchProgress
from workerpool.plan.job.requests import FollowJob, JobReport, ReadWeightVersions
from workerpool.plan.weights.requests import ReadDownloads
from workerpool.specs.group import SecretRef

PAUSE_SECONDS = {
    SyncRouter: 0.5,
    SyncEndpoint: 2,
    AwaitIdle: 0.3,
    FollowJob: 1,
    DryRunPod: 10,
    ListNodes: 10,
    CheckNode: 5,
    ReleaseGang: 5,
    ReadDownloads: 0.5,
    ReadComparison: 1,
}
OBSERVERS: dict[type, type[Observer]] = {
    MeasureDemand: DemandMeter,
    WatchProgress: ProgressWatch,
    ProbeEngine: Probe,
    SyncAdapters: AdapterSync,
    ReadWeightVersions: WeightVersions,
}
REFUSED_PAUSE_SECONDS = 5
SECOND_CHANCE_ROUNDS = 60  # This often, a router is given the ready engines again that it has marked unhealthy.

log = logging.getLogger(__name__)


@dataclass
class RunningRequest:
    request: Request[Any]  # as the latest pass gave it
    observer: Observer | None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)
    problem: Problem | None = None
    engine_keys: EngineKeys = field(default_factory=EngineKeys)


class BackgroundRequests:
    def __init__(
        self,
        context: OperatorContext,
        pool: Pool,
        tasks: asyncio.TaskGroup,
        wake: Callable[[], None],
        hurry: Callable[[], None],
    ):
        """`hurry` wakes the pool without waiting for more events."""
        self._hurry = hurry
        self.reports: dict[Request[Any], Any] = {}
        self._context, self._pool, self._tasks, self._wake = context, pool, tasks, wake
        self._running: dict[Request[Any], RunningRequest] = {}
        self._secrets, self._endpoint = SecretValues(context.api, pool.namespace), EndpointClient(context, pool)
        self._access = PoolAccess(context, pool, self._secrets, self._endpoint)

    @property
    def problems(self) -> list[Problem]:
        """Why some requests keep ending without a report."""
        return [running.problem for running in self._running.values() if running.problem]

    def keep(self, wanted: Iterable[Request[Any]]) -> None:
        """Starts or continues these requests, and ends all others."""
        wanted = set(wanted)
        for request in self._running.keys() - wanted:
            self._running.pop(request).task.cancel()
            self.reports.pop(request, None)
        for request in wanted:
            if not (running := self._running.get(request)):
                observer = OBSERVERS[type(request)](self._access) if type(request) in OBSERVERS else None
                self._running[request] = running = RunningRequest(request, observer)
                running.task = self._tasks.create_task(self._repeat(running))
            elif vars(request) != vars(running.request):
                running.request = request
                if not running.observer or running.observer.prompt:
                    running.changed.set()

    async def _repeat(self, running: RunningRequest) -> None:
        backoff, name = Backoff(first_delay=1), type(running.request).__name__
        for turn in itertools.count(1):
            running.changed.clear()
            try:
                observer = running.observer
                report = await (observer.run(running.request) if observer else self._run(running.request, turn))
            except Exception as error:
                where = {"namespace": self._pool.namespace, "pool": self._pool.name}
                log.warning("%s failed: %s", name, error, extra=where)
                if backoff.worth_reporting:
                    running.problem = Problem("RequestFailing", f"the operator's {name} request keeps failing: {error}")
                    self._wake()
                self._publish(running.request, Unknown(f"cannot be asked: {error}"))
                await asyncio.sleep(backoff.after(error))
                continue
            backoff.reset()
            self._publish(running.request, report)
            if running.problem:
                running.problem = None
                self._wake()
            refused = isinstance(report, Unknown) and report.refused
            pause = observer.pause if observer else PAUSE_SECONDS[type(running.request)]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REFUSED_PAUSE_SECONDS if refused else pause):
                    await running.changed.wait()

    def _publish(self, request: Request[Any], report: Any) -> None:
        """A failure replaces the last report, which would grow stale, and is dated from the first failure in a row."""
        last = self.reports.get(request)
        if failure := _failure_in(report):
            earlier = _failure_in(last)
            if earlier and (earlier.pending or failure.pending) and earlier.cause != failure.cause:
                earlier = None  # Each engine gets its own time to be listed.
            failure = replace(failure, since=earlier.since if earlier else time.time())
            report = replace(report, failure=failure) if isinstance(report, RouterState | EndpointState) else failure
        if report != last:
            self.reports[request] = report
            (self._hurry if isinstance(request, MeasureDemand) else self._wake)()

    async def _run(self, request: Request[Any], turn: int) -> Any:
        context = self._context
        match request:
            case SyncRouter():
                return await self._sync_router(request, again=turn % SECOND_CHANCE_ROUNDS == 0)
            case SyncEndpoint():
                return await self._endpoint.sync(request)
            case AwaitIdle():
                return await engines.is_idle(context.http, request, await self._access.key(request.key_secret))
            case FollowJob():
                return await self._follow_job(request)
            case DryRunPod():  # A pod that was accepted once is not tried again.
                return () if self.reports.get(request) == () else await self._dry_run(request)
            case ListNodes():
                return await context.node_lister.list_nodes()
            case CheckNode():
                return await nodes.is_dead(context.api, request.name)
            case ReadDownloads():
                return await self._read_downloads(request)
            case ReadComparison():
                counted = (
                    each.comparisons.get(request.release) for each in (await self._endpoint.traffic())[0].values()
                )
                return comparison.add(filter(None, counted))
            case ReleaseGang():
                await self._release_gang(request)
        return None

    async def _release_gang(self, request: ReleaseGang) -> None:
        for kind in request.kinds:
            try:
                await self._context.api.delete(kind, self._pool.namespace, request.cell_id, None)
            except ApiError as error:
                if error.code != 404:  # A cluster may serve only some versions of a kind.
                    raise

    async def _read_downloads(self, request: ReadDownloads) -> object:
        try:
            return await weights.downloads(
                self._context.http, request.url, await self._secrets.if_present(request.token)
            )
        except CallFailed as failure:
            if failure.status == 401:
                self._secrets.forget()
            return failure.as_unknown("when asked about its downloads")

    async def _sync_router(self, request: SyncRouter, again: bool) -> RouterState | Unknown:
        try:
            key = await self._secrets.get(SecretRef(request.key)) if request.key else None
        except ApiError as error:
            if not error.object_missing:
                raise
            return Unknown(f"has lost its key, the Secret {request.key}, and must be deleted", refused=True)
        keys = self._running[request].engine_keys
        request = replace(request, engines=await keys.fill_in(self._context.api, self._pool.namespace, request.engines))
        state = await routers.sync(self._context.http, request, key, revive=again)
        if isinstance(state, Unknown) and state.refused:  # The key may have been replaced.
            self._secrets.forget()
        return state

    async def _follow_job(self, request: FollowJob) -> JobReport:
        token = await self._secrets.get(request.token) if request.token else None
        report = await ray.follow(self._context.http, request, token)
        if report.state == "unreachable":
            self._secrets.forget()
        return report

    async def _dry_run(self, request: DryRunPod) -> tuple[Problem, ...]:
        """The name is expected to be taken, and the quota to be full, by the cell that is to be replaced."""
        try:
            await self._context.api.create(request.pod, dryRun="All")
        except ApiError as error:
            problem = parse.refusal(error.code, error.message)
            if not problem and error.code != 409:
                raise
            return (problem,) if problem and not parse.is_quota_in_use(error.message) else ()
        return ()


def _failure_in(report: object) -> Unknown | None:
    if isinstance(report, RouterState | EndpointState):
        return report.failure
    return report if isinstance(report, Unknown) else None
