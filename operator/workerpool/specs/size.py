"""How much work it is to build a pool's pods. A spec of a few lines can ask for millions of ports or gigabytes of text.

The size is worked out by multiplication, before any other check reads the spec once for each group or cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from workerpool.api.group import PodDefaults
from workerpool.specs import limits
from workerpool.specs.group import GroupSpec
from workerpool.specs.placeholders import engine_lists

MAX_PORTS = 1 << 18
MAX_TEXT_BYTES = 64 << 20
VALUE_BYTES = 32  # what a value counts for beyond its text, since a short one takes as long to build as a long one
ADDRESS_BYTES = 128  # an engine's address as an argument
FIELDS = {"env": "env", "args": "args", "command": "command", "resources": "resources", "podTemplate": "pod_template"}


@dataclass(frozen=True)
class Size:
    """The sums over all pods. A group without cells counts as one worker, since it is checked like any other."""

    workers: int = 0
    ports: int = 0
    text: int = 0  # in bytes

    def __add__(self, other: "Size") -> "Size":
        return Size(self.workers + other.workers, self.ports + other.ports, self.text + other.text)


def of(groups: Sequence[GroupSpec]) -> Size:
    text = sum(size for size, _, _ in _texts(groups))
    return Size(sum(map(_workers, groups)), sum(map(_ports, groups)), text)


def problem(groups: Sequence[GroupSpec], running: Size) -> str | None:
    """A pool that is past a limit and runs already, at the size `running`, may stay as large as it is."""
    if too_many := limits.too_many_workers(groups):
        return too_many
    size = of(groups)
    if size.ports > max(MAX_PORTS, running.ports):
        group = max(groups, key=_ports)
        field = "workerPorts" if group.policy.ray_node else "ports"
        return (
            f"{group.settings.path}.{field}: the pool's workers would hold {size.ports:,} ports, and the limit is "
            f"{MAX_PORTS:,}; ask for fewer ports or replicas, or split the pool"
        )
    if size.text > max(MAX_TEXT_BYTES, running.text):
        _, group, field = max(_texts(groups), key=lambda entry: entry[0])
        return next(limits.pod_problems(group), None) or (
            f"{group.settings.path}.{field}: the pool's pods would take {size.text >> 20} MiB together, and the limit "
            f"is {MAX_TEXT_BYTES >> 20} MiB; put large text on a volume, ask for fewer replicas, or split the pool"
        )
    return None


def _workers(group: GroupSpec) -> int:
    return max(group.most_cells * group.cell_size, 1)


def _ports(group: GroupSpec) -> int:
    of_cell = sum(port.count * (1 if port.scope == "leader" else group.cell_size) for port in group.ports)
    return group.most_cells * of_cell


def _texts(groups: Sequence[GroupSpec]) -> Iterator[tuple[int, GroupSpec, str]]:
    """The bytes that each field of each group puts into all of that group's pods, with what it inherits."""
    engines = dict[str, int]()
    for group in groups:
        if group.policy.is_engine:
            engines[group.model] = engines.get(group.model, 0) + group.most_cells
    addresses = {}
    for model, count in engines.items():
        for name, prefix in engine_lists(model).items():
            addresses[f"$({name})"] = count * (len(prefix) + ADDRESS_BYTES)

    measured: dict[int, dict[str, int]] = {}  # by each layer's identity, so that what many inherit is read once
    for group in groups:
        layers = [layer for _, layer in group.settings.layers]
        for layer in layers:
            if id(layer) not in measured:
                measured[id(layer)] = _field_bytes(layer, addresses)
        for field in FIELDS:
            yield _workers(group) * sum(measured[id(layer)][field] for layer in layers), group, field
        if group.static:
            yield _workers(group) * engines.get(group.model, 0) * ADDRESS_BYTES, group, "replicas"


def _field_bytes(layer: PodDefaults, addresses: dict[str, int]) -> dict[str, int]:
    written = layer.model_fields_set
    return {field: _bytes(getattr(layer, name), addresses) if name in written else 0 for field, name in FIELDS.items()}


def _bytes(value: Any, addresses: dict[str, int]) -> int:
    match value:
        case BaseModel():
            return _bytes(value.model_dump(exclude_unset=True), addresses)
        case dict():
            return VALUE_BYTES + sum(len(key) + _bytes(child, addresses) for key, child in value.items())
        case list():
            return VALUE_BYTES + sum(_bytes(child, addresses) for child in value)
        case str() if "$(models." in value:
            return VALUE_BYTES + len(value) + sum(value.count(name) * size for name, size in addresses.items())
        case str():
            return VALUE_BYTES + len(value)
    return VALUE_BYTES
