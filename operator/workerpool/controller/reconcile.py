"""One level-triggered loop for each pool: observe, plan, execute. Nothing that matters is carried between passes."""

import asyncio
import contextlib
import logging
import math
import time

from workerpool.api.status import Condition, PoolStatus, timestamp
from workerpool.controller.background import BackgroundRequests
from workerpool.controller.cache import Resource
from workerpool.controller.context import OperatorContext
from workerpool.controller.executor import Executor
from workerpool.controller.missing_pods import MissingPods
from workerpool.controller.pacing import LONGEST_PAUSE_SECONDS, PlanningBudget
from workerpool.controller.status_writer import StatusWriter
from workerpool.controller.telemetry import metrics
from workerpool.kube.backoff import Backoff
from workerpool.kube.client import ApiError
from workerpool.plan.checks import effective_spec
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.spec import EffectiveSpec
from workerpool.plan.pool import plan_pool

SMALL_PASS_SECONDS = 0.005  # A large pool pays for the rest of a pass itself, and so does not slow the others' start.
WRITES_SECONDS = 0.5  # The next pass waits this long for the writes of the last, and then goes ahead beside them.

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, context: OperatorContext, resource: Resource, tasks: asyncio.TaskGroup) -> None:
        self._context = context
        self._resource = resource
        self._pool = resource.pool
        self._tasks = tasks
        self._woken = asyncio.Event()
        self._hurried = asyncio.Event()
        self._spec: EffectiveSpec | None = None
        self._budget = PlanningBudget()  # so that a large pool's events are taken in batches
        self._status = StatusWriter(context.api, context.progress_budget, resource, self.wake)
        self._executor = Executor(context, resource.pool, tasks, self.wake, self._hurry)
        self._requests = BackgroundRequests(context, resource.pool, tasks, self.wake, self._hurry)
        self._missing = MissingPods(context, resource.pool)
        self._loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._status.observe(self._resource)
        self._context.set_status(self._pool.uid, self._status.latest)
        self._loops = [self._tasks.create_task(self._run()), self._tasks.create_task(self._status.run())]

    def wake(self) -> None:
        self._woken.set()

    def _hurry(self) -> None:
        """Something is waiting for the next pass, so that does not let events gather."""
        self._hurried.set()
        self.wake()

    def update(self, resource: Resource) -> None:
        annotated = resource.annotations != self._resource.annotations
        edited = resource.generation != self._resource.generation
        self._resource = resource
        if edited:
            self._spec = None
            self._executor.spec_changed()
        if self._status.observe(resource) or edited or annotated:
            self.wake()

    def stop(self) -> None:
        for task in self._loops:
            task.cancel()
        self._executor.stop()
        self._requests.keep(())
        self._context.set_status(self._pool.uid, None)
        metrics.forget(self._pool)

    @property
    def _is_starting(self) -> bool:
        """Whether the pool serves nothing yet. Such a pool can afford to hear of its pods a little late."""
        return not (self._status.latest.was_complete or self._status.latest.served)

    def _reconcile(self) -> float:
        """Plans from a snapshot and starts the writes. Returns when to look again, if nothing happens before."""
        context = self._context
        pods = context.cache.pods
        uid = self._pool.uid
        self._spec = self._spec or _effective_spec(self._resource, self._status.latest, context.image_mirror)
        snapshot = Snapshot(
            pool=self._pool,
            pool_generation=self._resource.generation,
            now=time.time(),
            cluster=context.cluster,
            status=self._status.latest,
            stored=self._status.stored,
            workers=[*pods.owned_by(uid), *(pod for pod in pods.only_labelled(self._pool) if pod.orphan)],
            objects=context.cache.objects(self._pool),
            refusals=self._executor.refusals,
            reports=self._requests.reports,
            failing_calls=[*self._executor.problems, *self._requests.problems],
            created=self._resource.created,
            annotations=self._resource.annotations,
        )
        plan = plan_pool(self._spec, snapshot)
        context.set_status(uid, plan.status)
        self._status.offer(plan.status)
        self._requests.keep(plan.requests)
        return min(plan.wake_at, self._executor.start(plan.actions))

    async def _run(self) -> None:
        backoff = Backoff()
        if self._context.cache.pods.owned_by(self._pool.uid):
            wake_at = await self._pass(backoff)
        else:
            async with self._context.new_pools.admit():
                wake_at = await self._pass(backoff)

        while True:
            await self._wait_for_next_pass(wake_at)
            wake_at = await self._pass(backoff)

    async def _wait_for_next_pass(self, wake_at: float) -> None:
        """A pool that has been at rest is planned as soon as it is woken. A busy one lets events gather."""
        if self._is_starting and self._executor.is_creating_many:  # Until that ends, a pass only counts pods.
            await self._let_events_gather(LONGEST_PAUSE_SECONDS)
        else:
            await self._let_events_gather(self._budget.pause)

        timeout = None
        if wake_at != math.inf:
            timeout = wake_at - time.time() + 0.01  # The event loop's timers may fire a little early.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._woken.wait()

        if self._is_starting:
            await self._let_events_gather(self._context.starting_pools.pause)

    async def _let_events_gather(self, seconds: float) -> None:
        if not seconds:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._hurried.wait()

    async def _pass(self, backoff: Backoff) -> float:
        """Runs `_reconcile` in this pool's turn, charges its cost, and waits a little for its writes."""
        try:
            await self._missing.look_up(self._status.latest.allocations)
            # One pass in each turn of the event loop, so that a thousand woken pools do not keep it from the Lease.
            async with self._context.planning:
                await asyncio.sleep(0)
                if self._missing.among(self._status.latest.allocations):  # One more went while this pool waited.
                    return time.time()
                self._woken.clear()
                self._hurried.clear()
                began = time.monotonic()
                cpu_before = time.thread_time()
                wake_at = self._reconcile()
        except Exception as error:
            if not isinstance(error, ApiError) or backoff.worth_reporting:
                self._report_failure(error)
            await asyncio.sleep(backoff.after(error))
            return time.time()

        backoff.reset()
        cost = time.thread_time() - cpu_before
        self._budget.charge(cost)
        if self._is_starting:
            self._context.starting_pools.charge(min(cost, SMALL_PASS_SECONDS))
        await self._executor.wait(WRITES_SECONDS)
        metrics.RECONCILE_SECONDS.observe(time.monotonic() - began)
        return wake_at

    def _report_failure(self, error: Exception) -> None:
        """A pass fails by a defect of the operator, or if a missing pod cannot be looked up. No other pool suffers."""
        where = {"namespace": self._pool.namespace, "pool": self._pool.name}
        log.error("reconcile failed: %r", error, extra=where, exc_info=True)
        metrics.RECONCILE_ERRORS.labels(*where.values()).inc()
        status = _stalled_by(error, self._status.latest, self._resource.generation)
        self._context.set_status(self._pool.uid, status)
        self._status.offer(status)


def _effective_spec(resource: Resource, status: PoolStatus, image_mirror: str) -> EffectiveSpec:
    effective = effective_spec(resource.pool, resource.spec, status, image_mirror)
    if effective.blueprint:
        metrics.start_at_zero(resource.pool, effective.blueprint)
    return effective


def _stalled_by(error: Exception, status: PoolStatus, generation: int) -> PoolStatus:
    earlier = status.condition("Stalled")
    stalled = Condition(
        type="Stalled",
        status="True",
        reason=reasons.RECONCILE_FAILED,
        message=f"the operator cannot plan this pool, and leaves its pods alone: {repr(error)[:500]}; see its log",
        last_transition_time=earlier.last_transition_time if earlier else timestamp(time.time()),
        observed_generation=generation,
    )
    ready = [condition for condition in status.conditions if condition.type == "Ready"]
    return status.model_copy(update={"observed_generation": generation, "conditions": [*ready, stalled]})
