"""The `weights` container: beside a worker, or in a pod of its own that resolves a path or prepares a node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.api import downloads, names
from workerpool.api.downloads import Namespace
from workerpool.api.record import Record
from workerpool.api.schema import Json
from workerpool.manifests import gang, gpu_nodes, sidecar
from workerpool.manifests.metadata import metadata
from workerpool.specs import template, weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.gangs import kueue
from workerpool.specs.group import CachedWeights, GroupSpec, http_probe, verbatim

DEFAULT_DIRECTORY, DEFAULT_SIZE = "/var/lib/workerpool", "500Gi"
OWN_POD_PORT = 8000
CACHE, SECRET = "weights-cache", "weights-secret"
SECRET_MOUNT = "/etc/workerpool/weights"
# The variables of an engine that also say how to download: mirrors, proxies and credentials.
DOWNLOAD_VARIABLE = re.compile(r"(HF|AWS|WORKERPOOL_WEIGHTS)_.*|(?i:(https?|all|no)_proxy)")
# These describe the engine's own container and its files.
LOCAL_ONLY = re.compile(r"HF_HOME|.*_(CACHE|OFFLINE|PATH|FILE|BUNDLE)|AWS_PROFILE")
# What a pod that only downloads takes from the group's templates.
INHERITED = (
    *("nodeSelector", "tolerations", "imagePullSecrets", "serviceAccountName", "automountServiceAccountToken"),
    *("securityContext", "hostAliases", "dnsConfig", "priorityClassName"),
)
USUAL, MOST = {"cpu": "100m", "memory": "128Mi"}, {"cpu": "1", "memory": "1Gi"}
STAND_IN_NAMESPACE = Namespace("NAMESPACE-UID")  # in pods that are only shown or tried


@dataclass(frozen=True)
class Downloader:
    """What the operator was told about downloads."""

    image: str = ""
    directory: str = DEFAULT_DIRECTORY
    max_bytes: int | None = None
    namespace: Namespace | None = None  # the pool's, once it has been read


def pod_patch(blueprint: Blueprint, group: GroupSpec, downloader: Downloader, port: int) -> Json:
    """What a worker's pod gains. The sidecar stays, so that what the worker uses is not evicted."""
    cached = group.weights
    assert cached
    container = _container(blueprint, group, downloader, port) | {
        "restartPolicy": "Always",
        "startupProbe": http_probe(port, downloads.READY_PATH, period=1, failures=7 * 86400),
    }
    namespace = _namespace(cached, downloader)
    own_folder = namespace.folder if namespace else blueprint.pool.namespace
    mounts: list[Json] = []

    def mount(path: str, *folders: str, writable: bool = False) -> None:
        inside = "/".join((own_folder, *folders))
        mounts.append({"name": CACHE, "mountPath": path, "subPath": inside, "readOnly": not writable})

    if cached.path:
        mount(weights.MODEL_MOUNT, downloads.MODELS, cached.source.entry)
        mount(weights.named_mount(cached.path), downloads.MODELS, cached.source.entry)
    if cached.adapters:
        mount(weights.ADAPTERS_MOUNT, downloads.ADAPTERS)
    if cached.cache_variables:
        mount(weights.COMPILED_MOUNT, downloads.COMPILED, _compiled_key(blueprint, group), writable=True)
    env = [
        {"name": name, "value": f"{weights.COMPILED_MOUNT}/{folder}"}
        for name, folder in cached.cache_variables.items()
        if name not in group.settings.variable_names
    ]
    main = {"name": names.MAIN_CONTAINER, "volumeMounts": mounts, "env": env}
    return {
        "spec": {"initContainers": [container], "containers": [main], "volumes": _volumes(cached, downloader.directory)}
    }


def download_pod_name(blueprint: Blueprint, group: GroupSpec, downloader: Downloader, node: str | None) -> str:
    """Groups share a pod if it would do the same for them, and any edit that could change its outcome makes another."""
    cached = group.weights
    assert cached
    purpose = [node, blueprint.image(group), cached.source.entry] if node else [cached.path, cached.refresh_id]
    purpose += [cached.layout, *cached.named]
    told = {name: value for name, value in vars(downloader).items() if name != "namespace"}
    given = [cached.settings.given(), _variables(group), _inherited(group), told]
    given.append(gpu_nodes.extended_resources([group]))
    return names.owned(
        blueprint.pool, names.WEIGHTS, f"{'fetch' if node else 'resolve'}{names.digest([purpose, given])}"
    )


