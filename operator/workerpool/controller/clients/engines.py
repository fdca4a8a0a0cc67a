"""Asks an engine about its work, its weights and its adapters, in the way that its `EngineApi` describes."""

import asyncio
import contextlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from workerpool.api.guard import key_headers
from workerpool.api.series import Samples, Series, series
from workerpool.controller.clients.calls import CallFailed, call
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.core.requests import AwaitIdle
from workerpool.specs.engine_api import AdapterRoutes, EngineApi, Pausing

# An engine reads the adapter from disk between two steps. SGLang unloads one only after its last request.
ADAPTER_SECONDS = 300
SCHEDULER_SECONDS = 3  # A scheduler with nothing to do answers at once.
ERROR_MESSAGE = re.compile(r'"(?:error_)?message": ?"((?:[^"\\]|\\.)+)')  # The body may have been cut short.


@dataclass(frozen=True)
class Load:
    running: float
    waiting: float
    """Without the requests that only wait for an engine of the other role."""
    pending: float
    """All unfinished work."""
    progress: tuple[float, ...]
    """Differs between two readings if the engine did any work."""
    prompt_tokens: float
    generated_tokens: float


class SchedulerSilent(CallFailed):
    """The engine passes /health, but its scheduler does not answer. Its load is unknown, and it may hang."""

    def __init__(self) -> None:
        super().__init__("unreachable", "it passes /health, but its scheduler does not answer")


def _samples(text: str, wanted: Iterable[Series]) -> Samples:
    try:
        return Samples(text, wanted)
    except ValueError as error:
        raise CallFailed("unreadable", str(error)) from None


