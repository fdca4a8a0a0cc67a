"""The specs that a pool has had, which `workerpool undo` and a model that runs at an earlier revision go back to.

Each is kept in a ControllerRevision, with a record that outlives the status. Most pools are never edited, so
the first is written only at the first edit, or when it has something to record.
"""

import functools
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

from workerpool.api import names
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.revision_record import RevisionRecord
from workerpool.api.schema import Json, SpecError
from workerpool.api.status import PoolStatus, seconds, timestamp
from workerpool.manifests import history as manifests
from workerpool.plan.core.actions import Apply, DeleteObject
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.snapshot import Owned, Snapshot
from workerpool.plan.core.result import Result, after_refusal
from workerpool.plan.core.spec import EffectiveSpec, without_size
from workerpool.specs.blueprint import Blueprint, Check
from workerpool.specs.pool import build_blueprint

KEPT = 10


@dataclass(frozen=True)
class Revision:
    """One spec of the whole pool. A group's revision is something else: the hash in `GroupSpec.revision`."""

    number: int
    source: str  # the spec as JSON, without `replicas` and `suspend`
    stored: Owned | None = None
    record: RevisionRecord = field(default_factory=RevisionRecord)

    @property
    def has_stored_record(self) -> bool:
        if not self.stored:
            return False
        return _record_on(self.stored) is not None

    @property
    def created(self) -> float | None:
        with suppress(ValueError):
            return seconds(self.record.created or "")
        if self.stored:
            return self.stored.created
        return None

    @property
    def spec(self) -> Json:
        spec: Json = json.loads(self.source)
        return spec

    @property
    def digest(self) -> str:
        return _digest(self.source)

    def blueprint(self, like: Blueprint) -> Blueprint | None:
        """What it would make today, or None if this version of the operator refuses it."""
        return _blueprint(like.pool, self.source, like.spec.replicas, like.image_mirror, like.check)


def kept_revisions(objects: Iterable[Owned], status: PoolStatus, spec: Json) -> list[Revision]:
    """They come oldest first, and the last is this spec, whether or not the operator has seen it."""
    last_valid = _last_valid(status.last_valid_spec)
    return _revisions(objects, [status.previous_spec, last_valid, without_size(spec)])


def stored_revisions(objects: Iterable[Owned]) -> list[Revision]:
    return _revisions(objects, ())


def has_served(history: Sequence[Revision], model: str, release: str) -> bool:
    return any(revision.record.served.get(model) == release for revision in history)


def last_served(history: Sequence[Revision], model: str) -> Revision | None:
    """The newest revision whose engines of this model have served. None means unknown."""
    for revision in reversed(history):
        if model in revision.record.served:
            return revision
    return None


def recall_history(spec: EffectiveSpec, memory: Memory, snapshot: Snapshot) -> tuple[list[Revision], Memory]:
    """Also moves the last valid spec aside at an edit, so that it lasts until a ControllerRevision has it."""
    stored = {revision.source for revision in stored_revisions(snapshot.objects)}
    previous = memory.previous_spec
    if not previous and memory.last_valid_spec != spec.source:
        previous = _last_valid(memory.last_valid_spec)
    if previous in stored or previous == spec.without_size:
        previous = None

    history = _revisions(snapshot.objects, [previous, spec.without_size])
    return history, replace(memory, previous_spec=previous, last_valid_spec=spec.source)


def keep_history(
    history: Sequence[Revision], spec: EffectiveSpec, snapshot: Snapshot, in_use: Iterable[str] = ()
) -> Result:
    """Stores the revisions that are kept, and only then deletes the others. `in_use` are digests of some to keep."""
    result = Result()
    if not _is_worth_storing(history, spec):
        return result

    existing = {found.name: found for found in _ours(snapshot.objects)}
    wanted = set()
    for revision in _kept(history, set(in_use)):
        name = manifests.name(snapshot.pool, revision.number, revision.digest)
        wanted.add(name)

        apply = _write(revision, existing.get(name), snapshot.pool)
        if not apply:
            continue
        result.add(after_refusal(apply.key, snapshot))
        if snapshot.may_write(apply.key):
            result.actions.append(apply)

    if not wanted.issubset(existing):
        return result

    for name, found in existing.items():
        if name not in wanted:
            result.actions.append(DeleteObject(found))
    return result


