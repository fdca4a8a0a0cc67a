"""Each autoscaled group's cells and what was learned about them, and the starts that failed. All is in the status."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from workerpool.api.status import AutoscalingStatus, FailedStart, PoolStatus
from workerpool.specs.blueprint import Blueprint


@dataclass(frozen=True)
class AutoscalingState:
    sizes: Mapping[str, AutoscalingStatus]  # by group
    failed_starts: Mapping[str, FailedStart]  # by model


def recall(status: PoolStatus) -> AutoscalingState:
    sizes = {entry.group: entry for entry in status.autoscaling or ()}
    failed_starts = {entry.model: entry for entry in status.failed_starts or ()}
    return AutoscalingState(sizes, failed_starts)


def with_last_sizes(blueprint: Blueprint, status: PoolStatus) -> Blueprint:
    """Gives groups the cells that the last pass chose, as far as their `max` allows."""
    groups = dict(blueprint.groups)
    for name, entry in recall(status).sizes.items():
        group = groups.get(name)
        if group and group.autoscale:
            groups[name] = group.with_indexes(entry.cells[: group.autoscale.max])
    return replace(blueprint, groups=groups)


def status_fields(state: AutoscalingState) -> dict[str, object]:
    return {
        "autoscaling": list(state.sizes.values()) or None,
        "failed_starts": list(state.failed_starts.values()) or None,
    }


def urgent(status: PoolStatus) -> object:
    return recall(status)
