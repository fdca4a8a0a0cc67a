"""Posts a pool's events. One that repeats is counted in the Event that was posted for it before."""

import asyncio
import logging
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from workerpool.api.pool import Pool
from workerpool.controller.telemetry import metrics
from workerpool.kube.client import Api, ApiError
from workerpool.manifests import event
from workerpool.plan.core.actions import RecordEvent

REMEMBERED_EVENTS = 32  # for each pool

log = logging.getLogger(__name__)


@dataclass(slots=True)
class PostedEvent:
    name: str = ""  # empty until the API server has it
    count: int = 0
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class EventWriter:
    def __init__(self, api: Api, pool: Pool) -> None:
        self._api = api
        self._pool = pool
        self._where = {"namespace": pool.namespace, "pool": pool.name}
        self._posted: OrderedDict[int, PostedEvent] = OrderedDict()  # the latest last

    async def record(self, action: RecordEvent) -> None:
        metrics.count_event(self._pool, action.reason, action.subject)
        level = logging.WARNING if action.warning else logging.INFO
        log.log(level, action.message, extra=self._where | {"reason": action.reason})

        posted = self._remember(action)
        try:
            async with posted.writing:
                if posted.name:
                    await self._count_again(action, posted)
                else:
                    await self._post(action, posted)
        except ApiError as error:
            log.warning("could not post an event: %s", error, extra=self._where)

    def _remember(self, action: RecordEvent) -> PostedEvent:
        key = hash(action)  # The messages themselves, which may hold the end of a log, would fill the memory.
        posted = self._posted.setdefault(key, PostedEvent())
        self._posted.move_to_end(key)
        if len(self._posted) > REMEMBERED_EVENTS:
            self._posted.popitem(last=False)
        return posted

    async def _post(self, action: RecordEvent, posted: PostedEvent) -> None:
        manifest = event.event(self._pool, action.reason, action.message, action.warning, time.time())
        created = await self._api.create(manifest)
        posted.name = created["metadata"]["name"]
        posted.count = 1

    async def _count_again(self, action: RecordEvent, posted: PostedEvent) -> None:
        posted.count += 1
        patch = event.repeated(posted.count, time.time())
        try:
            await self._api.call("PATCH", "Event", self._pool.namespace, posted.name, patch)
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            # Events expire after an hour, and a role that was not made by the chart may allow only their creation.
            await self._post(action, posted)
