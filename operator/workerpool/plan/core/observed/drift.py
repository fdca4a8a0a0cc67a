"""Whether an object still is what its manifest says.

Values alone cannot tell: the API server adds defaults and rewrites quantities, and an admission webhook may change
anything. But Kubernetes records who set each field (`metadata.managedFields`), and an edit takes the field from the
operator. So a field that the operator still manages is intact, and the hash annotation shows that it was written from
this manifest.
"""

import json
from typing import Any

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.plan.core.observed.snapshot import MetadataKey, Owned

NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


def content(body: Json) -> Json:
    """An object's `spec`, or a ConfigMap's `data`."""
    return {key: value for key, value in body.items() if key not in NOT_CONTENT}


def managed_fields(metadata: Json) -> Json | None:
    """The fields that the operator set and that nobody has changed since, or None if it has set none."""
    by_operation: dict[str, Json | None] = {}
    for entry in metadata.get("managedFields", ()):
        if entry.get("manager") == names.FIELD_MANAGER:
            by_operation[entry["operation"]] = entry.get("fieldsV1")
    return by_operation.get("Apply") or by_operation.get("Update")


def other_metadata(metadata: Json, managed: Json) -> dict[MetadataKey, str | None]:
    found: dict[MetadataKey, str | None] = {}
    for kind in ("labels", "annotations"):
        managed_keys = managed.get("f:metadata", {}).get(f"f:{kind}", ())
        for key, value in metadata.get(kind, {}).items():
            if not key.startswith(names.PREFIX):
                found[kind, key] = None if f"f:{key}" in managed_keys else value
    return found


def edited_images(pod_spec: Json, managed: Json) -> dict[str, str]:
    """The images of the containers that the operator made, and whose image it no longer manages."""
    images = {}
    for kind in ("containers", "initContainers"):
        managed_containers = managed.get("f:spec", {}).get(f"f:{kind}", {})
        for container in pod_spec.get(kind, ()):
            name = container["name"]
            fields = managed_containers.get(f'k:{{"name":"{name}"}}')
            if fields and "f:image" not in fields:
                images[name] = container.get("image", "")
    return images


def matches(found: Owned, manifest: Json) -> bool:
    """Labels, annotations and fields that others have added do not count as a difference."""
    meta = manifest["metadata"]
    return (
        meta["labels"].items() <= found.labels.items()
        and meta.get("annotations", {}).items() <= found.annotations.items()
        and all(owner["uid"] in found.owners for owner in meta.get("ownerReferences", ()))
        and _intact(content(manifest), found.content, found.managed_fields)
    )


def _intact(wanted: Any, live: Any, managed: Json | None) -> bool:
    """`managed` is the part of the operator's field set for this value: empty at a leaf, and None if it has none."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and _fields_intact(wanted, live, managed or {})
    if isinstance(wanted, list):
        return isinstance(live, list) and _items_intact(wanted, live, managed or {})
    return managed is not None or bool(wanted == live)


def _fields_intact(wanted: Json, live: Json, managed: Json) -> bool:
    if "targetPort" in wanted:  # The protocol is part of a Service port's identity, also where it is left out.
        wanted = {"protocol": "TCP"} | wanted

    for key, value in wanted.items():
        if key in live:
            intact = _field_intact(key, value, live[key], managed.get(f"f:{key}"))
        else:
            intact = _may_be_left_out(value, f"f:{key}" in managed)
        if not intact:
            return False
    return True


def _may_be_left_out(value: Any, managed: bool) -> bool:
    """The API server drops empty values. In some fields, such as `minAvailable`, it keeps a zero or a false."""
    return not value and (managed or not isinstance(value, int))


def _field_intact(key: str, wanted: Any, live: Any, managed: Json | None) -> bool:
    if key.lower().endswith("selector") and managed is None:  # Here an addition changes the meaning of the rest.
        return bool(wanted == live)
    return _intact(wanted, live, managed)


def _items_intact(wanted: list[Any], live: list[Any], managed: Json) -> bool:
    """A field set names the items of a list such as `ports` by their keys, as in `k:{"port":80,"protocol":"TCP"}`."""
    keyed = [(json.loads(name[2:]), fields) for name, fields in managed.items() if name.startswith("k:")]
    if keyed:
        return all(_has_item(item, live, keyed) for item in wanted)
    if len(wanted) != len(live):
        return False
    return all(_intact(item, found, None) for item, found in zip(wanted, live, strict=True))


def _has_item(item: Json, live: list[Json], keyed: list[tuple[Json, Json]]) -> bool:
    for key, fields in keyed:
        if any(item.get(name, value) != value for name, value in key.items()):
            continue
        for found in live:
            if key.items() <= found.items() and _intact(item, found, fields):
                return True
    return False
