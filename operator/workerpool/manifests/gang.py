"""What a gang scheduler needs in order to admit a cell whole."""

from workerpool.api.group import Gang
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import with_spec
from workerpool.specs.gangs import GANG_SCHEDULERS
from workerpool.specs.gangs.description import GangRequest
from workerpool.specs.group import GroupSpec


def pod_patch(group: GroupSpec, cell_id: str) -> Json:
    gang = group.settings.group.gang
    return GANG_SCHEDULERS[gang.scheduler].pod_patch(_request(group, gang, cell_id)) if gang else {}


def objects(pool: Pool, group: GroupSpec, cell_id: str) -> list[Json]:
    gang = group.settings.group.gang
    wanted = GANG_SCHEDULERS[gang.scheduler].objects(_request(group, gang, cell_id)) if gang else []
    return [with_spec(pool, each.api_version, each.kind, cell_id, each.spec) for each in wanted]


def for_dry_run(pod: Json, group: GroupSpec) -> Json:
    """The pod without its reference to the objects that only a real cell has."""
    gang = group.settings.group.gang
    if not gang:
        return pod
    reference = GANG_SCHEDULERS[gang.scheduler].object_annotation
    annotations = {key: text for key, text in pod["metadata"]["annotations"].items() if key != reference}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}


def _request(group: GroupSpec, gang: Gang, cell_id: str) -> GangRequest:
    return GangRequest(cell_id, group.cell_size, gang.queue, group.settings.template_spec.get("priorityClassName"))
