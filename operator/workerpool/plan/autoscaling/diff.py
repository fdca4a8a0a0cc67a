"""The autoscaler's lines of `workerpool diff`."""

from workerpool.plan.core.change import Change
from workerpool.specs.group import GroupSpec


def changes(old: GroupSpec, new: GroupSpec) -> list[Change]:
    if old.autoscale == new.autoscale:
        return []
    if not new.autoscale:
        return [Change(new.name, "update", [], "no longer autoscales")]
    return [Change(new.name, "update", [], f"autoscales from {new.autoscale.min} to {new.autoscale.max} cells")]
