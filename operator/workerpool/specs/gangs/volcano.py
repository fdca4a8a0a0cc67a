"""Volcano, which admits the pods that name one PodGroup together."""

from workerpool.api.schema import Json
from workerpool.specs.gangs.description import GangObject, GangRequest, GangScheduler

GROUP = "scheduling.volcano.sh"
API_VERSION = f"{GROUP}/v1beta1"
# Up to 1.11, Volcano's webhook refuses a pod that names a PodGroup which does not exist.
GROUP_NAME = "scheduling.k8s.io/group-name"


def pod_patch(gang: GangRequest) -> Json:
    annotations = {GROUP_NAME: gang.name}
    return {"metadata": {"annotations": annotations}, "spec": {"schedulerName": "volcano"}}


def objects(gang: GangRequest) -> list[GangObject]:
    """A lone worker gets a PodGroup too. Volcano would make one for the whole pool, in its first pod's queue."""
    priority = {"priorityClassName": gang.priority_class} if gang.priority_class else {}
    spec = {"minMember": gang.size, "queue": gang.queue, **priority}
    return [GangObject(API_VERSION, "PodGroup", spec)]


SCHEDULER = GangScheduler(
    "Volcano",
    pod_patch,
    objects,
    object_annotation=GROUP_NAME,
    resources={"PodGroup": (f"apis/{API_VERSION}", "podgroups")},
)
