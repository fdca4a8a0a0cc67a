"""Where a pod without GPUs runs, in a pool that has some.

Clouds taint their GPU nodes with the resource's name. Their admission plugin, ExtendedResourceToleration, gives the
toleration only to pods that ask for that resource, so a user never has to write it.
"""

from collections.abc import Iterable, Sequence

from workerpool.api.schema import Json
from workerpool.specs import template
from workerpool.specs.group import GroupSpec

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# These single out no GPU nodes.
GENERAL_LABELS = {"kubernetes.io/os", "topology.kubernetes.io/region", "topology.kubernetes.io/zone"}
# NVIDIA's GPU Operator, GKE, AKS and Karpenter on AWS put one of these on a node with GPUs.
GPU_LABELS = (
    "nvidia.com/gpu.present",
    "cloud.google.com/gke-accelerator",
    "kubernetes.azure.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-count",
)


def extended_resources(groups: Iterable[GroupSpec]) -> list[str]:
    """The GPUs and other devices that these groups ask for."""
    found = set[str]()
    for group in groups:
        found.update(name for name in group.settings.resources.get("limits", {}) if "/" in name)
        if group.gpus:
            found.add(group.settings.gpu_resource)
    return sorted(found)


def tolerating(spec: Json, resources: Iterable[str]) -> Json:
    """Adds the tolerations that a pod would be given if it asked for these resources."""
    wanted = ({"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in resources)
    missing = [toleration for toleration in wanted if toleration not in spec.get("tolerations", ())]
    return template.merge(spec, {"tolerations": missing}) if missing else spec


def allowed_on_them(spec: Json, resources: Sequence[str]) -> Json:
    """A selector may leave a pod only GPU nodes. It may then run there, but prefers any other that it selects."""
    if not resources or all(str(expression.get("key")) in GENERAL_LABELS for expression in _selection(spec)):
        return spec
    without_gpus = [{"key": label, "operator": "DoesNotExist"} for label in GPU_LABELS]
    spec = _preferring(tolerating(spec, resources), [_preference(100, without_gpus)])
    # With a skew of 1, an empty GPU node would score as well as another node that has a pod of the group.
    spreads = spec.get("topologySpreadConstraints", ())
    soft = [spread for spread in spreads if spread.get("whenUnsatisfiable") == "ScheduleAnyway"]
    widened = [spread | {"maxSkew": 4} for spread in soft if spread.get("maxSkew") == 1]
    return template.merge(spec, {"topologySpreadConstraints": widened}) if widened else spec


def needing_none(spec: Json) -> Json:
    """Turns what a pod requires of its node into preferences, so that no autoscaler adds a GPU node for it."""
    # Karpenter adds a node that meets the heaviest preference, and disregards the others.
    linux = _preference(100, [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}])
    selected = [_preference(99, [expression]) for expression in _selection(spec)]
    free = {field: value for field, value in spec.items() if field not in ("nodeSelector", "affinity")}
    return _preferring(free, [linux, *selected])


def _selection(spec: Json) -> list[Json]:
    """All that a pod's selector and its required affinity say about labels."""
    labels = spec.get("nodeSelector", {})
    expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    for term in _node_affinity(spec).get(REQUIRED, {}).get("nodeSelectorTerms", ()):
        expressions += term.get("matchExpressions") or ()
    return expressions


def _preference(weight: int, expressions: list[Json]) -> Json:
    return {"weight": weight, "preference": {"matchExpressions": expressions}}


def _preferring(spec: Json, terms: list[Json]) -> Json:
    own = _node_affinity(spec).get(PREFERRED, ())
    return template.merge(spec, {"affinity": {"nodeAffinity": {PREFERRED: [*own, *terms]}}})


def _node_affinity(spec: Json) -> Json:
    affinity: Json = spec.get("affinity", {}).get("nodeAffinity", {})
    return affinity
