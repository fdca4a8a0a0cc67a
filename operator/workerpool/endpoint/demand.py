"""Counts each model's requests for the operator, which sizes and wakes its engines by them."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from workerpool.api.endpoint_table import AWAIT_SECONDS, Demand


@dataclass
class _Counts:
    in_flight: int = 0
    held: int = 0
    arrivals: int = 0
    request_seconds: float = 0
    summed_until: float = 0

    def catch_up(self) -> None:
        now = time.monotonic()
        self.request_seconds += self.in_flight * (now - self.summed_until)
        self.summed_until = now

    def demand(self) -> Demand:
        self.catch_up()
        return Demand(
            in_flight=self.in_flight, held=self.held, arrivals=self.arrivals, request_seconds=self.request_seconds
        )


class Demands:
    """A model is known here by its name in the pool, which its adapters share."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._waiting: dict[asyncio.Event, Collection[str]] = {}

    @contextlib.contextmanager
    def in_flight(self, model: str) -> Iterator[None]:
        counts = self._counts[model]
        counts.catch_up()
        counts.in_flight += 1
        counts.arrivals += 1
        for arrived, models in self._waiting.items():
            if model in models:
                arrived.set()
        try:
            yield
        finally:
            counts.catch_up()
            counts.in_flight -= 1

    @contextlib.contextmanager
    def held(self, model: str) -> Iterator[None]:
        self._counts[model].held += 1
        try:
            yield
        finally:
            self._counts[model].held -= 1

    async def await_request(self, models: Collection[str]) -> None:
        if any(self._counts[model].in_flight for model in models if model in self._counts):
            return
        arrived = asyncio.Event()
        self._waiting[arrived] = models
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), AWAIT_SECONDS)
        finally:
            del self._waiting[arrived]

    def report(self, models: Iterable[str]) -> dict[str, Demand]:
        """These models are reported even if they have had no request, so that idle differs from unknown."""
        return {model: self._counts[model].demand() for model in sorted({*models, *self._counts})}
