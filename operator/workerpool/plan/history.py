"""The specs that a pool has had, which `workerpool undo` and a canary's old revision go back to.

Each is kept in a ControllerRevision. Most pools are never edited, so the first is written only at the first edit.
"""

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from workerpool.api import names
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import Json, SpecError
from workerpool.api.status import PoolStatus
from workerpool.manifests import history as manifests
from workerpool.plan.actions import Apply, DeleteObject
from workerpool.plan.memory import Memory
from workerpool.plan.observed.snapshot import Owned, Snapshot
from workerpool.plan.result import Output, after_refusal
from workerpool.plan.spec import EffectiveSpec, without_size
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.pool import worker_specs

KEPT = 10


@dataclass(frozen=True)
class Revision:
    number: int
    source: str  # the spec as JSON, without `replicas` and `suspend`
    stored: Owned | None = None

    @property
    def name(self) -> str:
        return self.stored.name if self.stored else ""

    @property
    def created(self) -> float | None:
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
        return _blueprint(like.pool, self.source, like.spec.replicas, like.image_mirror)


def kept_revisions(objects: Iterable[Owned], status: PoolStatus, spec: Json) -> list[Revision]:
    """They come oldest first, and the last is this spec, whether or not the operator has seen it."""
    last_valid = _last_valid(status.last_valid_spec)
    return _revisions(objects, [status.previous_spec, last_valid, without_size(spec)])


def recall_history(spec: EffectiveSpec, memory: Memory, seen: Snapshot) -> tuple[list[Revision], Memory]:
    """Also moves the last valid spec aside at an edit, so that it lasts until a ControllerRevision holds it."""
    stored = {revision.source for revision in _revisions(seen.objects, ())}
    previous = memory.previous_spec
    if not previous and memory.last_valid_spec != spec.source:
        previous = _last_valid(memory.last_valid_spec)
    if previous in stored or previous == spec.without_size:
        previous = None
    history = _revisions(seen.objects, [previous, spec.without_size])
    return history, replace(memory, previous_spec=previous, last_valid_spec=spec.source)


def keep_history(
    history: Sequence[Revision], spec: EffectiveSpec, in_use: Collection[str], seen: Snapshot
) -> Iterator[Output]:
    """`in_use` are the digests of the specs that must be kept however old they are."""
    kept = [*(revision for revision in history[:-KEPT] if revision.digest in in_use), *history[-KEPT:]]
    if len(history) == 1 and not history[0].stored and spec.source and not in_use:
        return
    for revision in kept:
        if not revision.stored or revision.stored.orphaned:
            manifest = manifests.controller_revision(seen.pool, revision.number, revision.digest, revision.source)
            apply = Apply(manifest, revision.stored)
            yield from after_refusal(apply.key, seen)
            if seen.may_write(apply.key):
                yield apply
    if all(revision.stored for revision in kept):
        wanted = {revision.name for revision in kept}
        yield from (DeleteObject(found) for found in _ours(seen.objects) if found.name not in wanted)


def _ours(objects: Iterable[Owned]) -> Iterator[Owned]:
    """A StatefulSet's ControllerRevisions have its pods' labels, which may include a pool's."""
    return (found for found in objects if found.kind == manifests.KIND and (found.owner or found.orphaned))


def _revisions(objects: Iterable[Owned], newer: Sequence[str | None]) -> list[Revision]:
    """A spec that comes back moves to the end, under a new number, as a Deployment's revision does."""
    stored = sorted(filter(None, map(_read, _ours(objects))), key=lambda each: (each.number, each.name))
    history = {each.source: each for each in stored}
    sources = list(filter(None, newer))
    for source, following in pairwise([*sources, ""]):
        numbers, known = {each.number for each in history.values()}, history.get(source)
        if known and (following or known.number == max(numbers)):
            continue
        # Two are written at the first edit, and the later one may have been stored first.
        gap = history[following].number - 1 if following in history else 0
        history[source] = Revision(gap if gap and gap not in numbers else max(numbers, default=0) + 1, source)
    return sorted(history.values(), key=lambda each: each.number)


def _read(found: Owned) -> Revision | None:
    match found.content:
        case {"revision": int(number), "data": {"spec": str(source)}}:
            return Revision(number, source, found)
    return None


def _last_valid(stored: str | None) -> str | None:
    with suppress(ValueError, AttributeError):  # Someone may have edited the status.
        return without_size(json.loads(stored or ""))
    return None


@functools.lru_cache(256)
def _digest(source: str) -> str:
    return names.digest(source)


@functools.lru_cache(256)
def _blueprint(pool: Pool, source: str, replicas: int, image_mirror: str) -> Blueprint | None:
    with suppress(SpecError, ValueError, TypeError):
        return worker_specs(pool, parse_spec(json.loads(source) | {"replicas": replicas}), image_mirror)
    return None
