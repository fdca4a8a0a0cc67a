"""A spec's groups together with what the operator has decided about them. It needs no more than the pool's status."""

from dataclasses import replace

from workerpool.api.status import PoolStatus
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint


def as_planned(blueprint: Blueprint, status: PoolStatus) -> Blueprint:
    """Gives groups the revisions that their weights were resolved to, and the cells that the autoscaler chose."""
    blueprint = with_weights(blueprint, status)
    sized = {
        group.name: group.with_indexes(entry.cells[: group.autoscale.max])
        for entry in status.autoscaling or ()
        if (group := blueprint.groups.get(entry.group)) and group.autoscale
    }
    return replace(blueprint, groups={**blueprint.groups, **sized}) if sized else blueprint


def with_weights(blueprint: Blueprint, status: PoolStatus) -> Blueprint:
    known = {(entry.path, entry.refresh_id): entry.revision for entry in status.weights or ()}
    resolved = {
        name: weights.at_revision(group, revision)
        for name, group in blueprint.groups.items()
        if (own := group.weights) and own.unresolved and (revision := known.get((own.path, own.refresh_id)))
    }
    return replace(blueprint, groups={**blueprint.groups, **resolved}) if resolved else blueprint