def download_pod(blueprint: Blueprint, group: GroupSpec, downloader: Downloader, node: str | None) -> Json:
    """With a node, it fetches the group's weights and image there. Without, it resolves the path. It takes no GPU."""
    cached = group.weights
    assert cached
    container = _container(blueprint, group, downloader, OWN_POD_PORT, compiles=False)
    spec: Json = {"restartPolicy": "Never", "enableServiceLinks": False, "terminationGracePeriodSeconds": 5}
    if node:
        # Starting a container is the only way to have the kubelet pull an image.
        own = {
            key: value
            for key, value in group.settings.main_container.items()
            if key in ("securityContext", "imagePullPolicy")
        }
        puller = {"name": names.MAIN_CONTAINER, "image": blueprint.image(group), "command": ["true"], **own}
        containers = [container, puller | {"resources": container["resources"]}]
        spec |= {"containers": containers, "volumes": _volumes(cached, downloader.directory)}
    else:
        container["command"].append("--resolve-only")
        container["securityContext"] = sidecar.security(group, as_root=False)
        spec |= {"containers": [container], "volumes": _volumes(cached, None)}
    spec = template.merge(spec, _inherited(group))
    spec = gpu_nodes.tolerating(spec, gpu_nodes.extended_resources([group, *blueprint.groups.values()]))
    spec = _confined_to(spec, node) if node else gpu_nodes.needing_none(spec)
    meta = metadata(blueprint.pool, download_pod_name(blueprint, group, downloader, node))
    meta["labels"] |= {names.COMPONENT: names.WEIGHTS}
    shared = cached.revision if node and _has_peers(cached) else None
    record = Record(ports={names.WEIGHTS: OWN_POD_PORT}, weights=shared, entry=shared_entry(cached) if node else None)
    meta["annotations"] = {names.RECORD: record.model_dump_json(exclude_defaults=True)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def shared_entry(cached: CachedWeights | None) -> str | None:
    """Pods with the same one are each other's peers."""
    return cached.source.entry if cached and _has_peers(cached) else None


def queue_labels(group: GroupSpec) -> dict[str, str]:
    """What puts a pod into the queue in which the group's own pods wait, if that is one of Kueue's."""
    layers = [gang.pod_patch(group, "").get("metadata", {}).get("labels", {})]
    layers += [each.metadata.labels for each in group.settings.templates]
    return {key: value for labels in layers for key, value in labels.items() if key == kueue.QUEUE_LABEL}


def _confined_to(spec: Json, node: str) -> Json:
    """As for a DaemonSet's pod: one with `nodeName` is refused if an admission webhook gives it a scheduling gate."""
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(gpu_nodes.REQUIRED, {})
    terms = [
        term | {"matchFields": [*(term.get("matchFields") or ()), here]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
    return template.merge(spec, {"affinity": {"nodeAffinity": {gpu_nodes.REQUIRED: {"nodeSelectorTerms": terms}}}})


def preferring(spec: Json, nodes: Sequence[str]) -> Json:
    """Has a pod prefer these nodes, besides what the user's affinities prefer."""
    preferred = gpu_nodes.PREFERRED
    terms = [
        *spec.get("affinity", {}).get("nodeAffinity", {}).get(preferred, ()),
        *(
            {"weight": 100, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]}}
            for n in nodes
        ),
    ]
    return template.merge(spec, {"affinity": {"nodeAffinity": {preferred: terms}}}) if nodes else spec


def _container(
    blueprint: Blueprint, group: GroupSpec, downloader: Downloader, port: int, compiles: bool = True
) -> Json:
    cached = group.weights
    assert cached
    own, token = cached.settings, weights.token(blueprint.pool)
    namespace = _namespace(cached, downloader)
    flags = {
        "cache": "/cache",
        "namespace": blueprint.pool.namespace,
        "namespace-uid": namespace and namespace.uid,
        "namespace-created": namespace and namespace.created,
        "port": port,
        "max-bytes": None if own.claim else downloader.max_bytes,
        "path": verbatim(cached.path),
        "files": cached.files if cached.path else None,
        "layout": None if cached.layout == "usual" else cached.layout,
        "revision": cached.revision,
        **(_compile_flags(blueprint, group, cached) if compiles else {}),
    }
    command = ["python", "-m", "workerpool.weights", *(f"--{name}={value}" for name, value in flags.items() if value)]
    command += [f"--with={verbatim(name)}" for name in cached.named]
    env = _variables(group)
    env.append(
        {"name": downloads.TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": {"name": token.name, "key": token.key}}}
    )
    if _has_peers(cached):
        env.append({"name": downloads.POD_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}})
    mounts: list[Json] = [{"name": CACHE, "mountPath": "/cache"}]
    if own.secret:
        env.append({"name": downloads.SECRET_VARIABLE, "value": SECRET_MOUNT})
        mounts.append({"name": SECRET, "mountPath": SECRET_MOUNT, "readOnly": True})
    return {
        "name": names.WEIGHTS,
        "image": downloader.image,
        "command": command,
        "env": env,
        "resources": sidecar.resources(group, USUAL, MOST),
        "volumeMounts": mounts,
        # The kubelet makes the node's directory, and only root may write to it.
        "securityContext": sidecar.security(group, as_root=not own.claim),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _compile_flags(blueprint: Blueprint, group: GroupSpec, cached: CachedWeights) -> Json:
    if not cached.cache_variables:
        return {}
    return {"compiled": _compiled_key(blueprint, group), "engine-revision": _has_peers(cached) and group.revision}


def _has_peers(cached: CachedWeights) -> bool:
    """A claim is one copy for all, and a tokenizer is small."""
    return bool(cached.revision) and not cached.settings.claim and cached.files != "tokenizer"


def _namespace(cached: CachedWeights, downloader: Downloader) -> Namespace | None:
    """A claim needs none: it belongs to one namespace, whose pods can all mount the whole of it."""
    if cached.settings.claim:
        return None
    return downloader.namespace or STAND_IN_NAMESPACE


def _variables(group: GroupSpec) -> list[Json]:
    given = (variable.given() for variable in group.settings.env)
    return [
        each for each in given if DOWNLOAD_VARIABLE.fullmatch(each["name"]) and not LOCAL_ONLY.fullmatch(each["name"])
    ]


def _inherited(group: GroupSpec) -> Json:
    """What the templates say about a pod's place and identity, and about the `weights` container and its volumes."""
    written = group.settings.template_spec
    spec = {field: written[field] for field in INHERITED if field in written}
    if affinity := written.get("affinity", {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": affinity}
    for container in written.get("initContainers", ()):
        if container["name"] == names.WEIGHTS:
            mounted = {mount.get("name") for mount in container.get("volumeMounts", ())}
            volumes = [volume for volume in written.get("volumes", ()) if volume["name"] in mounted]
            spec |= {"containers": [container], "volumes": volumes}
    return spec


def _volumes(cached: CachedWeights, directory: str | None) -> list[Json]:
    """Without a directory the pod stores nothing."""
    claim, secret = cached.settings.claim, cached.settings.secret
    on_node = {"hostPath": {"path": directory, "type": "DirectoryOrCreate"}}
    cache = {"persistentVolumeClaim": {"claimName": claim}} if claim else on_node
    volumes: list[Json] = [{"name": CACHE, **(cache if directory else {"emptyDir": {}})}]
    # A pod that waits for a Secret to mount says nothing in its status, so the container reports that it is missing.
    return [*volumes, {"name": SECRET, "secret": {"secretName": secret, "optional": True}}] if secret else volumes


def _compiled_key(blueprint: Blueprint, group: GroupSpec) -> str:
    """The engines tell models and settings apart within their caches. A new image starts a new one."""
    return names.digest([blueprint.image(group), group.weights and group.weights.path], 32)
