"""The specs that a pool has had, which `workerpool undo` and a model that runs at an earlier revision go back to.

Each is kept in a ControllerRevision, with a record that outlives the status. Most pools are never edited, so
the first is written only at the first edit, or when it has something to record.
"""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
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
from workerpool.plan.core.result import Output, after_refusal
from workerpool.plan.core.spec import EffectiveSpec, without_size
from workerpool.specs.blueprint import Blueprint, Check
from workerpool.specs.pool import build_blueprint

KEPT = 10


@dataclass(frozen=True)
class Revision:
    number: int
    source: str  # the spec as JSON, without `replicas` and `suspend`
    stored: Owned | None = None
    record: RevisionRecord = field(default_factory=RevisionRecord)

    @property
    def has_stored_record(self) -> bool:
        return bool(self.stored and _record(self.stored.annotations.get(names.RECORD, "")))

    @property
    def created(self) -> float | None:
        with suppress(ValueError):
            return seconds(self.record.created or "")
        return self.stored.created if self.stored else None

    @property
    def spec(self) -> Json:
        spec: Json = json.loads(self.source)
        return spec

    @property
    def digest(self) -> str:
        return _digest(self.source)

    def blueprint(self, like: Blueprint) -> Blueprint | None:
        """What it would make today, or None if this release refuses it."""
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
    return next((revision for revision in reversed(history) if model in revision.record.served), None)


def recall_history(spec: EffectiveSpec, memory: Memory, snapshot: Snapshot) -> tuple[list[Revision], Memory]:
    """Also moves the last valid spec aside at an edit, so that it lasts until a ControllerRevision holds it."""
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
) -> Iterator[Output]:
    """Stores the revisions that are kept, and only then deletes the others. `in_use` are digests of some to keep."""
    if not _is_worth_storing(history, spec):
        return
    kept = _kept(history, set(in_use))
    wanted = {manifests.name(snapshot.pool, revision.number, revision.digest): revision for revision in kept}
    existing = {found.name: found for found in _ours(snapshot.objects)}
    for name, revision in wanted.items():
        if apply := _write(revision, existing.get(name), snapshot.pool):
            yield from after_refusal(apply.key, snapshot)
            if snapshot.may_write(apply.key):
                yield apply
    if wanted.keys() <= existing.keys():
        yield from (DeleteObject(found) for name, found in existing.items() if name not in wanted)


def _is_worth_storing(history: Sequence[Revision], spec: EffectiveSpec) -> bool:
    first = history[0]
    if len(history) > 1 or first.stored or not spec.source:
        return True
    # A pool with one spec has no use for these two.
    return bool(first.record.model_dump(exclude={"created", "served"}, exclude_defaults=True))


def _kept(history: Sequence[Revision], in_use: set[str]) -> list[Revision]:
    """The latest, and however old they are, those that a model runs from or last served from."""
    for model in history[-1].spec.get("models", ()):
        if served := last_served(history, model["name"]):
            in_use.add(served.digest)
    return [*(revision for revision in history[:-KEPT] if revision.digest in in_use), *history[-KEPT:]]


def _write(revision: Revision, found: Owned | None, pool: Pool) -> Apply | None:
    """An object that was not written for this pool is copied and not adopted, since it may refuse every patch.

    The API server compares `data` byte for byte, and a patch turns it into JSON as Go writes it. So whoever wrote it
    in another way, as an earlier release did and a restore may, has made the whole object immutable.
    """
    record = revision.record
    if not found and revision.created:
        record = record.model_copy(update={"created": timestamp(revision.created)})
    manifest = manifests.controller_revision(pool, revision.number, revision.digest, revision.source, record)
    if found and found.owner and manifest["metadata"]["annotations"].items() <= found.annotations.items():
        return None
    return Apply(manifest, found)


def _ours(objects: Iterable[Owned]) -> Iterator[Owned]:
    """A StatefulSet's ControllerRevisions have its pods' labels, which may include a pool's."""
    for found in objects:
        ownerless = not found.owners and names.SPEC_HASH in found.annotations
        if found.kind == manifests.KIND and (found.owner or ownerless):
            yield found


def _revisions(objects: Iterable[Owned], newer: Sequence[str | None]) -> list[Revision]:
    """A spec that comes back moves to the end, under a new number, as a Deployment's revision does."""
    stored = sorted(filter(None, map(_read, _ours(objects))), key=_precedence)
    history = {each.source: each for each in stored}
    sources = list(filter(None, newer))
    for source, following in pairwise([*sources, ""]):
        numbers, known = {each.number for each in history.values()}, history.get(source)
        if known and (following or known.number == max(numbers)):
            continue
        # Two are written at the first edit, and the later one may have been stored first.
        gap = history[following].number - 1 if following in history else 0
        number = gap if gap and gap not in numbers else max(numbers, default=0) + 1
        history[source] = Revision(number, source, record=RevisionRecord(served=known.record.served if known else {}))
    return sorted(history.values(), key=lambda each: each.number)


def _precedence(revision: Revision) -> tuple[int, bool, bool, str]:
    """Until the original has been deleted, its copy comes after it and so replaces it."""
    assert revision.stored
    return revision.number, bool(revision.stored.owner), revision.has_stored_record, revision.stored.name


def _read(found: Owned) -> Revision | None:
    match found.content:
        case {"revision": int(number), "data": {"spec": str(source)}}:
            return Revision(number, source, found, _record(found.annotations.get(names.RECORD, "")) or RevisionRecord())
    return None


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
        return build_blueprint(pool, parse_spec(json.loads(source) | {"replicas": replicas}), image_mirror, check)
    return None
