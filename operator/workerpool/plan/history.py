"""The specs that a pool has had, which `workerpool undo` and a canary's old revision go back to.

Each is kept in a ControllerRevision. Most pools are never edited, so the first is written only at the first edit.
"""

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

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
    """Also moves the last valid spec aside at the first edit, so that it lasts until a ControllerRevision holds it."""
    stored = {revision.source for revision in _revisions(seen.objects, ())}
    previous = memory.previous_spec
    if not stored and not previous and memory.last_valid_spec != spec.source:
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
        yield from (DeleteObject(o) for o in seen.objects if o.kind == manifests.KIND and o.name not in wanted)


def _revisions(objects: Iterable[Owned], newer: Sequence[str | None]) -> list[Revision]:
    """A spec that comes back moves to the end, under a new number, as a Deployment's revision does."""
    found = (_read(owned) for owned in objects if owned.kind == manifests.KIND)
    by_source = {each.source: each for each in sorted(filter(None, found), key=lambda each: (each.number, each.name))}
    history = sorted(by_source.values(), key=lambda each: (each.number, each.name))
    *earlier, current = newer or [None]
    for source in dict.fromkeys(earlier):
        if source and source != current and source not in by_source:
            # If the spec that followed it was stored first, it goes before that one.
            taken = [each.number for each in history]
            history.append(Revision(1 if 1 not in taken and taken == [2] else max(taken, default=0) + 1, source))
            history.sort(key=lambda each: each.number)
    if current and (not history or history[-1].source != current):
        number = history[-1].number + 1 if history else 1
        history = [*(each for each in history if each.source != current), Revision(number, current)]
    return history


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
