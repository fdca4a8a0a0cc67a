"""Asks a pod's `weights` container how far its downloads are, and reads whose they are."""

from workerpool.api.downloads import Download, Namespace
from workerpool.api.status import seconds
from workerpool.controller.clients import weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.handlers.base import Handler
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.weights.requests import ReadDownloads, ReadNamespace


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


class ReadNamespaceHandler(Handler[ReadNamespace]):
    handles = ReadNamespace
    pause = 86400
    urgent = True
    _known: Namespace | None = None  # A pool ends with its namespace, so one answer lasts.

    async def run(self, request: ReadNamespace) -> Namespace:
        if not self._known:
            body = await self.access.context.api.get("Namespace", None, self.access.pool.namespace)
            self._known = Namespace(body["metadata"]["uid"], int(seconds(body["metadata"]["creationTimestamp"])))
        return self._known
