"""Why a group's cells are outdated, in the words of `workerpool diff` and of events."""

from collections.abc import Sequence

from workerpool.api.status import PoolStatus
from workerpool.plan.adapters import diff as adapters
from workerpool.plan.core.history import Revision
from workerpool.plan.weights import diff as weights
from workerpool.plan.weights.state import with_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def why(old: GroupSpec | None, new: GroupSpec) -> str:
    """Names fields, and gives no value of `env`, `args` or a template, since the output may end up in a review."""
    if not old:
        return "they were made from another spec"
    was = old.revision_inputs | {"generation": old.generation}
    now = new.revision_inputs | {"generation": new.generation}
    wordings = {"generation": "the model starts a new generation"}
    wordings |= adapters.wordings(was, now)
    wordings |= weights.wordings(was, now)

    reasons = []
    for field in was | now:
        if was.get(field) == now.get(field):
            continue
        if field in wordings:
            reasons.append(wordings[field])
        elif isinstance(was.get(field) or now.get(field), str | int):
            reasons.append(f"{field}: {was.get(field, 'unset')} -> {now.get(field, 'unset')}")
        else:
            reasons.append(f"{field} changes")
    return "; ".join(filter(None, reasons)) or "an earlier edit has not reached them yet"


def why_outdated(
    history: Sequence[Revision], current: Blueprint, stored: PoolStatus, group: GroupSpec, revision: str
) -> str:
    """Compares a group with the newest kept spec that made cells of this revision."""
    for kept in reversed(history):
        blueprint = kept.blueprint(current)
        if not blueprint:
            continue
        old = with_weights(blueprint, stored).groups.get(group.name)
        if old and old.revision == revision:
            return why(old, group)
    return why(None, group)
