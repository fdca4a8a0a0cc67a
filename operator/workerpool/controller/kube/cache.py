"""Pools, their pods and their other objects, across all namespaces that the operator serves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import KIND, Json
from workerpool.api.status import seconds
from workerpool.controller.kube.kinds import APPLIED_KINDS
from workerpool.controller.kube.store import Entry, Key, Store, identify
from workerpool.controller.pacing import PodRush
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Owned


@dataclass(frozen=True, eq=False)
class Resource:
    """A WorkerPool as it is stored."""

    pool: Pool
    version: int
    generation: int
    deleting: bool
    spec: Json
    status: Json
    created: float
    promoted: frozenset[str] = frozenset()  # the releases in the annotation of that name
    aborted: frozenset[str] = frozenset()


def resource(body: Json) -> Resource:
    (namespace, name), uid, version = identify(body)
    meta, pool = body["metadata"], Pool(name, namespace, uid)
    spec, status = body.get("spec", {}), body.get("status", {})
    created = seconds(meta["creationTimestamp"])
    noted = (meta.get("annotations", {}).get(key, "") for key in (names.PROMOTE, names.ABORT))
    promoted, aborted = (frozenset(text.replace(",", " ").split()) for text in noted)
    return Resource(
        pool, version, meta["generation"], "deletionTimestamp" in meta, spec, status, created, promoted, aborted
    )


class Cache:
    """A store for each cached kind. It reports a change to a pool, and wakes a pool for a change to what it owns."""

    def __init__(self, pool_changed: Callable[[Key, str], None], wake: Callable[[str], None]) -> None:
        self._wake = wake
        self.changed_pods: set[Key] = set()  # The port ledger empties this when it catches up.
        self.rush = PodRush()
        self.pools = Store(resource, lambda key, entry: pool_changed(key, entry.uid))
        self.pods = Store(parse.worker, self._pod_changed)
        self.stores: dict[str, Store[Any]] = {"Pod": self.pods, KIND: self.pools}
        self.stores |= {kind: Store(partial(parse.owned, kind), self._wake_owner) for kind in APPLIED_KINDS}

    def objects(self, pool: Pool) -> list[Owned]:
        """All but the pods of what the pool owns, and what has its label and belongs to no pool."""
        stores = (self.stores[kind] for kind in APPLIED_KINDS)
        return [found for store in stores for found in (*store.owned_by(pool.uid), *store.only_labelled(pool))]

    def on_event(self, kind: str, change: str | None, body: Json) -> None:
        if change == "DELETED":  # The watch says this also of an object that has only lost its label.
            key, uid, version = identify(body)
            self.stores[kind].forget(key, uid, math.inf if "deletionTimestamp" in body["metadata"] else version)
        else:
            self.stores[kind].note(body)

    def _pod_changed(self, key: Key, entry: Entry[Any]) -> None:
        self.changed_pods.add(key)
        self.rush.pod_changed()
        self._wake_owner(key, entry)

    def _wake_owner(self, _: Key, entry: Entry[Any]) -> None:
        if isinstance(entry.owner, str):
            self._wake(entry.owner)
        elif labelled := self.pools.get(entry.owner):
            self._wake(labelled.uid)
