"""Reads the API keys that routers are given with their engines."""

import base64
from collections.abc import Collection
from dataclasses import replace

from workerpool.kube.client import Api, ApiError
from workerpool.specs.group import Upstream


class EngineKeys:
    """For one router. An engine keeps the key that it started with, so each one's is read once, when it appears."""

    def __init__(self) -> None:
        self._known: dict[Upstream, Upstream] = {}

    async def fill_in(self, api: Api, namespace: str, engines: Collection[Upstream]) -> frozenset[Upstream]:
        self._known = {each: self._known.get(each) or await _with_key(api, namespace, each) for each in engines}
        return frozenset(self._known.values())


async def _with_key(api: Api, namespace: str, engine: Upstream) -> Upstream:
    """An engine whose Secret is gone is registered without a key, so that it holds no other engine up."""
    if not (secret := engine.key_secret):
        return engine
    try:
        data = (await api.get("Secret", namespace, secret.name)).get("data", {})
    except ApiError as error:
        if not error.object_missing:
            raise
        return engine
    return replace(engine, key=base64.b64decode(data.get(secret.key, "")).decode(errors="replace"))
