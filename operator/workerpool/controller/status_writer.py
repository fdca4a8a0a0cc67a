"""Writes one pool's status: only when it has changed, and at most once a second."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from workerpool.api.schema import KIND
from workerpool.api.status import PoolStatus
from workerpool.controller.cache import Resource
from workerpool.controller.status_reader import read_status
from workerpool.controller.telemetry import metrics
from workerpool.kube.backoff import Backoff
from workerpool.kube.client import ONLY_METADATA, Api, ApiError
from workerpool.plan.state import awaited, urgent

PAUSE_SECONDS = 1
GATHER_SECONDS = 0.1  # Changes come in bursts.
# A status costs the API server as much as several pods, or dozens. Reports of mere progress, by all pools together,
# may take this share of the time, and each may be this late.
PROGRESS_SHARE = 0.05
PROGRESS_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass
class ProgressBudget:
    """When any pool may next write a status that only reports progress."""

    due: float = 0


class StatusWriter:
    """`latest` is the status that the last pass ended with, and `stored` the one that the API server has."""

    def __init__(self, api: Api, budget: ProgressBudget, resource: Resource, wake: Callable[[], None]) -> None:
        self.latest = PoolStatus()
        self.stored = PoolStatus()
        self._api = api
        self._budget = budget
        self._pool = resource.pool
        self._wake = wake
        self._where = {"namespace": self._pool.namespace, "pool": self._pool.name}
        self._version = 0
        self._sent: PoolStatus | None = None  # A write whose answer was lost may have been stored all the same.
        self._writing = False
        self._damaged = False
        self._offered = asyncio.Event()

    def offer(self, status: PoolStatus) -> None:
        self.latest = status
        self._offered.set()

    def observe(self, resource: Resource) -> bool:
        """Takes over a status that someone else wrote, so that two operators agree. Returns whether there was one."""
        if self._writing or resource.version <= self._version:
            return False
        first = not self._version
        self._version = resource.version

        found, self._damaged = read_status(resource.status, time.time())
        if self._damaged:
            log.warning("part of the stored status cannot be read, and is rebuilt", extra=self._where)
        elif found == self.stored:
            return False
        self.stored = found
        if first or (found.conditions and not self._damaged and found != self._sent):  # Else this process knows more.
            self.latest = found
        return True

    async def run(self) -> None:
        backoff = Backoff(first_delay=PAUSE_SECONDS)
        while True:
            await self._offered.wait()
            await self._wait_for_turn()
            self._offered.clear()
            if self.latest == self.stored and not self._damaged:
                continue
            try:
                await self._write(self.latest)
            except ApiError as error:
                log.warning("could not write status: %s", error, extra=self._where)
                metrics.RECONCILE_ERRORS.labels(*self._where.values()).inc()
                self._offered.set()
                await asyncio.sleep(backoff.after(error))
            else:
                backoff.reset()
                await asyncio.sleep(PAUSE_SECONDS - GATHER_SECONDS)

    async def _wait_for_turn(self) -> None:
        """Returns soon for a status that matters, and for mere progress when the budget allows or it is overdue."""
        overdue = time.monotonic() + PROGRESS_SECONDS
        await asyncio.sleep(GATHER_SECONDS)
        while True:
            left = min(self._budget.due, overdue) - time.monotonic()
            if left <= 0 or not _is_progress(self.stored, self.latest):
                return
            self._offered.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._offered.wait(), left)
            await asyncio.sleep(GATHER_SECONDS)

    async def _write(self, status: PoolStatus) -> None:
        pool = self._pool
        budget = self._budget
        began = time.monotonic()
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": pool.uid},
            {"op": "add", "path": "/status", "value": status.model_dump(mode="json", exclude_none=True)},
        ]
        budget.due = max(budget.due, began + PAUSE_SECONDS)
        self._writing = True
        self._sent = status
        try:
            answer = await self._api.call(
                "PATCH", KIND, pool.namespace, f"{pool.name}/status", patch, ONLY_METADATA.format("")
            )
        finally:
            self._writing = False
        budget.due = max(budget.due, began + (time.monotonic() - began) / PROGRESS_SHARE)
        if awaited(status) != awaited(self.stored):
            self._wake()
        self.stored = status
        self._version = int(answer["metadata"]["resourceVersion"])
        self._damaged = False


def _is_progress(old: PoolStatus, new: PoolStatus) -> bool:
    """Whether nothing has changed that someone may be waiting for, or that a restart would lose."""

    def verdicts(status: PoolStatus) -> object:
        return [(c.status, c.reason, c.observed_generation) for c in status.conditions]

    under_way = bool(new.condition("Reconciling")) and (not old.conditions or verdicts(old) == verdicts(new))
    return under_way and urgent(old) == urgent(new)
