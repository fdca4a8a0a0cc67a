"""Calls to a pod's `weights` container."""

from collections.abc import Sequence

import aiohttp
import msgspec

from workerpool.api.downloads import STATE_PATH, Download, Source
from workerpool.controller.clients.calls import CallFailed, call


async def downloads(
    http: aiohttp.ClientSession, url: str, token: str | None, adapters: Sequence[Source] | None = None
) -> tuple[Download, ...]:
    """With `adapters`, it first tells the container to hold those and no others. Raises CallFailed."""
    method, body = ("GET", None) if adapters is None else ("PUT", msgspec.to_builtins(adapters))
    answer = await call(http, method, url + STATE_PATH, body, {"Authorization": f"Bearer {token}"})
    try:
        return msgspec.json.decode(answer, type=tuple[Download, ...])
    except msgspec.DecodeError as error:
        raise CallFailed("unreadable", f"it is not a list of downloads: {error}") from None
