"""Merging a user's partial pod spec over a generated one, as Kubernetes' strategic merge does."""

from collections.abc import Iterator
from typing import Any

from workerpool.api.names import MAIN_CONTAINER
from workerpool.api.schema import Json

MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# The operator reads these, or adds to them.
MAPPINGS = ("affinity", "nodeAffinity", "podAffinity", "nodeSelector")
LISTS_OF_MAPPINGS = (
    *("tolerations", "nodeSelectorTerms", "matchExpressions", "matchFields"),
    "preferredDuringSchedulingIgnoredDuringExecution",
)
# An item of these lists has one source, and a probe or hook has one handler: a new one replaces the old.
REPLACED_ITEMS = ("env", "volumes")
NETWORK_HANDLERS = ("httpGet", "tcpSocket", "grpc")
HANDLERS = {*NETWORK_HANDLERS, "exec", "sleep"}
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def merge(base: Json, patch: Json) -> Json:
    """Neither argument is changed."""
    if patch.get("$patch") == "replace":
        base = {}
    elif handlers := HANDLERS & patch.keys():
        base = {key: value for key, value in base.items() if key not in HANDLERS - handlers}
    merged = dict(base)
    for key, value in patch.items():
        old = merged.get(key)
        if value is None or key == "$patch" or (isinstance(value, dict) and value.get("$patch") == "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(old if isinstance(old, dict) else {}, value)
        elif key in MERGE_KEYS and isinstance(value, list):
            merged[key] = _merge_items(key, old or [], value)
        else:
            merged[key] = [*(old or []), *value] if key == "tolerations" else value
    return merged


def _merge_items(field: str, base: list[Json], patch: list[Json]) -> list[Json]:
    key = MERGE_KEYS[field]
    items = {item[key]: item for item in base}
    for item in patch:
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        else:
            items[item[key]] = merge({} if field in REPLACED_ITEMS else items.get(item[key], {}), item)
    return list(items.values())


def problems(spec: Json, path: str) -> Iterator[str]:
    """Only what would break the merge or the promise about ports. The API server judges the rest."""
    if found := list(malformed(spec, path)):
        yield from found
        return
    if "hostNetwork" in spec:
        yield f"{path}.hostNetwork: is set by the operator; use network: Host or Pod"
    if "$patch" in spec or ("containers" in spec and spec["containers"] is None):
        yield f"{path}: would remove the {MAIN_CONTAINER} container; merge into it instead"
    for i, container in enumerate(spec.get("containers") or []):
        if container["name"] == MAIN_CONTAINER:
            if "$patch" in container or container.get("ports", []) is None:
                yield f"{path}.containers[{i}]: would remove the ports that hold the block; merge into it instead"
            for field in container.keys() & {"command", "args"}:
                yield f"{path}.containers[{i}].{field}: placeholders and generated flags need the group's {field}"
            if "image" in container:
                yield f"{path}.containers[{i}].image: would be hidden from rollouts; use the group's image"


def malformed(value: Any, path: str) -> Iterator[str]:
    for field, child in value.items() if isinstance(value, dict) else ():
        here = f"{path}.{field}"
        if child is None:
            continue
        is_mapping = field in MAPPINGS or (path.endswith(".nodeAffinity") and field.startswith("required"))
        if field in MERGE_KEYS or field in LISTS_OF_MAPPINGS:
            yield from _malformed_items(child, MERGE_KEYS.get(field), here)
        elif is_mapping and not isinstance(child, dict):
            yield f"{here}: must be a mapping"
        elif field not in ("nodeSelector", "matchLabels", "volumeAttributes"):  # free-form keys
            yield from malformed(child, here)


def _malformed_items(items: Any, key: str | None, path: str) -> Iterator[str]:
    if not isinstance(items, list):
        yield f"{path}: must be a list"
        return
    for i, item in enumerate(items):
        if not isinstance(item, dict) or (key and not isinstance(item.get(key), str | int)):
            yield f"{path}[{i}]: must be a mapping" + (f" with {key}" if key else "")
        yield from malformed(item, f"{path}[{i}]")
