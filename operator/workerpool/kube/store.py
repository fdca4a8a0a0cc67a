"""The latest known state of every object of one kind, whatever the order in which news of it arrives."""

import logging
import math
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Generic, NamedTuple, TypeVar

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json

T = TypeVar("T")
Key = tuple[str, str]  # namespace and name
TOMBSTONE_SECONDS = 120  # longer than any answer or watch event can be under way

log = logging.getLogger(__name__)


class Entry(NamedTuple, Generic[T]):
    uid: str
    version: int
    owner: str | Key  # the UID of the pool that owns it or, if none does, the pool that its label names
    value: T


class Tombstone(NamedTuple):
    """Keeps a late answer from bringing a deleted object back."""

    version: float
    expires: float


class Store(Generic[T]):
    """News comes from watches, lists and the answers to the operator's own writes. The highest version wins."""

    def __init__(
        self, read: Callable[[Json], T], owner_of: Callable[[Json], str], changed: Callable[[Key, Entry[T]], None]
    ) -> None:
        """`owner_of` returns the UID of the pool that owns an object, or an empty string."""
        self._read = read
        self._owner_of = owner_of
        self._changed = changed
        self._entries: dict[Key, Entry[T]] = {}
        self._by_owner: defaultdict[str | Key, dict[Key, T]] = defaultdict(dict)
        self._tombstones: OrderedDict[str, Tombstone] = OrderedDict()  # by UID, oldest first

    def __iter__(self) -> Iterator[T]:
        return (entry.value for entry in self._entries.values())

    def get(self, key: Key) -> Entry[T] | None:
        return self._entries.get(key)

    def owned_by(self, uid: str) -> list[T]:
        return list(self._by_owner.get(uid, {}).values())

    def only_labelled(self, pool: Pool) -> list[T]:
        """The objects that have this pool's label and that no pool owns: orphans, and objects that a pod owns."""
        return list(self._by_owner.get((pool.namespace, pool.name), {}).values())

    def is_deleted(self, uid: str) -> bool:
        """Whether the object is known to have been deleted lately, as opposed to having left the watch."""
        return uid in self._tombstones and self._tombstones[uid].version == math.inf

    def is_news(self, body: Json) -> bool:
        key, uid, version = identify(body)
        known = self._entries.get(key)
        if known and known.version >= version:
            return False
        tombstone = self._tombstones.get(uid)
        return tombstone is None or tombstone.version < version

    def on_event(self, change: str | None, body: Json) -> None:
        """Takes an event of a watch."""
        if change != "DELETED":
            self.note(body)
            return
        key, uid, version = identify(body)
        if "deletionTimestamp" in body["metadata"]:
            self.forget(key, uid)
        else:  # The watch says DELETED also of an object that has only lost its label, and may get it back.
            self.forget(key, uid, version)

    def note(self, body: Json) -> None:
        """An object that cannot be read keeps its last readable state, and affects no other."""
        if not self.is_news(body):
            return
        key, uid, version = identify(body)
        old = self._entries.get(key)
        if old and old.uid != uid:
            self.forget(key, old.uid, old.version)
            old = None

        owner = self._owner_of(body)
        labelled_pool = key[0], body["metadata"].get("labels", {}).get(names.POOL, "")
        try:
            new = Entry(uid, version, owner or labelled_pool, self._read(body))
        except Exception as error:
            level = logging.WARNING if owner else logging.DEBUG  # Anyone may use the label.
            log.log(level, "cannot read %s/%s: %r", *key, error)
            return

        if old and old.owner != new.owner:
            self._remove(key, old)
        self._entries[key] = new
        self._by_owner[new.owner][key] = new.value
        if not old or (old.owner, old.value) != (new.owner, new.value):
            self._changed(key, new)

    def forget(self, key: Key, uid: str, version: float = math.inf) -> None:
        """Forgets by UID, so that the late news of a deletion leaves a newer object of the same name alone."""
        now = time.monotonic()
        if self.is_deleted(uid):
            version = math.inf
        self._tombstones.pop(uid, None)
        self._tombstones[uid] = Tombstone(version, now + TOMBSTONE_SECONDS)
        while next(iter(self._tombstones.values())).expires < now:
            self._tombstones.popitem(last=False)

        old = self._entries.get(key)
        if old and old.uid == uid and old.version <= version:
            self._remove(key, old)

    def prune(self, namespace: str | None, listed: Collection[str], version: int) -> None:
        """Forgets what a complete list lacks, unless it is newer than the list."""
        for key, entry in list(self._entries.items()):
            if namespace in (None, key[0]) and entry.uid not in listed and entry.version <= version:
                self.forget(key, entry.uid, version)

    def _remove(self, key: Key, entry: Entry[T]) -> None:
        del self._entries[key]
        del self._by_owner[entry.owner][key]
        if not self._by_owner[entry.owner]:
            del self._by_owner[entry.owner]
        self._changed(key, entry)


def identify(body: Json) -> tuple[Key, str, int]:
    meta = body["metadata"]
    return (meta["namespace"], meta["name"]), meta["uid"], int(meta["resourceVersion"])
