"""Pools, their pods and their other objects, across all namespaces that the operator serves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import KIND, Json
from workerpool.api.status import seconds
from workerpool.controller.pacing import PodRush
from workerpool.kube.kinds import APPLIED_KINDS
from workerpool.kube.store import Entry, Key, Store, identify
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
    annotations: dict[str, str]  # those with the operator's prefix


def resource(body: Json) -> Resource:
    (namespace, name), uid, version = identify(body)
    meta = body["metadata"]
    return Resource(
        pool=Pool(name, namespace, uid),
        version=version,
        generation=meta["generation"],
        deleting="deletionTimestamp" in meta,
        spec=body.get("spec", {}),
        status=body.get("status", {}),
        created=seconds(meta["creationTimestamp"]),
        annotations=_own_annotations(meta),
    )


def _own_annotations(meta: Json) -> dict[str, str]:
    return {key: value for key, value in meta.get("annotations", {}).items() if key.startswith(names.PREFIX)}


class Cache:
    """A store for each cached kind. It reports a change to a pool, and wakes a pool for a change to what it owns."""

    def __init__(self, pool_changed: Callable[[Key, str], None], wake: Callable[[str], None]) -> None:
        self._wake = wake
        self.changed_pods: set[Key] = set()  # The port ledger empties this when it catches up.
        self.rush = PodRush()
        self.pools = Store(resource, parse.owner, lambda key, entry: pool_changed(key, entry.uid))
        self.pods = Store(parse.worker, parse.owner, self._pod_changed)
        self.stores: dict[str, Store[Any]] = {"Pod": self.pods, KIND: self.pools}
        for kind in APPLIED_KINDS:
            self.stores[kind] = Store(partial(parse.owned, kind), parse.owner, self._wake_owner)

    def objects(self, pool: Pool) -> list[Owned]:
        """All but the pods of what the pool owns, and what has its label and belongs to no pool."""
        found: list[Owned] = []
        for kind in APPLIED_KINDS:
            found += self.stores[kind].owned_by(pool.uid)
            found += self.stores[kind].only_labelled(pool)
        return found

    def _pod_changed(self, key: Key, entry: Entry[Any]) -> None:
        self.changed_pods.add(key)
        self.rush.pod_changed()
        self._wake_owner(key, entry)

    def _wake_owner(self, _: Key, entry: Entry[Any]) -> None:
        if isinstance(entry.owner, str):
            self._wake(entry.owner)
        elif labelled := self.pools.get(entry.owner):
            self._wake(labelled.uid)
