"""Repeats the slow calls that a pool's plan asks for, each in a task of its own, so that none holds up a pass.

What a call does is up to the request's handler, in handlers/.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from workerpool.api.pool import Pool
from workerpool.controller.clients.endpoint import EndpointClient
from workerpool.controller.context import OperatorContext
from workerpool.controller.handlers import HANDLER_OF
from workerpool.controller.handlers.base import Handler, PoolAccess
from workerpool.controller.secret_values import SecretValues
from workerpool.kube.backoff import Backoff
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Problem, Request, Unknown
from workerpool.plan.core.requests import EndpointState, RouterState

REFUSED_PAUSE_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass
class RunningRequest:
    request: Request[Any]  # as the latest pass gave it
    handler: Handler[Any]
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)
    problem: Problem | None = None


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
        self.reports: dict[Request[Any], Any] = {}
        self._tasks = tasks
        self._wake = wake
        self._hurry = hurry
        self._where = {"namespace": pool.namespace, "pool": pool.name}
        self._running: dict[Request[Any], RunningRequest] = {}
        secrets = SecretValues(context.api, pool.namespace)
        self._access = PoolAccess(context, pool, secrets, EndpointClient(context, pool))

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
            running = self._running.get(request)
            if not running:
                self._start(request)
            elif vars(request) != vars(running.request):  # Equal requests may differ in the fields not compared.
                running.request = request
                if running.handler.prompt:
                    running.changed.set()

    def _start(self, request: Request[Any]) -> None:
        handler = HANDLER_OF[type(request)](self._access)
        running = RunningRequest(request, handler)
        running.task = self._tasks.create_task(self._repeat(running))
        self._running[request] = running

    async def _repeat(self, running: RunningRequest) -> None:
        backoff = Backoff(first_delay=1)
        while True:
            running.changed.clear()
            try:
                report = await running.handler.run(running.request)
            except Exception as error:
                self._report_failure(running, error, backoff)
                await asyncio.sleep(backoff.after(error))
                continue

            backoff.reset()
            self._publish(running, report)
            if running.problem:
                running.problem = None
                self._wake()

            pause = running.handler.pause
            if isinstance(report, Unknown) and report.refused:
                pause = REFUSED_PAUSE_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await running.changed.wait()

    def _report_failure(self, running: RunningRequest, error: Exception, backoff: Backoff) -> None:
        name = type(running.request).__name__
        log.warning("%s failed: %s", name, error, extra=self._where)
        if backoff.worth_reporting:
            running.problem = Problem(reasons.REQUEST_FAILING, f"the operator's {name} request keeps failing: {error}")
            self._wake()
        self._publish(running, Unknown(f"cannot be asked: {error}"))

    def _publish(self, running: RunningRequest, report: object) -> None:
        """A failure too replaces the last report, which would grow stale."""
        last = self.reports.get(running.request)
        report = _dated(report, last)
        if report == last:
            return
        self.reports[running.request] = report
        if running.handler.urgent:
            self._hurry()
        else:
            self._wake()


def _dated(report: object, last: object) -> object:
    """Gives a report's failure, if it has one, the time of the first failure in a row."""
    failure = _failure_in(report)
    if not failure:
        return report

    since = time.time()
    earlier = _failure_in(last)
    if earlier and _continues(failure, earlier):
        since = earlier.since
    failure = replace(failure, since=since)

    if isinstance(report, RouterState | EndpointState):
        return replace(report, failure=failure)
    return failure


def _continues(failure: Unknown, earlier: Unknown) -> bool:
    if failure.pending or earlier.pending:  # Each engine gets its own time to be listed.
        return failure.cause == earlier.cause
    return True


def _failure_in(report: object) -> Unknown | None:
    if isinstance(report, RouterState | EndpointState):
        return report.failure
    if isinstance(report, Unknown):
        return report
    return None
