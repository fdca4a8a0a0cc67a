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
    merged = _what_stays(base, patch)
    for key, value in patch.items():
        if key == "$patch" or _deletes(value):
            merged.pop(key, None)
        else:
            merged[key] = _merge_field(key, merged.get(key), value)
    return merged


def _what_stays(base: Json, patch: Json) -> Json:
    """A copy of `base`, without what the patch as a whole takes the place of."""
    if patch.get("$patch") == "replace":
        return {}

    kept = dict(base)
    new_handlers = HANDLERS & patch.keys()
    if new_handlers:
        for handler in HANDLERS - new_handlers:
            kept.pop(handler, None)
    return kept


def _deletes(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("$patch") == "delete"
    return value is None


def _merge_field(field: str, old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        if not isinstance(old, dict):
            old = {}
        return merge(old, new)
    if field in MERGE_KEYS and isinstance(new, list):
        return _merge_items(field, old or [], new)
    if field == "tolerations":
        return [*(old or []), *new]
    return new


def _merge_items(field: str, base: list[Json], patch: list[Json]) -> list[Json]:
    key = MERGE_KEYS[field]
    items = {item[key]: item for item in base}
    for item in patch:
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        elif field in REPLACED_ITEMS:
            items[item[key]] = merge({}, item)
        else:
            items[item[key]] = merge(items.get(item[key], {}), item)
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
            yield from _main_container_problems(container, f"{path}.containers[{i}]")


def _main_container_problems(container: Json, path: str) -> Iterator[str]:
    if "$patch" in container or container.get("ports", []) is None:
        yield f"{path}: would remove the ports that hold the block; merge into it instead"
    for field in ("command", "args"):
        if field in container:
            yield f"{path}.{field}: placeholders and generated flags need the group's {field}"
    if "image" in container:
        yield f"{path}.image: would be hidden from rollouts; use the group's image"


def malformed(value: Any, path: str) -> Iterator[str]:
    if not isinstance(value, dict):
        return
    for field, child in value.items():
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
