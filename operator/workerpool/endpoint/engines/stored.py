"""Finds the engine that has stored a response. Only the one that gave it has it."""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workerpool.api.endpoint_table import Route
from workerpool.endpoint.config import Config
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.replicas.news import Outbox, Stored
from workerpool.endpoint.upstream import Upstreams

PATH = "/v1/responses"
# An id becomes part of a path, so it has nothing that a server would decode or resolve.
ID = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,255}"
ID_IN_REPLY = re.compile(rb'"id": ?"(%b)"' % ID.encode())
MOST_REMEMBERED = 20_000
ENGINES_AT_ONCE = 32


class Holder(NamedTuple):
    service: str
    url: str


class Unanswered(Exception):
    """No engine has said that it has the response, and some have not said anything."""


class StoredResponses:
    """The replicas remember where and whose the last responses are. About any other, the engines are asked."""

    def __init__(self, config: Config, upstreams: Upstreams, outbox: Outbox) -> None:
        self._config, self._upstreams, self._outbox = config, upstreams, outbox
        self.known: OrderedDict[str, Stored] = OrderedDict()  # by id

    def remember(self, beginning: bytes, url: str, client: str) -> None:
        if found := ID_IN_REPLY.search(beginning):
            stored = Stored(found[1].decode(), url, client)
            self.record(stored)
            self._outbox.post(stored)

    def record(self, stored: Stored) -> None:
        self.known.setdefault(stored.id, stored)  # vLLM lets a request choose its id, which must not take another's.
        if len(self.known) > MOST_REMEMBERED:
            self.known.popitem(last=False)

    async def find(self, response_id: str, routes: Iterable[Route], client: str) -> Holder | None:
        known = self.known.get(response_id)
        if known and known.client != client:
            raise not_found(response_id)
        holders = list(dict.fromkeys(self._holders(routes)))
        for holder in holders:
            if known and holder.url == known.url:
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
            async with at_once:
                status, _ = await self._upstreams.get(holder.url, f"{PATH}/{response_id}", headers, reads_body=False)
        except OSError:
            return holder, 503
        return holder, status


def not_found(response_id: str) -> Refusal:
    return Refusal(404, "response_not_found", f"No engine has stored a response `{response_id}`.")
