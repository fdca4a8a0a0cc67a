"""Kueue, through its integration for groups of plain pods."""

from workerpool.api.schema import Json
from workerpool.specs.gangs.description import GangRequest, GangScheduler

GROUP = "kueue.x-k8s.io"
QUEUE_LABEL = f"{GROUP}/queue-name"
# An installation serves one of these versions or both.
WORKLOADS = {
    "Workload": (f"apis/{GROUP}/v1beta2", "workloads"),
    "Workload.v1beta1": (f"apis/{GROUP}/v1beta1", "workloads"),
}


def pod_patch(gang: GangRequest) -> Json:
    """A lone worker only names its queue, and Kueue makes a Workload of that one pod."""
    labels, annotations = {QUEUE_LABEL: gang.queue}, {}
    if gang.size > 1:
        labels[f"{GROUP}/pod-group-name"] = gang.name
        annotations = {
            f"{GROUP}/pod-group-total-count": str(gang.size),
            # The next attempt is another group, so Kueue must not wait for a failed pod's replacement.
            f"{GROUP}/retriable-in-group": "false",
            # Kueue's own hash covers ports, and would make each member a role, of which it allows few.
            f"{GROUP}/role-hash": gang.role,
        }
    return {"metadata": {"labels": labels, "annotations": annotations}}


SCHEDULER = GangScheduler(
    "Kueue",
    pod_patch,
    blocking_kinds=tuple(WORKLOADS),
    finalizer=f"{GROUP}/managed",
    most_groups=8,
    resources=WORKLOADS,
)
