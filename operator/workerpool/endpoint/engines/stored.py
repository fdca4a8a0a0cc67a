"""Finds the engine that has stored a response. Only the one that gave it has it."""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workerpool.api.endpoint_table import Route
from workerpool.endpoint.config import Config
from workerpool.endpoint.upstream import Upstreams

PATH = "/v1/responses"
# An id becomes part of a path, so it has nothing that a server would decode or resolve.
ID = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,255}"
ID_IN_REPLY = re.compile(rb'"id": ?"(%b)"' % ID.encode())
MOST_REMEMBERED = 20_000
ANSWER_SECONDS = 5
ENGINES_AT_ONCE = 32


class Holder(NamedTuple):
    service: str
    url: str


class Unanswered(Exception):
    """No engine has said that it has the response, and some have not said anything."""


class StoredResponses:
    """It remembers the responses that this replica has passed on, and asks the engines about any other."""

    def __init__(self, config: Config, upstreams: Upstreams) -> None:
        self._config, self._upstreams = config, upstreams
        self._urls: OrderedDict[str, str] = OrderedDict()  # by id

    def remember(self, beginning: bytes, url: str) -> None:
        found = ID_IN_REPLY.search(beginning)
        if not found:
            return
        self._urls[found[1].decode()] = url
        if len(self._urls) > MOST_REMEMBERED:
            self._urls.popitem(last=False)

    async def find(self, response_id: str, routes: Iterable[Route]) -> Holder | None:
        holders = list(dict.fromkeys(self._holders(routes)))
        for holder in holders:
            if holder.url == self._urls.get(response_id):
                return holder

        at_once = asyncio.Semaphore(ENGINES_AT_ONCE)
        asked = [asyncio.create_task(self._ask(holder, response_id, at_once)) for holder in holders]
        all_answered = True
        try:
            for answer in asyncio.as_completed(asked):
                holder, status = await answer
                if status == 200:
                    return holder
                all_answered &= status < 500
        finally:
            for task in asked:
                task.cancel()
        if not all_answered:
            raise Unanswered
        return None

    def _holders(self, routes: Iterable[Route]) -> Iterator[Holder]:
        for route in routes:
            for url in (route.url, *([route.canary.url] if route.canary else [])):
                service = self._config.table.services.get(url)
                if not service:
                    yield Holder(url, url)
                    continue
                engines = (engine for group in service.groups for engine in group.engines)
                yield from (Holder(url, engine.url) for engine in engines if engine.state != "NotReady")

    async def _ask(self, holder: Holder, response_id: str, at_once: asyncio.Semaphore) -> tuple[Holder, int]:
        headers = self._config.headers_for_engines(holder.service)
        try:
            async with at_once, asyncio.timeout(ANSWER_SECONDS):
                response = await self._upstreams.request(
                    "GET", holder.url, f"{PATH}/{response_id}", headers, fresh=True
                )
                try:
                    await response.beginning()
                finally:
                    response.close()
        except OSError:
            return holder, 503
        return holder, response.status