class EngineClient:
    """Every method raises CallFailed when it cannot tell."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        url: str,
        api: EngineApi,
        key: str | None,
        admin_key: str | None = None,
        pool_key: str | None = None,
    ) -> None:
        self._http, self._url, self._api = http, url, api
        self._key, self._admin_key = key, admin_key
        self._pool_key = pool_key

    async def load(self) -> Load:
        metrics = self._api.metrics
        try:
            text = await self._call(metrics.path)
        except CallFailed as failure:
            if not (metrics.health_path and failure.cause == "unreachable"):
                raise
            await self._call(metrics.health_path)
            raise SchedulerSilent from failure
        requests = (*metrics.running, *metrics.waiting, *metrics.waiting_for_prefill, *metrics.unfinished)
        tokens = (*metrics.progress, *metrics.prompt_tokens, *metrics.generated_tokens)
        samples = _samples(text, (*requests, *metrics.accepted, *tokens))
        if not samples.has(metrics.unfinished):
            raise CallFailed("unreadable", f"{metrics.path} has no gauge of unfinished requests")
        pending = max(samples.total(metrics.unfinished), samples.total(metrics.accepted))
        if metrics.accepted_at and not pending:
            path, key = metrics.accepted_at
            with contextlib.suppress(CallFailed):  # It only adds to what the gauges have told.
                pending = max(_field(await self._call(path), key, int), 0)
        return Load(
            running=samples.total(metrics.running),
            waiting=max(samples.total(metrics.waiting) - samples.total(metrics.waiting_for_prefill), 0),
            pending=pending,
            progress=tuple(samples.total([each]) for each in metrics.progress),
            prompt_tokens=samples.total(metrics.prompt_tokens),
            generated_tokens=samples.total(metrics.generated_tokens),
        )

    async def is_paused(self) -> bool | None:
        """Whether a trainer has paused it or put it to sleep. None if it cannot say and its scheduler is silent."""
        if not (pausing := self._api.pausing):
            return False
        metrics = await self._call(self._api.metrics.path)
        samples = _samples(metrics, (*pausing.stopped, *pausing.pauses, *pausing.sleeps))
        if samples.total(pausing.stopped):
            return True
        try:
            text = await self._call(pausing.path, seconds=SCHEDULER_SECONDS if pausing.key else None)
            if pausing.key:
                return bool(_field(text, pausing.key, bool))
        except CallFailed as failure:
            if pausing.key and failure.cause == "unreachable":
                return None
            if failure.status == 404:
                return False if pausing.optional else await self._doubt(pausing)
            if pausing.key or failure.status != 503:
                raise
            if samples.total(pausing.pauses) or not samples.has(pausing.pauses):
                return True
        return await self._doubt(pausing) if samples.total(pausing.sleeps) else False

    async def _doubt(self, pausing: Pausing) -> bool | None:
        """For an engine that cannot say. A scheduler that answers and does no work may well have been told to."""
        try:
            await self._call(pausing.scheduler_path, seconds=SCHEDULER_SECONDS)
        except CallFailed as failure:
            if failure.cause == "unreachable":
                return None
            raise
        raise CallFailed("unreadable", "it may be asleep or paused, and has no way to say")

    async def generate_one_token(self, model: str, seconds: float) -> None:
        """A failure with a status below 500, as for a missing key, says nothing about the scheduler."""
        probe = self._api.probe
        body = json.loads(probe.body) | ({"model": model} if probe.names_model else {}) if probe.body else None
        await self._call(probe.path, body, seconds)

    async def weight_version(self) -> str | None:
        """None while it has the weights that it started with."""
        if not (described := self._api.weight_version):
            return None
        try:
            version: str = _field(await self._call(described.path), "weight_version", str)
        except CallFailed as failure:
            if failure.status == 404:
                return None
            raise
        return None if version == described.initial else version

    async def adapters(self) -> frozenset[str]:
        models = _field(await self._call("/v1/models"), "data", list)
        if not all(isinstance(model, dict) and isinstance(model.get("id"), str) for model in models):
            raise CallFailed("unreadable", "/v1/models lists a model without an id")
        return frozenset(model["id"] for model in models if model.get("parent"))

    async def load_adapter(self, name: str, path: str) -> None:
        await self._change_adapter(self._adapter_routes().load, {"lora_name": name, "lora_path": path})

    async def unload_adapter(self, name: str) -> None:
        await self._change_adapter(self._adapter_routes().unload, {"lora_name": name})

    def _adapter_routes(self) -> AdapterRoutes:
        if not self._api.adapter_routes:
            raise CallFailed("unreadable", "its runtime cannot load an adapter while it runs")
        return self._api.adapter_routes

    async def _change_adapter(self, route: str, body: dict[str, str]) -> None:
        try:
            await self._call(route, body, ADAPTER_SECONDS, self._admin_key)
        except CallFailed as failure:
            if failure.status == 401 and self._admin_key and self._key:  # An older SGLang knows only its API key.
                without_it = EngineClient(self._http, self._url, self._api, self._key, pool_key=self._pool_key)
                return await without_it._change_adapter(route, body)
            if failure.cause == "refused" and (message := ERROR_MESSAGE.search(failure.detail)):
                plain = re.sub(r"\\(.)", lambda escape: " " if escape[1] == "n" else escape[1], message[1])
                raise CallFailed("refused", plain, failure.status) from None
            raise

    async def _call(self, path: str, body: object = None, seconds: float | None = None, key: str | None = None) -> str:
        headers = _authorization(key or self._key) | key_headers(self._pool_key)
        method, url = "GET" if body is None else "POST", self._url + path
        if seconds is None:
            return await call(self._http, method, url, body, headers)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=self._http.timeout.sock_connect)
        async with aiohttp.ClientSession(
            connector=self._http.connector, connector_owner=False, timeout=timeout
        ) as http:
            return await call(http, method, url, body, headers)


def _authorization(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _field(text: str, key: str, kind: type) -> Any:
    try:
        if isinstance(value := json.loads(text)[key], kind):
            return value
    except (ValueError, KeyError, TypeError):
        pass
    raise CallFailed("unreadable", f"the answer has no {key}")


async def is_idle(http: aiohttp.ClientSession, request: AwaitIdle, key: str | None) -> bool | Unknown:
    """Asks twice, since a gauge may lag behind a request."""
    gauges = series(*request.gauges)
    try:
        for pause in (0.5, 0):
            samples = _samples(await call(http, "GET", request.url, None, _authorization(key)), gauges)
            if not samples.has(gauges):
                return Unknown(f"has no gauge of its unfinished requests at {URL(request.url).path}")
            if samples.total(gauges):
                return False
            await asyncio.sleep(pause)
    except CallFailed as failure:
        return failure.as_unknown("when asked for its metrics")
    return True
