"""Calls to a router's admin API, as the description of its kind spells them."""

import asyncio
import json
import logging
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import aiohttp

from workerpool.api.guard import key_headers
from workerpool.controller.clients.calls import CallFailed, call
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.core.requests import RouterState, SyncRouter
from workerpool.specs.group import Upstream
from workerpool.specs.routers import admin_api
from workerpool.specs.routers.description import Call, ListedEngine

T = TypeVar("T")

log = logging.getLogger(__name__)


class RouterClient:
    """Its methods raise CallFailed if the router's engines cannot be listed."""

    def __init__(
        self, http: aiohttp.ClientSession, url: str, protocol: str, key: str | None, pool_key: str | None = None
    ) -> None:
        self._http, self._url, self._api = http, url, admin_api(protocol)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._headers |= key_headers(pool_key)
        if not self._api.calls:
            raise CallFailed("unreadable", f"this release does not know the router protocol {protocol}")
        self._calls = self._api.calls

    async def engines(self) -> list[ListedEngine]:
        return _read(await self._send(self._calls.list_engines), self._calls.read_list)

    async def sync(self, wanted: Collection[Upstream], revive: bool) -> RouterState:
        """Makes the router hold these engines and no others.

        With `revive`, a wanted engine that has failed the router's own health checks gets another chance: it is
        added again, or else removed, so that the next call adds it.
        """
        listed = await self.engines()
        before = frozenset(entry.url for entry in listed)
        changes = [*self._additions(wanted, before, revive), *self._removals(wanted, listed, revive)]
        if not changes:
            return RouterState(before)

        failures = await asyncio.gather(*map(self._attempt, changes))
        after = frozenset(entry.url for entry in await self.engines())
        if after != before:
            log.info("changed a router's engines", extra={"router": self._url, "engines": len(after)})
        return RouterState(after, _shortfall(wanted, after, failures))

    def _additions(self, wanted: Collection[Upstream], listed_urls: frozenset[str], revive: bool) -> list[Call]:
        add_all = revive and self._api.adding_again_revives
        return [self._calls.add(engine) for engine in wanted if add_all or engine.url not in listed_urls]

    def _removals(self, wanted: Collection[Upstream], listed: list[ListedEngine], revive: bool) -> list[Call]:
        wanted_urls = {engine.url for engine in wanted}
        removals = []
        for entry in listed:
            if entry.url not in wanted_urls or (revive and entry.healthy is False):
                removals.append(self._calls.remove(entry))
        return removals

    async def _attempt(self, request: Call) -> CallFailed | None:
        try:
            await self._send(request)
        except CallFailed as failure:
            return failure
        return None

    async def _send(self, request: Call) -> str:
        answer = await call(self._http, request.method, self._url + request.path, request.body, self._headers)
        return await self._send(_read(answer, request.then)) if request.then else answer


def _shortfall(
    wanted: Collection[Upstream], listed_urls: frozenset[str], failures: list[CallFailed | None]
) -> Unknown | None:
    """Why the router does not hold the wanted engines. If it does, a call that failed does not matter."""
    wanted_urls = {engine.url for engine in wanted}
    if listed_urls == wanted_urls:
        return None

    for failure in failures:
        if failure:
            return failure.as_unknown("when told to add or remove an engine")

    unlisted = wanted_urls - listed_urls
    if unlisted:
        return Unknown(f"was given the engine {min(unlisted)} and does not list it", pending=True)
    return None


def _read(answer: str, reader: Callable[[Any], T]) -> T:
    try:
        return reader(json.loads(answer))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CallFailed("unreadable", f"its answer is not what this kind of router sends: {error!r}") from error


async def sync(
    http: aiohttp.ClientSession, request: SyncRouter, key: str | None, revive: bool, pool_key: str | None = None
) -> RouterState | Unknown:
    try:
        return await RouterClient(http, request.url, request.protocol, key, pool_key).sync(request.engines, revive)
    except CallFailed as failure:
        return failure.as_unknown("when asked for its engines")
