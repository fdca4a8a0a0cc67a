"""How large a pool and its pods may be."""

from collections.abc import Iterator, Sequence
from typing import Any

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import MAX_WORKERS
from workerpool.specs.group import GroupSpec

# etcd takes 1.5 MiB for an object. The rest is for the spec and its copies, retries, and each pod's UID and checksum.
MAX_STATUS_BYTES = 1 << 20
ALLOCATION_BYTES = len('{"worker":"","node":"","start":20000,"count":1000,"ports":{}},') + 63  # with a node's name
MAX_POD_BYTES = 1536 << 10  # etcd's limit for an object
MAX_ANNOTATION_BYTES = 256 << 10  # the API server's limit for all of an object's annotations


def problems(pool: Pool, groups: Sequence[GroupSpec]) -> Iterator[str]:
    for group in groups:
        yield from pod_problems(group)
    size = sum(_status_bytes(pool, group) for group in groups)
    if too_many := too_many_workers(groups):
        yield too_many
    elif size > MAX_STATUS_BYTES:
        largest = max(groups, key=lambda group: _status_bytes(pool, group))
        yield (
            f"{largest.settings.path}.ports: status.allocations would take {size >> 10} KiB, and etcd leaves room for "
            f"{MAX_STATUS_BYTES >> 10} KiB; name fewer ports (a run with count is one entry) or split the pool"
        )


def too_many_workers(groups: Sequence[GroupSpec]) -> str | None:
    workers = sum(group.most_cells * group.cell_size for group in groups)
    if workers <= MAX_WORKERS:
        return None
    largest = max(groups, key=lambda group: group.most_cells * group.cell_size)
    fields = f"{largest.settings.path}.replicas" + (" (times spec.replicas)" if largest.scales_with_pool else "")
    fields = f"{largest.settings.path}.autoscale.max" if largest.autoscale else fields
    return f"{fields}: the pool would have {workers} workers and the limit is {MAX_WORKERS}; split it into pools"


def pod_problems(group: GroupSpec) -> Iterator[str]:
    """Only the user's own text is counted, so a pod that is refused here is certain to be too large."""
    settings = group.settings
    sizes = {
        "env": _text_bytes([[variable.name, variable.value] for variable in settings.env]),
        "args": _text_bytes(settings.args),
        "command": _text_bytes(settings.group.command),
        "podTemplate": max((_text_bytes(each.spec) for each in settings.templates), default=0),
    }
    annotations = {key: text for each in settings.templates for key, text in each.metadata.annotations.items()}
    if (size := sum(sizes.values())) > MAX_POD_BYTES:
        yield (
            f"{settings.path}.{max(sizes, key=sizes.__getitem__)}: with what it inherits, each pod would take over "
            f"{size >> 10} KiB, and the limit is {MAX_POD_BYTES >> 10} KiB; put large text on a volume"
        )
    elif (size := _text_bytes([*annotations, *annotations.values()])) > MAX_ANNOTATION_BYTES:
        yield (
            f"{settings.path}.podTemplate.metadata.annotations: they take {size >> 10} KiB, and the limit is "
            f"{MAX_ANNOTATION_BYTES >> 10} KiB; put large text on a volume"
        )


def _text_bytes(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_text_bytes, value.values() if isinstance(value, dict) else value))
    return len(value.encode(errors="replace")) if isinstance(value, str) else 0


def _status_bytes(pool: Pool, group: GroupSpec) -> int:
    name = len(names.pod(pool, group.name, group.most_cells, group.cell_size))
    cell_id = name + 20 if group.cell_size > 1 else 0
    ports = sum(len(port.name) + len('"":20000,') for port in group.ports)
    return (group.most_cells + group.max_surge) * group.cell_size * (ALLOCATION_BYTES + name + cell_id + ports)