def _is_worth_storing(history: Sequence[Revision], spec: EffectiveSpec) -> bool:
    first = history[0]
    if len(history) > 1 or first.stored or not spec.source:
        return True
    # A pool with one spec has no use for these two.
    return bool(first.record.model_dump(exclude={"created", "served"}, exclude_defaults=True))


def _kept(history: Sequence[Revision], in_use: set[str]) -> list[Revision]:
    """The latest, and however old they are, those that a model runs from or last served from."""
    for model in history[-1].spec.get("models", ()):
        served = last_served(history, model["name"])
        if served:
            in_use.add(served.digest)

    older = [revision for revision in history[:-KEPT] if revision.digest in in_use]
    return [*older, *history[-KEPT:]]


def _write(revision: Revision, found: Owned | None, pool: Pool) -> Apply | None:
    """An object that was not written for this pool is copied and not adopted, since it may refuse every patch.

    The API server compares `data` byte for byte, and a patch turns it into JSON as Go writes it. So whoever wrote it
    in another way, as an earlier operator did and a restore may, has made the whole object immutable.
    """
    record = revision.record
    if not found and revision.created:
        record = record.model_copy(update={"created": timestamp(revision.created)})

    manifest = manifests.controller_revision(pool, revision.number, revision.digest, revision.source, record)
    annotations = manifest["metadata"]["annotations"]
    if found and found.owner and annotations.items() <= found.annotations.items():
        return None
    return Apply(manifest, found)


def _ours(objects: Iterable[Owned]) -> list[Owned]:
    """A StatefulSet's ControllerRevisions have its pods' labels, which may include a pool's."""
    ours = []
    for found in objects:
        if found.kind != manifests.KIND:
            continue
        ownerless = not found.owners and names.SPEC_HASH in found.annotations
        if found.owner or ownerless:
            ours.append(found)
    return ours


def _revisions(objects: Iterable[Owned], newer: Sequence[str | None]) -> list[Revision]:
    """A spec that comes back moves to the end, under a new number, as a Deployment's revision does."""
    by_source = _stored_by_source(objects)
    sources = [source for source in newer if source]
    for source, following in pairwise([*sources, ""]):
        numbers = {revision.number for revision in by_source.values()}
        record = RevisionRecord(served={})

        known = by_source.get(source)
        if known:
            if following or known.number == max(numbers):
                continue
            record = RevisionRecord(served=known.record.served)

        number = _free_number(numbers, by_source.get(following))
        by_source[source] = Revision(number, source, record=record)
    return sorted(by_source.values(), key=lambda revision: revision.number)


def _stored_by_source(objects: Iterable[Owned]) -> dict[str, Revision]:
    stored = []
    for found in _ours(objects):
        revision = _read(found)
        if revision:
            stored.append(revision)

    stored.sort(key=_precedence)
    return {revision.source: revision for revision in stored}


def _free_number(numbers: Collection[int], following: Revision | None) -> int:
    # Two are written at the first edit, and the later one may have been stored first.
    if following:
        before = following.number - 1
        if before and before not in numbers:
            return before
    return max(numbers, default=0) + 1


def _precedence(revision: Revision) -> tuple[int, bool, bool, str]:
    """Until the original has been deleted, its copy comes after it and so replaces it."""
    assert revision.stored
    return revision.number, bool(revision.stored.owner), revision.has_stored_record, revision.stored.name


def _read(found: Owned) -> Revision | None:
    match found.content:
        case {"revision": int(number), "data": {"spec": str(source)}}:
            record = _record_on(found) or RevisionRecord()
            return Revision(number, source, found, record)
    return None


def _record_on(found: Owned) -> RevisionRecord | None:
    return _record(found.annotations.get(names.RECORD, ""))


@functools.lru_cache(256)
def _record(annotation: str) -> RevisionRecord | None:
    with suppress(ValueError):  # Someone may have edited it.
        return RevisionRecord.model_validate_json(annotation)
    return None


def _last_valid(stored: str | None) -> str | None:
    with suppress(ValueError, AttributeError):  # Someone may have edited the status.
        return without_size(json.loads(stored or ""))
    return None


@functools.lru_cache(256)
def _digest(source: str) -> str:
    return names.digest(source)


@functools.lru_cache(256)
def _blueprint(pool: Pool, source: str, replicas: int, image_mirror: str, check: Check | None) -> Blueprint | None:
    with suppress(SpecError, ValueError, TypeError):
        spec = parse_spec(json.loads(source) | {"replicas": replicas})
        return build_blueprint(pool, spec, image_mirror, check)
    return None
