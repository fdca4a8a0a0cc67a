"""What each path was resolved to. It is in the status, and on each revision whose spec has the path."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import PoolStatus, WeightsStatus
from workerpool.plan.core.history import Revision
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint

MAX_NODES = 32


def resolved(status: PoolStatus) -> dict[tuple[str, str], str]:
    """The revisions, by path and `refreshId`."""
    return {(entry.path, entry.refresh_id): entry.revision for entry in status.weights or ()}


def with_weights(blueprint: Blueprint, status: PoolStatus) -> Blueprint:
    """Gives groups the revisions that their weights were resolved to."""
    known = resolved(status)
    changed = {}
    for name, group in blueprint.groups.items():
        if not group.weights or not group.weights.unresolved:
            continue
        revision = known.get((group.weights.path, group.weights.refresh_id))
        if revision:
            changed[name] = weights.at_revision(group, revision)
    if not changed:
        return blueprint
    return replace(blueprint, groups={**blueprint.groups, **changed})


def updated(status: PoolStatus, found: Iterable[WeightsStatus], history: Sequence[Revision]) -> list[WeightsStatus]:
    """A path keeps its first revision for as long as a kept spec has it, so that an undo loads the same bytes."""
    entries = {}
    for entry in status.weights or ():
        entries[entry.path, entry.refresh_id] = entry.model_copy(update={"progress": None})

    for news in found:
        known = entries.get((news.path, news.refresh_id), news)
        update = {
            "nodes": _merge_nodes(known.nodes, news.nodes),
            "progress": known.progress or news.progress,
        }
        entries[news.path, news.refresh_id] = known.model_copy(update=update)

    kept = []
    for entry in entries.values():
        if any(_is_in(revision, entry) for revision in history):
            kept.append(entry)
    return kept


def status_fields(entries: Sequence[WeightsStatus]) -> dict[str, object]:
    return {"weights": list(entries) or None}


def record_fields(revision: Revision, stored: PoolStatus) -> dict[str, object]:
    entries = []
    for entry in stored.weights or ():
        if _is_in(revision, entry):
            entries.append(entry.model_copy(update={"nodes": [], "progress": None}))
    return {"weights": entries}


def restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> dict[str, object]:
    entries = {(entry.path, entry.refresh_id): entry for entry in status.weights or ()}
    for record in reversed(records):
        for entry in record.weights:
            entries.setdefault((entry.path, entry.refresh_id), entry)
    return status_fields(list(entries.values()))


def urgent(status: PoolStatus) -> object:
    """Nodes and progress only describe, so their writing may wait."""
    return resolved(status)


def awaited(status: PoolStatus) -> object:
    """No pod is made from a revision that a restart of the operator could lose."""
    return [entry.revision for entry in status.weights or ()]


def _merge_nodes(known: Sequence[str], seen: Sequence[str]) -> list[str]:
    """New nodes push out the oldest, unless so many are seen that the list would change in every pass."""
    nodes = list(dict.fromkeys([*known, *seen]))
    if len(seen) >= MAX_NODES:
        return nodes[:MAX_NODES]
    return nodes[-MAX_NODES:]


def _is_in(revision: Revision, entry: WeightsStatus) -> bool:
    return all(json.dumps(text) in revision.source for text in (entry.path, entry.refresh_id) if text)
