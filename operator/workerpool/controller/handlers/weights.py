"""Asks a pod's `weights` container how far its downloads are."""

from workerpool.api.downloads import Download
from workerpool.controller.clients import weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.handlers.base import Handler
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.weights.requests import ReadDownloads


class ReadDownloadsHandler(Handler[ReadDownloads]):
    handles = ReadDownloads
    pause = 0.5

    async def run(self, request: ReadDownloads) -> tuple[Download, ...] | Unknown:
        token = await self.access.secrets.if_present(request.token)
        try:
            return await weights.downloads(self.access.context.http, request.url, token)
        except CallFailed as failure:
            if failure.status == 401:  # The token may have been replaced.
                self.access.secrets.forget()
            return failure.as_unknown("when asked about its downloads")
