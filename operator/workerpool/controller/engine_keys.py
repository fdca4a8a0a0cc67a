"""Reads the API keys that routers are given with their engines."""

import base64
from collections.abc import Collection
from dataclasses import replace

from workerpool.kube.client import Api, ApiError
from workerpool.specs.group import Upstream


class EngineKeys:
    """For one router. An engine keeps the key that it started with, so each one's is read once, when it appears."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._known: dict[Upstream, Upstream] = {}

    async def fill_in(self, engines: Collection[Upstream]) -> frozenset[Upstream]:
        known = {}
        for engine in engines:
            known[engine] = self._known.get(engine) or await self._with_key(engine)
        self._known = known
        return frozenset(known.values())

    async def _with_key(self, engine: Upstream) -> Upstream:
        """An engine whose Secret is gone is registered without a key, so that it holds no other engine up."""
        if not engine.key_secret:
            return engine
        try:
            secret = await self._api.get("Secret", self._namespace, engine.key_secret.name)
        except ApiError as error:
            if not error.object_missing:
                raise
            return engine
        encoded = secret.get("data", {}).get(engine.key_secret.key, "")
        return replace(engine, key=base64.b64decode(encoded).decode(errors="replace"))
