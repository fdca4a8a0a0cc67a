"""What a cluster lacks for pools, judged from what `workerpool check` could read of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workerpool.api.quantity import amount
from workerpool.api.schema import Json
from workerpool.cli import operators
from workerpool.manifests.gpu_nodes import GPU_LABELS
from workerpool.manifests.weights import DEFAULT_SIZE
from workerpool.plan.core.observed import parse
from workerpool.plan.weights.progress import size_text
from workerpool.ports import ranges

OLDEST_KUBERNETES = (1, 30)
ENFORCED_LEVEL = "pod-security.kubernetes.io/enforce"
VERSION_LABEL = "app.kubernetes.io/version"
GPU_RESOURCE = re.compile(r".+/(gpu|mig-|gaudi).*|gpu\..+")
DISK_KEPT_FREE = 0.2  # by a download
NAMED_NODES = 3


class Finding(NamedTuple):
    state: Literal["ok", "warning", "problem", "unknown"]
    message: str


@dataclass(frozen=True)
class Unknown:
    why: str


@dataclass(frozen=True)
class Disk:
    size: int
    free: int


def kubernetes(version: Json | Unknown) -> Finding:
    if isinstance(version, Unknown):
        return Finding("unknown", version.why)
    written = str(version.get("gitVersion"))
    match = re.match(r"v(\d+)\.(\d+)", written)
    if not match:
        return Finding("unknown", f"the API server calls its version {written}")
    if (int(match[1]), int(match[2])) < OLDEST_KUBERNETES:
        return Finding("problem", f"{written} is too old; upgrade to {'.'.join(map(str, OLDEST_KUBERNETES))} or later")
    return Finding("ok", written)


def crd(installed: Json | Unknown | None, ours: Json) -> Finding:
    if isinstance(installed, Unknown):
        return Finding("unknown", installed.why)
    if installed is None:
        return Finding("problem", "it is not installed; install the chart")
    if _schemas(installed) != _schemas(ours):
        return Finding("problem", "it is of another version than this command; upgrade whichever is older")
    return Finding("ok", "it is of this command's version")


def serving(deployments: Sequence[Json], namespace: str) -> list[Json]:
    """The operators that run a namespace's pools."""
    return [each for each in deployments if namespace in (operators.values(each, "--namespace") or [namespace])]


def operator(deployments: Sequence[Json] | Unknown, namespace: str, version: str) -> Finding:
    if isinstance(deployments, Unknown):
        return Finding("unknown", deployments.why)
    if not deployments:
        return Finding("problem", "it is not installed; install the chart")
    found = serving(deployments, namespace)
    if not found:
        return Finding("problem", f"none runs the pools of {namespace}; add that to the chart's namespaces")
    if len(found) > 1:
        return Finding("problem", f"{' and '.join(map(_title, found))} each run the pools of {namespace}; keep one")

    title, running = _title(found[0]), _version(found[0])
    if not found[0].get("status", {}).get("availableReplicas"):
        return Finding("problem", f"{title} has no available replica; `kubectl describe` on its pods says why")
    if not running:
        return Finding("unknown", f"neither the image's tag nor a label of {title} gives its version")
    if running != version:
        return Finding("problem", f"{title} is {running}, and this command {version}; upgrade whichever is older")
    return Finding("ok", f"{title} runs {running}")


def pod_security(name: str, namespace: Json | Unknown | None, refusal: str | None) -> Finding:
    """`refusal` is the answer to a dry run of a pod on the host network. Only that shows the cluster's default."""
    if namespace is None:
        return Finding("problem", f"the namespace {name} does not exist; create it")
    if refusal is None:
        return Finding("ok", f"{name} allows the host network")

    labels = {} if isinstance(namespace, Unknown) else namespace["metadata"].get("labels", {})
    violated = re.search(r'violates PodSecurity "(\w+)', refusal)
    level = violated[1] if violated else labels.get(ENFORCED_LEVEL)
    if level in ("baseline", "restricted"):
        fix = f"run `kubectl label --overwrite namespace {name} {ENFORCED_LEVEL}=privileged`"
        return Finding("problem", f"{name} enforces {level}; {fix}, or use network: Pod and weights.claim at baseline")
    if level == "privileged" and "cannot create resource" in refusal:
        return Finding("ok", f"{name} enforces privileged")
    return Finding("unknown", f"a dry run of a pod on the host network was refused: {refusal}")


def gpus(nodes: Sequence[Json] | Unknown, pods: Sequence[Json] | Unknown) -> Finding:
    if isinstance(nodes, Unknown):
        return Finding("unknown", nodes.why)
    usable = _usable(nodes)
    if not usable:
        return Finding("problem", "no node is ready for pods")

    offering = {_name(node): _gpus_of(node) for node in usable if _gpus_of(node)}
    lacking = [_name(node) for node in usable if _has_gpu_label(node) and not _gpus_of(node)]
    if lacking:
        message = f"{_some(lacking)}: labelled as having GPUs, but none is offered; check the device plugin"
        return Finding("warning" if offering else "problem", message)
    if not offering:
        return Finding("warning", "no node offers one; engines need a CPU runtime, or an autoscaler that adds nodes")

    offered = sum(offering.values(), Counter[str]())
    where = f"on {_count(len(offering), 'node')}"
    if isinstance(pods, Unknown):
        return Finding("unknown", f"{_amounts(offered)} {where}, but not how many are free: {pods.why}")
    free = offered - _gpus_used(pods, offering)
    return Finding("ok" if free else "warning", f"{_amounts(offered)} {where}; free: {_amounts(free) or 'none'}")


