"""What the schema cannot say about a spec. Every check yields `path: cause; fix`."""

import difflib
import graphlib
import itertools
from collections.abc import Collection, Iterator, Sequence

from workerpool.api import names
from workerpool.api.model import NO_ROUTER, Model
from workerpool.api.pool import PoolSpec
from workerpool.api.schema import GROUP
from workerpool.specs import model_path, placeholders, pod_checks, template
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec, PortSpec
from workerpool.specs.routers import ROUTERS


def shapes(spec: PoolSpec, groups: Sequence[GroupSpec]) -> Iterator[str]:
    """Problems that lie within one group or model, and names used twice."""
    owners = [(f"spec.models[{i}]", model.name) for i, model in enumerate(spec.models)]
    owners += [(group.settings.path, group.name) for group in groups]
    owners += [(group.settings.path, f"{group.name}-pods") for group in groups if group.named]
    yield from _duplicates(owners)
    for i, model in enumerate(spec.models):
        yield from _model(model, f"spec.models[{i}]")
    for group in groups:
        for check in (_group, _own_ports, _pinned_ports, _managed):
            yield from check(group)
        yield from list(_layers(group)) or _merged(spec, group)


def references(blueprint: Blueprint) -> Iterator[str]:
    """Problems with what one part of the spec says of another."""
    shared = pool_placeholders(blueprint)
    for group in blueprint.groups.values():
        own_ports = [f"ports.{port.name}" for port in group.ports]
        known = {*shared, *placeholders.CELL_NAMES, *own_ports}
        for path, text in placeholders.group_texts(group):
            yield from placeholder_problems(blueprint, path, text, known)
            if ".podTemplate." in path:
                yield from _own_ip_in_template(group, path, text)
    yield from _dependencies(blueprint)


def pool_placeholders(blueprint: Blueprint) -> list[str]:
    """Those that have the same value everywhere in the pool."""
    known = list(blueprint.values)
    for model in blueprint.spec.models:
        known += placeholders.engine_lists(model.name)
    return known


def _own_ip_in_template(group: GroupSpec, path: str, text: str) -> Iterator[str]:
    own_ip = {"worker.host"}
    if group.cell_size == 1:
        own_ip.add("leader.host")
    for name in own_ip.intersection(placeholders.used(text)):
        yield f"{path}: $({name}) is the pod's IP, which is not known yet when labels are written; use env"


def _duplicates(owners: Sequence[tuple[str, str]]) -> Iterator[str]:
    first: dict[str, str] = {}
    for path, name in owners:
        if first.setdefault(name, path) != path:
            yield f"{path}.name: the name {name} is a duplicate of {first[name]}; rename one of them"


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(sorted(known))}"


def _model(model: Model, path: str) -> Iterator[str]:
    roles = {engine.role for engine in model.engines}
    if model.disaggregated and roles != {"prefill", "decode"}:
        yield f"{path}.engines: prefill and decode need each other and do not mix with regular; give it both or neither"
    if model.disaggregated and model.router.kind == NO_ROUTER:
        able = " or ".join(kind.name for kind in ROUTERS.values() if kind.pairs_runtimes)
        yield f"{path}.router.kind: only a router can pair prefill with decode; use {able}"
    if model.disaggregated and model.router.stable_addresses:
        yield f"{path}.router.stableAddresses: each generation gets new routers; use the model's Service instead"
    if model.kv_transfer and not model.disaggregated:
        yield f"{path}.kvTransfer: there are no prefill and decode engines to transfer between; remove it"


def _group(group: GroupSpec) -> Iterator[str]:
    settings = group.settings
    if len(group.name) > 63:
        yield f"{settings.path}.name: the group {group.name} must fit a label of 63 characters; shorten a name"
    if not settings.image and not group.default_image:
        yield f"{settings.path}.image: is required; set it here" + (" or above" if settings.inherited[1:] else "")
    if group.max_surge and group.fixed_ports:
        yield f"{settings.path}.rollout.maxSurge: a second cell cannot share stable or pinned ports; remove it"
    if not group.max_surge and not group.max_unavailable:
        yield f"{settings.path}.rollout.maxUnavailable: with no surge either, a rollout cannot begin; raise one to 1"
    if group.component == "ray-head" and (group.max_surge or group.scales_with_pool):
        yield f"{settings.path}: a Ray cluster has one head; remove rollout.maxSurge and scaling"
    for path, layer in settings.container_layers:
        if settings.gpu_resource in layer.resources.limits | layer.resources.requests:
            yield f"{path}.resources: {settings.gpu_resource} is set from gpus; use that field"


def _own_ports(group: GroupSpec) -> Iterator[str]:
    """The entries of the group's `ports`, which may also name a generated port in order to pin it."""
    path = f"{group.settings.path}.ports"
    own = group.settings.group.ports
    yield from _duplicates([(f"{path}[{i}]", port.name) for i, port in enumerate(own)])

    generated = {port.name: port for port in group.program.ports}
    for i, port in enumerate(own):
        if port.offset_by_cell and not port.port:
            yield f"{path}[{i}].offsetByCell: there is no pinned number to offset; set port too"
        if port.name not in generated:
            continue
        for field in ("count", "scope"):
            ours = getattr(generated[port.name], field)
            if field in port.model_fields_set and getattr(port, field) != ours:
                yield f"{path}[{i}].{field}: the generated port {port.name} has {field} {ours}; remove the field"


