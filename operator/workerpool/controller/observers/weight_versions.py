"""Reads which weights a group's engines have."""

import asyncio
import contextlib
from collections.abc import Mapping

from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.observers.base import Observer
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.job.requests import ReadWeightVersions

READING_SECONDS = 2


class WeightVersions(Observer):
    pause = 0.5

    async def run(self, request: ReadWeightVersions) -> Mapping[str, str | None]:
        versions: dict[str, str | None] = {}

        async def read(leader: Worker) -> None:
            with contextlib.suppress(CallFailed, TimeoutError):
                async with asyncio.timeout(READING_SECONDS):
                    versions[leader.incarnation] = await (
                        await self.access.engine(leader, request.api)
                    ).weight_version()

        await asyncio.gather(*map(read, request.leaders))
        return versions
