"""Work that gives way while many pods are starting, so that they start sooner."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

from workerpool.kube.limiter import Limiter

PLANNING_SHARE = 0.08
BURST_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 1.0

# So many changes to pods in so short a time are a rush.
RUSH_CHANGES = 64
RUSH_SECONDS = 2
LONGEST_WAIT_SECONDS = 30


@dataclass
class PlanningBudget:
    """Over time, the passes that are charged to it take `PLANNING_SHARE` of the time. A short burst is free."""

    _paid_until: float = 0

    def charge(self, cpu_seconds: float) -> None:
        now = time.monotonic()
        owed = max(self._paid_until - now, 0) + cpu_seconds / PLANNING_SHARE
        self._paid_until = now + min(owed, BURST_SECONDS + 2 * LONGEST_PAUSE_SECONDS)

    @property
    def pause(self) -> float:
        """The seconds for which the next pass should let events gather."""
        return min(max(self._paid_until - time.monotonic() - BURST_SECONDS, 0), LONGEST_PAUSE_SECONDS)


class PodRush:
    """Tells whether the control plane is busy with the operator's pods."""

    def __init__(self) -> None:
        self._changes = deque([-math.inf], RUSH_CHANGES)
        self._afterwards = Limiter(2)

    def pod_changed(self) -> None:
        self._changes.append(time.monotonic())

    @contextlib.asynccontextmanager
    async def over(self) -> AsyncIterator[None]:
        """Waits for the end of a rush, if there is one, but not for ever. Those who waited go on a few at a time."""
        latest = time.monotonic() + LONGEST_WAIT_SECONDS
        while True:
            left = min(self._changes[0] + RUSH_SECONDS, latest) - time.monotonic()
            if left <= 0:
                break
            await asyncio.sleep(max(left, 0.5))
        async with self._afterwards.admit():
            yield
