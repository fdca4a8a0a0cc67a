"""When a pod may be evicted: the PodDisruptionBudget, and the annotations that node autoscalers read."""

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import group_selector, with_spec
from workerpool.specs.group import GroupSpec

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def budget(pool: Pool, group: GroupSpec, in_use: bool = False) -> Json:
    """Counts pods, since each evicted pod may take a different cell with it. A group `in_use` can spare none,
    not even one that misses its probes while it takes weights.

    `maxUnavailable` would be measured against the pool's scale subresource, which does not count this group's pods.
    """
    evictions = 0 if in_use and not _is_safe_to_evict(group) else _evictions_at_once(group)
    spec = {
        "selector": {"matchLabels": group_selector(pool, group.name)},
        "minAvailable": max(0, group.cells * group.cell_size - evictions),
        "unhealthyPodEvictionPolicy": "AlwaysAllow" if evictions else "IfHealthyBudget",
    }
    return with_spec(pool, "policy/v1", "PodDisruptionBudget", names.owned(pool, group.name), spec)


def annotations(group: GroupSpec, in_use: bool = False) -> dict[str, str]:
    """Unless they are told otherwise, Cluster Autoscaler moves no pod of ours, and Karpenter moves any.

    `kubectl drain` reads neither annotation.
    """
    if _must_stay(group, in_use):
        return {DO_NOT_DISRUPT: "true"}
    if _may_be_moved(group):
        return {SAFE_TO_EVICT: "true"}
    return {}


def written_annotations(group: GroupSpec) -> dict[str, str]:
    """Those that the group's templates give its pods."""
    return {key: text for layer in group.settings.templates for key, text in layer.metadata.annotations.items()}


def _evictions_at_once(group: GroupSpec) -> int:
    return max(1, group.max_unavailable)


def _is_safe_to_evict(group: GroupSpec) -> bool:
    return written_annotations(group).get(SAFE_TO_EVICT) == "true"


def _must_stay(group: GroupSpec, in_use: bool) -> bool:
    """Whether evictions that the budget allows could take the group's last cell, or the work of a Ray node."""
    if _is_safe_to_evict(group):
        return False
    return in_use or group.policy.ray_node or group.cells <= _evictions_at_once(group)


def _may_be_moved(group: GroupSpec) -> bool:
    """Only a router that has a twin, and that the operator fills again, is sure to lose nothing by moving."""
    return group.program.admin is not None and group.cells > 1 and not group.fixed_ports
