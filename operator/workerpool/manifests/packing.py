"""A job's pods with GPUs prefer nodes that they share, which leaves whole nodes for larger pods and for other jobs."""

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.manifests.gpu_nodes import PREFERRED
from workerpool.manifests.metadata import group_selector
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

HOSTNAME = "kubernetes.io/hostname"
# The scheduler spreads the pods of a Service unless they have a constraint of their own. This one changes no score.
NO_SPREAD = {"maxSkew": 2048, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}


def spec_fields(blueprint: Blueprint, group: GroupSpec) -> Json:
    """A group's own `topologySpreadConstraints`, even none, replace these."""
    if not blueprint.job or not group.gpus:
        return {}
    if any("topologySpreadConstraints" in each.spec for each in group.settings.templates):
        return {}

    with_gpus = [other.name for other in blueprint.groups.values() if other.gpus]
    neighbours = {
        "matchLabels": {names.POOL: blueprint.pool.name},
        "matchExpressions": [{"key": names.GROUP_NAME, "operator": "In", "values": with_gpus}],
    }
    together = {"weight": 100, "podAffinityTerm": {"labelSelector": neighbours, "topologyKey": HOSTNAME}}
    own = {"matchLabels": group_selector(blueprint.pool, group.name)}
    return {
        "affinity": {"podAffinity": {PREFERRED: [together]}},
        "topologySpreadConstraints": [NO_SPREAD | {"labelSelector": own}],
    }
