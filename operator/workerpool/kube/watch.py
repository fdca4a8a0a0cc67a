"""Keeps the store of one kind of owned object current: one list, and then a watch from where the list ended.

Kopf watches the pools (see controller/pool_watch.py) but not what they own. It would list ten thousand pods a second
time, spend more on each event than the plan does, and not report what was deleted while its watch was broken.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from workerpool.api import names
from workerpool.api.schema import KIND, Json
from workerpool.kube.backoff import Backoff
from workerpool.kube.client import Api, ApiError
from workerpool.kube.kinds import KINDS
from workerpool.kube.store import Store

HEALTHY_SECONDS = 5  # A watch that ends sooner counts as a failure, whatever it said.
ABSENT_KIND_SECONDS = 300
REMOVAL_SECONDS = 0.1  # how long the second event of a deletion is waited for

log = logging.getLogger(__name__)


def scopes(namespaces: Sequence[str]) -> Sequence[str | None]:
    """The namespaces to list and watch one by one, where None is the whole cluster."""
    return namespaces or (None,)


async def list_into(store: Store[Any], api: Api, kind: str, namespace: str | None) -> str:
    """Makes the store match a fresh list, and returns the list's resource version."""
    selector = "" if kind == KIND else names.POOL
    listed = set()
    async for page in api.pages(kind, namespace, selector):
        for body in page["items"] or ():
            listed.add(body["metadata"]["uid"])
            store.note(body)

    version: str = page["metadata"]["resourceVersion"]
    store.prune(namespace, listed, int(version))
    return version


async def keep_current(store: Store[Any], api: Api, kind: str, namespace: str | None, listed: asyncio.Event) -> None:
    """Runs until it is cancelled. It sets `listed` once the store holds every object of the kind."""
    version = ""
    backoff = Backoff()
    while True:
        began = time.monotonic()
        failure = None
        try:
            if not version:
                version = await list_into(store, api, kind, namespace)
            listed.set()
            began = time.monotonic()
            async for event in api.watch(kind, namespace, names.POOL, version):
                _deliver(store, event)
                version = event["object"]["metadata"]["resourceVersion"]
        except ApiError as error:
            failure = error
            if error.code in (404, 410, 504):  # The API server cannot go on from this version.
                version = ""
            if KINDS[kind].optional and error.code in (403, 404):
                listed.set()
                await _wait_for_kind(store)
            elif error.code != 410:
                log.warning("cannot watch %s, and will try again: %s", KINDS[kind].plural, error)

        if version and time.monotonic() - began > HEALTHY_SECONDS:
            backoff.reset()
        await asyncio.sleep(backoff.after(failure))


def _deliver(store: Store[Any], event: Json) -> None:
    if event["type"] == "BOOKMARK":
        return
    body = event["object"]
    if event["type"] == "MODIFIED" and _is_being_removed(body):
        # A pass for this event would only hold up the one for DELETED. Once that has come, the store ignores this.
        asyncio.get_running_loop().call_later(REMOVAL_SECONDS, store.note, body)
    else:
        store.on_event(event["type"], body)


def _is_being_removed(body: Json) -> bool:
    """The API server deletes a pod in two steps: it sets the grace period to zero, and at once removes the pod."""
    meta = body["metadata"]
    return meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers")


async def _wait_for_kind(store: Store[Any]) -> None:
    """Returns when a pool has made an object of a kind that the cluster lacked, or after a long while."""
    for _ in range(ABSENT_KIND_SECONDS):
        if any(store):
            return
        await asyncio.sleep(1)
