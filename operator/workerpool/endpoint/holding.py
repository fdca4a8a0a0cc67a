"""Keeps requests waiting while their model has no ready engine."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from workerpool.endpoint import routers
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits

CHECK_SECONDS = 0.5


class Holding:
    """It asks the model's Service and not the operator, so held requests are released while the operator is down."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._requests = self._bytes = 0
        self._checks: dict[str, asyncio.Task[bool]] = {}

    @contextlib.contextmanager
    def place(self, size: int) -> Iterator[None]:
        limits = self._limits
        if self._requests >= limits.max_held_requests or self._bytes + size > limits.max_held_bytes:
            raise Refusal(503, "hold_full", "The model has no ready engine, and no more requests can wait for one.")
        self._requests += 1
        self._bytes += size
        try:
            yield
        finally:
            self._requests -= 1
            self._bytes -= size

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
            await asyncio.sleep(CHECK_SECONDS)
            return await routers.accepts_connections(url)
        finally:
            del self._checks[url]
