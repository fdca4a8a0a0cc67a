"""Calls to a pod's `weights` container."""

from collections.abc import Sequence

import aiohttp
import msgspec

from workerpool.api.downloads import PEERS_PATH, STATE_PATH, Download, Peers, Source
from workerpool.controller.clients.calls import CallFailed, call


async def downloads(
    http: aiohttp.ClientSession, url: str, token: str | None, adapters: Sequence[Source] | None = None
) -> tuple[Download, ...]:
    """With `adapters`, it first tells the container to hold those and no others. Raises CallFailed."""
    headers = {"Authorization": f"Bearer {token}"}
    if adapters is None:
        answer = await call(http, "GET", url + STATE_PATH, None, headers)
    else:
        answer = await call(http, "PUT", url + STATE_PATH, msgspec.to_builtins(adapters), headers)
    try:
        return msgspec.json.decode(answer, type=tuple[Download, ...])
    except msgspec.DecodeError as error:
        raise CallFailed("unreadable", f"it is not a list of downloads: {error}") from None


async def tell_peers(http: aiohttp.ClientSession, url: str, token: str | None, peers: Peers) -> None:
    """Raises CallFailed."""
    await call(http, "PUT", url + PEERS_PATH, msgspec.to_builtins(peers), {"Authorization": f"Bearer {token}"})