def port_range(deployment: Json | Unknown, pods: Sequence[Json] | Unknown) -> Finding:
    if isinstance(deployment, Unknown):
        return Finding("unknown", deployment.why)
    try:
        runs = ranges.parse(operators.values(deployment, "--port-range") or [ranges.DEFAULT])
    except ValueError as error:
        return Finding("problem", f"--port-range: {error}")
    if overlaps := list(ranges.warnings(runs)):
        return Finding("warning", "; ".join(overlaps))
    if isinstance(pods, Unknown):
        return Finding("unknown", f"{ranges.show(runs)}, but not how much of it is free: {pods.why}")

    offered = {port for run in runs for port in run}
    taken: defaultdict[str, set[int]] = defaultdict(set)
    for pod in _placed(pods):
        taken[pod["spec"]["nodeName"]].update(*parse.host_ports(pod["spec"]))
    free = {node: len(offered - ports) for node, ports in taken.items()}
    if full := [node for node, count in free.items() if count < len(offered) / 10]:
        return Finding("warning", f"under a tenth of {ranges.show(runs)} is free on {_some(full)}; add to portRanges")
    return Finding("ok", f"{ranges.show(runs)}, with {min(free.values(), default=len(offered))} free on each node")


def caching_nodes(nodes: Sequence[Json]) -> list[str]:
    """The nodes on which engines are likely to run."""
    usable = _usable(nodes)
    return [_name(node) for node in [node for node in usable if _gpus_of(node)] or usable]


def disk(deployment: Json | Unknown, disks: Mapping[str, Disk | Unknown] | Unknown) -> Finding:
    """A kubelet reports only its own disk, which holds the cache unless another is mounted there."""
    if isinstance(disks, Unknown):
        return Finding("unknown", disks.why)
    if not disks:
        return Finding("unknown", "no node is ready for pods")
    if silent := {node: answer.why for node, answer in disks.items() if isinstance(answer, Unknown)}:
        return Finding("unknown", f"no figures from {_some(silent)}: {silent[min(silent)]}")

    room = {node: _room(found) for node, found in disks.items() if isinstance(found, Disk)}
    tightest = min(room, key=lambda node: room[node])
    message = f"the kubelet's disk has room for {size_text(room[tightest])} on {tightest}, the fullest node"
    if isinstance(deployment, Unknown):
        return Finding("unknown", f"{message}, but the cache's size is not known: {deployment.why}")
    size = operators.last(deployment, "--weights-cache-size") or DEFAULT_SIZE
    if room[tightest] < amount(size):
        fix = "for larger models, mount a disk at weightsCache.directory or use weights.claim"
        return Finding("warning", f"{message}, less than weightsCache.size, {size}; {fix}")
    return Finding("ok", message)


def _schemas(definition: Json) -> Json:
    return {version["name"]: version.get("schema") for version in definition["spec"]["versions"]}


def _version(deployment: Json) -> str | None:
    """The tag comes first, since an upgrade of the chart can keep the old image."""
    tag = re.search(r":v?(\d+\.\d+\.\d+)(@|$)", operators.container(deployment)["image"])
    return tag[1] if tag else deployment["metadata"].get("labels", {}).get(VERSION_LABEL)


def _title(deployment: Json) -> str:
    return f"{deployment['metadata']['namespace']}/{_name(deployment)}"


def _name(body: Json) -> str:
    return str(body["metadata"]["name"])


def _usable(nodes: Sequence[Json]) -> list[Json]:
    return [node for node in nodes if parse.node_is_ready(node) and not node["spec"].get("unschedulable")]


def _placed(pods: Sequence[Json]) -> list[Json]:
    unfinished = (pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed"))
    return [pod for pod in unfinished if pod["spec"].get("nodeName")]


def _has_gpu_label(node: Json) -> bool:
    labels = node["metadata"].get("labels", {})
    return any(labels.get(label, "false") != "false" for label in GPU_LABELS)


def _gpus_of(node: Json) -> Counter[str]:
    offered = node["status"].get("allocatable", {})
    return +Counter({name: int(amount(count)) for name, count in offered.items() if GPU_RESOURCE.fullmatch(name)})


def _gpus_used(pods: Sequence[Json], offering: Mapping[str, Counter[str]]) -> Counter[str]:
    used = Counter[str]()
    for pod in _placed(pods):
        offered = offering.get(pod["spec"]["nodeName"], ())
        used.update({name: int(count) for name, count in parse.requests(pod["spec"]).items() if name in offered})
    return used


def _room(found: Disk) -> int:
    return max(0, found.free - int(found.size * DISK_KEPT_FREE))


def _amounts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _some(nodes: Iterable[str]) -> str:
    listed = sorted(nodes)
    more = f" and {len(listed) - NAMED_NODES} more" if len(listed) > NAMED_NODES else ""
    return ", ".join(listed[:NAMED_NODES]) + more
