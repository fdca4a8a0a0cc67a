"""Sends one request to the revisions of its model, by the table as it is at each attempt."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import Route
from workerpool.endpoint.adapters import Renamer
from workerpool.endpoint.body import with_model
from workerpool.endpoint.config import Config
from workerpool.endpoint.failures import Failure
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.results import Sample, Tally
from workerpool.endpoint.routers import Reply, Routers

# After this many failures at the canary, a request waits for the stable revision alone.
MAX_CANARY_FAILURES = 3


@dataclass(frozen=True)
class Inference:
    """A client's request, as it is passed on."""

    path: str
    name: str  # what the client sent as `model`
    headers: Mapping[str, str]
    body: bytearray


@dataclass(frozen=True)
class Answer:
    reply: Reply
    renamer: Renamer | None  # for an adapter
    sample: Sample | None  # during a release, unless the reply is an error


class Attempts:
    def __init__(self, config: Config, routers: Routers, releases: Releases, inference: Inference, meter: Meter):
        self._config, self._routers, self._releases = config, routers, releases
        self._inference, self._meter = inference, meter
        self._samples: dict[Tally, Sample] = {}
        self._canary_failures = 0
        self._stable_was_unavailable = False

    def urls(self) -> list[str]:
        """The Services that the request could go to now."""
        route = self._config.route(self._inference.name)
        if not route.loaded:
            return []
        return [route.url, *([route.canary.url] if route.canary and self._may_try_canary else [])]

    async def next(self) -> Answer | Failure:
        """A failure is the stable revision's, since the canary's own fails a request only by using up its time."""
        if not self._meter.attempts and self._is_for_canary() and (final := await self._to_canary()):
            return final
        outcome = await self._to_stable()
        if outcome is Failure.UNAVAILABLE:
            # The first time, another of the stable revision's routers may well have an engine.
            if self._stable_was_unavailable and self._may_try_canary and (final := await self._to_canary()):
                return final
            self._stable_was_unavailable = True
        return outcome

    @property
    def _may_try_canary(self) -> bool:
        return self._canary_failures < MAX_CANARY_FAILURES

    def _is_for_canary(self) -> bool:
        route = self._config.route(name := self._inference.name)
        canary = route.canary
        return bool(canary and route.loaded and self._releases[canary.release].splits[name].picks(canary.share))

    async def _to_stable(self) -> Answer | Failure:
        route = self._config.route(self._inference.name)
        if not route.loaded:
            return Failure.UNAVAILABLE
        self._meter.revision = "stable" if route.canary else ""
        tally = self._releases[route.canary.release].stable if route.canary else None
        return await self._send(route, route.url, route.send_as, tally)

    async def _to_canary(self) -> Answer | Failure | None:
        route = self._config.route(self._inference.name)
        if not route.loaded or not (canary := route.canary):
            return None
        self._meter.revision = "canary"
        tally = self._releases[canary.release].canary
        outcome = await self._send(route, canary.url, canary.send_as or route.send_as, tally)
        if outcome is Failure.TIMED_OUT:
            return outcome
        if isinstance(outcome, Answer):
            if not outcome.reply.is_our_fault:
                return outcome
            outcome.reply.response.close()
        self._canary_failures += outcome is not Failure.UNAVAILABLE
        return None

    async def _send(self, route: Route, url: str, send_as: str | None, tally: Tally | None) -> Answer | Failure:
        inference, meter = self._inference, self._meter
        headers = {**inference.headers, **self._config.headers_for(route.model)}
        body = with_model(inference.body, send_as)
        sample = self._samples.setdefault(tally, Sample(tally, inference.path)) if tally else None
        meter.sending(url)
        if sample:
            sample.sending()
        try:
            outcome = await self._routers.send(
                url + inference.path, headers, body, meter.attempts > 1, send_as, route.router_timeout_seconds
            )
        except asyncio.CancelledError:
            if sample:
                sample.abandoned()
            raise
        if sample and (outcome.is_our_fault if isinstance(outcome, Reply) else outcome is not Failure.UNAVAILABLE):
            sample.failed()
        if isinstance(outcome, Failure):
            return outcome
        renamer = Renamer(send_as, inference.name) if send_as else None
        return Answer(outcome, renamer, sample if outcome.response.status < 400 else None)
