"""What a gang scheduler needs in order to admit a cell, or a job, whole."""

from dataclasses import dataclass, replace

from workerpool.api import names
from workerpool.api.group import Gang
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import with_spec
from workerpool.specs.gangs import GANG_SCHEDULERS
from workerpool.specs.gangs.description import GangRequest
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Admission:
    """The pods of several cells, which are admitted together."""

    name: str
    size: int


def pod_patch(group: GroupSpec, cell_id: str, admission: Admission | None = None) -> Json:
    gang = group.settings.group.gang
    if not gang:
        return {}
    request = _request(group, gang, admission or Admission(cell_id, group.cell_size))
    if admission:
        request = replace(request, role=names.label(group.name))
    return GANG_SCHEDULERS[gang.scheduler].pod_patch(request)


def objects(pool: Pool, group: GroupSpec, cell_id: str) -> list[Json]:
    return objects_of_admission(pool, group, Admission(cell_id, group.cell_size))


def objects_of_admission(pool: Pool, group: GroupSpec, admission: Admission) -> list[Json]:
    gang = group.settings.group.gang
    wanted = GANG_SCHEDULERS[gang.scheduler].objects(_request(group, gang, admission)) if gang else []
    return [with_spec(pool, each.api_version, each.kind, admission.name, each.spec) for each in wanted]


def for_dry_run(pod: Json, group: GroupSpec) -> Json:
    """The pod without its reference to the objects that only a real cell has."""
    gang = group.settings.group.gang
    if not gang:
        return pod
    reference = GANG_SCHEDULERS[gang.scheduler].object_annotation
    annotations = {key: text for key, text in pod["metadata"]["annotations"].items() if key != reference}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}


def _request(group: GroupSpec, gang: Gang, admission: Admission) -> GangRequest:
    priority_class = group.settings.template_spec.get("priorityClassName")
    return GangRequest(admission.name, admission.size, gang.queue, priority_class)
