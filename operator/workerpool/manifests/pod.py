"""One worker's pod."""

from collections.abc import Collection, Iterable

from workerpool.api import names
from workerpool.api.guard import LOOPBACK
from workerpool.api.record import Record
from workerpool.api.schema import Json
from workerpool.api.status import Quarantine
from workerpool.manifests import (
    container,
    corrections,
    disruption,
    gang,
    gpu_nodes,
    guard,
    packing,
    privileges,
    weights,
)
from workerpool.manifests.attempt import Attempt, leader_host
from workerpool.manifests.metadata import group_selector, metadata
from workerpool.specs import inputs, placeholders, template
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import ANY_ADDRESS, PRE_STOP_SECONDS, Context, GroupSpec
from workerpool.specs.guard import works_alone

EXIT_SECONDS = 10
# The placeholders that work anywhere in a template's pod spec. The pod's IP is known only to the main container.
IN_POD_SPEC = ("ports.", "cell.", "worker.index")
GPUS_PER_NODE = 8  # on the largest nodes in common use


def pod(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, index: int, preflight_image: str | None) -> Json:
    pool, settings, block = blueprint.pool, group.settings, attempt.blocks[index]
    leader = leader_host(pool, group, attempt.id) if group.cell_size > 1 else None
    guard_image = (
        attempt.options.guard_image if guard.is_added(blueprint.spec, group, attempt.options.guard_image) else None
    )
    context = _context(blueprint, group, attempt, index, leader, guarded=bool(guard_image))
    values = _values(blueprint, group, attempt, context)
    held = list(block.runs.values()) if settings.host_network else []
    away_from = tuple(sorted({*avoided(attempt.quarantine, held), *attempt.avoided_nodes}))
    record = _record(blueprint, group, attempt, index, away_from)

    meta = metadata(pool, names.pod(pool, group.name, attempt.cell, index))
    meta["labels"] |= _labels(group, attempt, index)
    meta["annotations"] = {names.RECORD: record.model_dump_json(exclude_defaults=True)}
    meta["annotations"][names.HASH_VERSION] = inputs.HASH_VERSION
    meta["annotations"] |= disruption.annotations(group)
    spec = _spec(blueprint, group, attempt, index)
    launch = group.program.launch(context)
    main = container.main(blueprint.image(group), group, launch, block, values)
    spec["containers"] = [main]
    if preflight_image and (held or leader):
        spec["initContainers"] = [container.preflight(preflight_image, group, held, leader)]

    manifest: Json = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
    manifest = template.merge(manifest, gang.pod_patch(group, attempt.id, attempt.admission))
    if group.weights:
        cache = weights.pod_patch(blueprint, group, attempt.options.downloader, block.ports[names.WEIGHTS])
        manifest = template.merge(manifest, cache)
    if settings.templates:
        manifest = _with_templates(manifest, group, values)
        manifest["spec"] = corrections.corrected(manifest["spec"], main, group, launch, context.ports)
    if group.program.guarding:
        manifest["spec"] = privileges.reduced(manifest["spec"])
    if guard_image:
        manifest = guard.with_guard(manifest, pool, blueprint.spec, group, block.ports, guard_image)
    else:
        manifest, _ = guard.without_template(manifest)
    if settings.templates and not gpu_nodes.extended_resources([group]):
        devices = gpu_nodes.extended_resources(blueprint.groups.values())
        manifest["spec"] = gpu_nodes.allowed_on_them(manifest["spec"], devices)
    spec = weights.preferring(manifest["spec"], attempt.preferred_nodes)
    return manifest | {"spec": _constrained(spec, record, attempt.id)}


def _context(
    blueprint: Blueprint, group: GroupSpec, attempt: Attempt, index: int, leader: str | None, guarded: bool
) -> Context:
    return Context(
        host=container.HOST,
        leader=leader or container.HOST,
        index=index,
        ports=attempt.blocks[0].ports | attempt.blocks[index].ports,
        upstreams=attempt.upstreams,
        listen=LOOPBACK if guarded else ANY_ADDRESS,
        alone=guarded and works_alone(blueprint.spec, group),
    )


def fixed_metadata(group: GroupSpec, cell_id: str, admitted_alone: bool) -> dict[tuple[str, str], str]:
    """The labels and annotations, beyond the operator's own, that every pod of a cell has with the same value."""
    layers = [{"annotations": disruption.annotations(group)}]
    # A lone pod of the first release is in a PodGroup that Volcano made, and must stay there.
    if group.cell_size > 1 and admitted_alone:
        layers.append(gang.pod_patch(group, cell_id).get("metadata", {}))
    layers += [layer.metadata.given() for layer in group.settings.templates]
    merged = {(kind, key): text for layer in layers for kind, texts in layer.items() for key, text in texts.items()}
    return {key: text for key, text in merged.items() if "$" not in text and not key[1].startswith(names.PREFIX)}


def avoided(quarantine: Iterable[Quarantine], held: Collection[range]) -> tuple[str, ...]:
    return tuple(sorted({entry.node for entry in quarantine if any(entry.port in run for run in held)}))


def _with_templates(manifest: Json, group: GroupSpec, values: placeholders.Values) -> Json:
    own = {name: str(value) for name, value in values.items() if name.startswith(IN_POD_SPEC)}
    for layer in group.settings.templates:
        texts = layer.metadata.given().items()
        meta = {kind: {key: placeholders.expand(text, values) for key, text in of.items()} for kind, of in texts}
        spec = placeholders.expand_in_pod_spec(layer.spec, own)
        manifest = template.merge(manifest, {"metadata": meta, "spec": spec})
    return manifest