def _pinned_ports(group: GroupSpec) -> Iterator[str]:
    path = f"{group.settings.path}.ports"
    pinned = []
    highest = {}
    for port in group.ports:
        if not port.pinned:
            continue
        width = port.count
        if port.offset_by_cell:
            width *= max(group.most_cells, 1)
        highest[port.name] = port.pinned + width - 1
        pinned.append(port)

    for name, number in highest.items():
        if number > 65535:
            yield f"{path}: {name} would reach port {number}; pin it lower"
    for first, second in itertools.combinations(pinned, 2):
        if group.most_cells and _overlap_in_some_cell(first, second, group.most_cells):
            yield f"{path}: the pinned ports {first.name} and {second.name} overlap; move one of them"


def _overlap_in_some_cell(a: PortSpec, b: PortSpec, cells: int) -> bool:
    """The distance between two pins changes by one step a cell, so only the cells where it is least are tried."""
    distance = b.run(0).start - a.run(0).start
    step = b.run(1).start - a.run(1).start - distance
    crossing = -distance // step if step else 0
    nearest = (min(max(cell, 0), cells - 1) for cell in (crossing, crossing + 1))
    return any(a.run(cell).start in b.run(cell) or b.run(cell).start in a.run(cell) for cell in nearest)


def _managed(group: GroupSpec) -> Iterator[str]:
    settings, managed = group.settings, group.program.managed
    lists = [(f"{path}.args", layer.args) for path, layer in settings.container_layers]
    # A launcher has flags of its own, such as python's -m, so only long ones count there.
    lists.append((f"{settings.path}.command", [word for word in settings.group.command if word.startswith("--")]))
    for path, arguments in lists:
        for argument in arguments:
            if (flag := argument.partition("=")[0].replace("_", "-")) in managed.flags:
                yield f"{path}: {flag} is set by the operator; {managed.flags[flag]}"
    for path, layer in settings.layers:
        for variable in layer.env:
            if variable.name in managed.env:
                yield f"{path}.env: {variable.name} is set by the operator; {managed.env[variable.name]}"


def _layers(group: GroupSpec) -> Iterator[str]:
    for path, layer in group.settings.layers:
        yield from _duplicates([(f"{path}.env[{i}]", variable.name) for i, variable in enumerate(layer.env)])
        for i, variable in enumerate(layer.env):
            if variable.value and variable.value_from:
                yield f"{path}.env[{i}]: has both value and valueFrom; keep one"
        metadata = layer.pod_template.metadata
        for key in (*metadata.labels, *metadata.annotations):
            if key.startswith(f"{GROUP}/"):
                yield f"{path}.podTemplate.metadata: {key} has the operator's prefix; use another"
        yield from template.problems(layer.pod_template.spec, f"{path}.podTemplate.spec")


def _merged(spec: PoolSpec, group: GroupSpec) -> Iterator[str]:
    """These checks merge the group's templates, so they wait until `_layers` finds nothing wrong with them."""
    yield from pod_checks.problems(group)
    for model in spec.models:
        if model.name == group.model and group.component == "engine":
            yield from model_path.problems(model.path, group.settings)


def placeholder_problems(blueprint: Blueprint, path: str, text: str, known: Collection[str]) -> Iterator[str]:
    for name in dict.fromkeys(placeholders.used(text)):
        if name not in known:
            yield f"{path}: $({name}) is not a placeholder here; {_suggestion(name, known)}"
        elif model := placeholders.listed_model(name):
            for engine in blueprint.engines(model):
                if not engine.stable:
                    yield f"{path}: $({name}) would go out of date; set {engine.settings.path}.stableAddresses: true"
        elif name.startswith("groups."):
            yield from _service_ports(blueprint.groups[name.split(".")[1]], path)


def _service_ports(group: GroupSpec, path: str) -> Iterator[str]:
    first: dict[int, str] = {}
    for name in (port.name for port in group.ports if port.count == 1):
        other = first.setdefault(names.service_port(name), name)
        if other != name:
            yield f"{path}: the ports {other} and {name} would get the same number on a Service; rename one"


def _dependencies(blueprint: Blueprint) -> Iterator[str]:
    graph = {}
    for name, group in blueprint.groups.items():
        wanted = group.settings.group.depends_on
        graph[name] = [*wanted, *(engine.name for engine in blueprint.needs_addresses(name))]
        if group.component == "router":  # it is not ready until it has engines
            graph[name] += [engine.name for engine in blueprint.engines(group.model) if group.program.admin]
        if group.component == "ray-worker":
            graph[name].append("ray-head")
        for other in set(wanted) - blueprint.groups.keys():
            yield f"{group.settings.path}.dependsOn: there is no group {other}; {_suggestion(other, blueprint.groups)}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        culprit = next((name for name in cycle if blueprint.groups[name].settings.group.depends_on), cycle[0])
        path = blueprint.groups[culprit].settings.path
        yield f"{path}.dependsOn: {' waits for '.join(cycle)}, which is a cycle; remove one of these dependencies"
