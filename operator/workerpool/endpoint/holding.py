"""Keeps requests waiting while their model has no ready engine."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits


@dataclass(frozen=True, eq=False)
class _Held:
    model: str
    key: str
    size: int
    timeout: asyncio.Timeout  # It is set only to end the wait early.


class Holding:
    """Held requests are released while the operator is down too, since the engines or their Service are asked.

    Any model or key may fill the room. Once it is full, whoever has most of it gives way to those who have less.
    """

    def __init__(self, limits: Limits, is_ready: Callable[[str], Awaitable[bool]]) -> None:
        self._limits = limits
        self._is_ready = is_ready
        self._held: list[_Held] = []  # oldest first
        self._checks: dict[str, asyncio.Task[bool]] = {}

    @contextlib.asynccontextmanager
    async def place(self, model: str, key: str, size: int) -> AsyncIterator[None]:
        """Refuses the request, at once or within the block, if there is no room for it."""
        held = _Held(model, key, size, asyncio.timeout(None))
        self._admit(held)
        try:
            async with held.timeout:
                yield
        except TimeoutError:
            if held.timeout.expired():
                raise _full() from None
            raise
        finally:
            if held in self._held:
                self._held.remove(held)

    def _admit(self, new: _Held) -> None:
        staying = self._held.copy()
        leaving = []
        while cost := self._scarce([*staying, new]):
            other = _giving_way(staying, new, cost)
            if other is None:
                raise _full()
            staying.remove(other)
            leaving.append(other)
        self._held = [*staying, new]
        for other in leaving:
            other.timeout.reschedule(0)

    def _scarce(self, requests: Sequence[_Held]) -> Callable[[_Held], int] | None:
        """What a request takes of the limit that these would pass, if there is one."""
        if len(requests) > self._limits.max_held_requests:
            return lambda _: 1
        if sum(held.size for held in requests) > self._limits.max_held_bytes:
            return lambda held: held.size
        return None

    async def is_any_ready(self, urls: Sequence[str]) -> bool:
        """Waits for the next check of each Service, which all the requests that are held for it share."""
        for url in urls:
            if url not in self._checks:
                self._checks[url] = asyncio.create_task(self._check(url))
        for check in [self._checks[url] for url in urls]:
            if await asyncio.shield(check):
                return True
        return False

    async def _check(self, url: str) -> bool:
        try:
            return await self._is_ready(url)
        finally:
            del self._checks[url]


def _giving_way(requests: Sequence[_Held], new: _Held, cost: Callable[[_Held], int]) -> _Held | None:
    """Models share the room evenly, and keys share their model's part. A key's newest request is the one to go."""
    by_model: Counter[str] = Counter()
    for held in requests:
        by_model[held.model] += cost(held)
    model = _with_more_than(new.model, by_model, cost(new)) or new.model

    by_key: Counter[str] = Counter()
    newest = {}
    for held in requests:
        if held.model == model:
            by_key[held.key] += cost(held)
            newest[held.key] = held
    if model != new.model:
        [(largest, _)] = by_key.most_common(1)
        return newest[largest]
    key = _with_more_than(new.key, by_key, cost(new))
    return None if key is None else newest[key]


def _with_more_than(name: str, taken: Counter[str], wanted: int) -> str | None:
    """Who has taken most, if that is more than `name` would have with what it wants."""
    for largest, amount in taken.most_common(1):
        if amount > taken[name] + wanted:
            return largest
    return None


def _full() -> Refusal:
    return Refusal(503, "hold_full", "The model has no ready engine, and no more requests can wait for one.")