def _values(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, context: Context) -> placeholders.Values:
    return {
        **blueprint.values,
        **attempt.addresses,
        **{f"ports.{name}": str(number) for name, number in context.ports.items()},
        "worker.host": context.host,
        "worker.index": str(context.index),
        "leader.host": context.leader,
        "cell.index": str(attempt.cell),
        "cell.size": str(group.cell_size),
        "cell.id": attempt.id,
    }


def _labels(group: GroupSpec, attempt: Attempt, index: int) -> dict[str, str]:
    labels = {
        names.GROUP_NAME: group.name,
        names.CELL: str(attempt.cell),
        names.WORKER: str(index),
        names.COMPONENT: group.component,
        names.REVISION: group.revision,
        names.CELL_ID: attempt.id,
        names.MODEL: group.model,
        names.GENERATION: attempt.generation,
        names.SERVING: "true",
    }
    return {key: value for key, value in labels.items() if value}


def _record(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, index: int, nodes: tuple[str, ...]) -> Record:
    block, admin, own = attempt.blocks[index], group.program.admin, group.settings.group
    return Record(
        start=block.start,
        count=block.count,
        ports=block.ports,
        cell_size=group.cell_size,
        role=group.role,
        served_name=group.served_name,
        host=names.stable_host(blueprint.pool, group.name, attempt.cell, index) if group.stable else None,
        drain_seconds=group.drain_seconds,
        load_metrics=tuple(group.program.load_metrics),
        metrics_path=group.program.metrics_path,
        admin=admin.protocol if admin else None,
        admin_secret=admin.key.name if admin and admin.key else None,
        guards_engines=bool(admin and admin.guards_engines),
        key_secret=(key.name, key.key) if (key := group.program.api_key) else None,
        upstreams=tuple(upstream.url for upstream in attempt.upstreams),
        gang=own.gang.scheduler if own.gang else None,
        admission=attempt.admission.name if attempt.admission else None,
        topology_key=own.topology_key,
        domain=attempt.domain,
        avoided=nodes,
        weights=group.weights.revision or None if group.weights else None,
        entry=weights.shared_entry(group.weights),
        image=names.digest(blueprint.image(group)) if group.weights else None,
        selection=group.weights.selection if group.weights else None,
        adapters=bool(group.weights and group.weights.adapters),
    )


def _spec(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, index: int) -> Json:
    pool = blueprint.pool
    spec: Json = {
        # A member that restarted alone could not rejoin its cell, so the operator restarts them together.
        "restartPolicy": "Always" if group.cell_size == 1 and group.restarts_in_place else "Never",
        # A Service called vllm would set VLLM_PORT to a URL.
        "enableServiceLinks": False,
        "volumes": [{"name": container.SHARED_MEMORY, "emptyDir": {"medium": "Memory"}}],
    }
    if group.settings.host_network:
        spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    if group.drain_seconds:
        spec["terminationGracePeriodSeconds"] = PRE_STOP_SECONDS + group.drain_seconds + EXIT_SECONDS
    if group.named:
        own = names.label(names.pod(pool, group.name, attempt.cell, index))
        spec["hostname"] = own if group.stable or index else attempt.id
        spec["subdomain"] = names.subdomain(pool, group.name)
    if _spreads(group):
        skew = _max_skew(group, attempt)
        spread = {"maxSkew": skew, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        selector = {"matchLabels": group_selector(pool, group.name)}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]
    return spec | packing.spec_fields(blueprint, group)


def _spreads(group: GroupSpec) -> bool:
    """Whether the group prefers to spread over nodes. An engine's own constraints, even none, replace that."""
    own = any("topologySpreadConstraints" in each.spec for each in group.settings.templates)
    return group.component == "router" or (group.component == "engine" and not own)


def _max_skew(group: GroupSpec, attempt: Attempt) -> int:
    """Karpenter puts no more pods than this on a node, even for `ScheduleAnyway`, so it must let them use every GPU."""
    to_fill_a_node = GPUS_PER_NODE // group.gpus if group.gpus else 1
    # With a skew of 1, an empty node would score as well as one that has the weights and one cell.
    least = 4 if attempt.preferred_nodes else 1
    return max(to_fill_a_node, least)


def _constrained(spec: Json, record: Record, cell_id: str) -> Json:
    """Adds to the user's affinities, which a merge would replace."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = spec.get("affinity", {})
    if record.topology_key:
        together = {"labelSelector": {"matchLabels": {names.CELL_ID: cell_id}}, "topologyKey": record.topology_key}
        terms = [*affinity.get("podAffinity", {}).get(required, []), together]
        spec = template.merge(spec, {"affinity": {"podAffinity": {required: terms}}})
        if record.domain:
            spec = template.merge(spec, {"nodeSelector": {record.topology_key: record.domain}})
    if record.avoided:
        away = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in record.avoided]
        terms = affinity.get("nodeAffinity", {}).get(required, {}).get("nodeSelectorTerms") or [{}]
        terms = [term | {"matchFields": [*term.get("matchFields", []), *away]} for term in terms]
        spec = template.merge(spec, {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}})
    return spec
