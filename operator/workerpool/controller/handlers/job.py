"""Follows the Ray job, and reads which weights it has given to a group's engines."""

import asyncio
import contextlib
from collections.abc import Mapping

from workerpool.controller.clients import ray
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.handlers.base import Handler
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.job.requests import FollowJob, JobReport, ReadWeightVersions

READING_SECONDS = 2


class FollowJobHandler(Handler[FollowJob]):
    handles = FollowJob
    pause = 1

    async def run(self, request: FollowJob) -> JobReport:
        token = None
        if request.token:
            token = await self.access.secrets.get(request.token)
        report = await ray.follow(self.access.context.http, request, token)
        if report.state == "unreachable":  # The token may have been replaced.
            self.access.secrets.forget()
        return report


class ReadWeightVersionsHandler(Handler[ReadWeightVersions]):
    handles = ReadWeightVersions
    pause = 0.5

    async def run(self, request: ReadWeightVersions) -> Mapping[str, str | None]:
        versions: dict[str, str | None] = {}

        async def read(leader: Worker) -> None:
            with contextlib.suppress(CallFailed, TimeoutError):
                async with asyncio.timeout(READING_SECONDS):
                    engine = await self.access.engine(leader, request.api)
                    versions[leader.incarnation] = await engine.weight_version()

        await asyncio.gather(*map(read, request.leaders))
        return versions
