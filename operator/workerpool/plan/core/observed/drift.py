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
    entries = (entry for entry in metadata.get("managedFields", ()) if entry.get("manager") == names.FIELD_MANAGER)
    by_operation: dict[str, Json | None] = {entry["operation"]: entry.get("fieldsV1") for entry in entries}
    return by_operation.get("Apply") or by_operation.get("Update")


def other_metadata(metadata: Json, managed: Json) -> dict[MetadataKey, str | None]:
    return {
        (kind, key): None if f"f:{key}" in managed.get("f:metadata", {}).get(f"f:{kind}", ()) else value
        for kind in ("labels", "annotations")
        for key, value in metadata.get(kind, {}).items()
        if not key.startswith(names.PREFIX)
    }


def edited_images(pod_spec: Json, managed: Json) -> dict[str, str]:
    """The images of the containers that the operator made, and whose image it no longer manages."""
    return {
        container["name"]: container.get("image", "")
        for kind in ("containers", "initContainers")
        for container in pod_spec.get(kind, ())
        if (fields := managed.get("f:spec", {}).get(f"f:{kind}", {}).get(f'k:{{"name":"{container["name"]}"}}'))
        and "f:image" not in fields
    }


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
        if "targetPort" in wanted:  # The protocol is part of a Service port's identity, also where it is left out.
            wanted = {"protocol": "TCP"} | wanted
        return isinstance(live, dict) and all(
            _field_intact(key, value, live[key], (managed or {}).get(f"f:{key}"))
            if key in live
            else _may_be_left_out(value, f"f:{key}" in (managed or ()))
            for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(live, list) and _items_intact(wanted, live, managed or {})
    return managed is not None or bool(wanted == live)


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
    if not keyed:
        return len(wanted) == len(live) and all(map(_intact, wanted, live, [None] * len(live)))
    return all(
        any(
            _intact(item, found, fields)
            for key, fields in keyed
            if all(item.get(name, value) == value for name, value in key.items())
            for found in live
            if key.items() <= found.items()
        )
        for item in wanted
    )
