"""`workerpool check`: reads what pools need of a cluster. It changes nothing."""

import asyncio
import json
from collections.abc import Awaitable, Sequence
from importlib.metadata import version
from typing import TypeVar
from urllib.parse import quote

import typer

from workerpool.api.schema import Json
from workerpool.cli import check_findings as findings
from workerpool.cli import operators
from workerpool.cli.check_findings import Disk, Finding, Unknown
from workerpool.cli.cluster import list_all
from workerpool.cli.output import columns, print_json, say
from workerpool.kube.client import CALL_SECONDS, Api, ApiError, failure
from workerpool.manifests.crd import crd

T = TypeVar("T")
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
KUBELET_SECONDS = 10
PROBLEM, UNKNOWN = 1, 3  # exit codes


async def show(api: Api, namespace: str, as_json: bool) -> None:
    found = await _examine(api, namespace)
    if as_json:
        print_json([{"check": subject, **finding._asdict()} for subject, finding in found.items()])
    else:
        say(columns([(finding.state, subject, finding.message) for subject, finding in found.items()], names=3))

    states = {finding.state for finding in found.values()}
    if "problem" in states:
        raise typer.Exit(PROBLEM)
    if "unknown" in states:
        raise typer.Exit(UNKNOWN)


async def _examine(api: Api, namespace: str) -> dict[str, Finding]:
    ours = crd()
    server = await _attempt(_get(api, "/version"))
    definition = await _attempt(_get_if_there(api, f"{DEFINITIONS}/{ours['metadata']['name']}"))
    deployments = await _attempt(operators.deployments(api))
    body = await _attempt(_get_if_there(api, f"/api/v1/namespaces/{quote(namespace, safe='')}"))
    refusal = await _refusal_of_host_network(api, namespace)
    nodes = await _attempt(list_all(api, "Node", "", "kubernetes.io/os!=windows"))
    pods = await _attempt(list_all(api, "Pod", "", ""))
    disks = nodes if isinstance(nodes, Unknown) else await _disks(api, findings.caching_nodes(nodes))

    deployment = _serving(deployments, namespace)
    return {
        "Kubernetes": findings.kubernetes(server),
        "CRD": findings.crd(definition, ours),
        "Operator": findings.operator(deployments, namespace, version("workerpool")),
        "Pod Security": findings.pod_security(namespace, body, refusal),
        "GPUs": findings.gpus(nodes, pods),
        "Ports": findings.port_range(deployment, pods),
        "Disk": findings.disk(deployment, disks),
    }


def _serving(deployments: Sequence[Json] | Unknown, namespace: str) -> Json | Unknown:
    if isinstance(deployments, Unknown):
        return Unknown("the operator's settings cannot be read")
    found = findings.serving(deployments, namespace)
    return found[0] if found else Unknown(f"no operator runs the pools of {namespace}")


async def _attempt(call: Awaitable[T]) -> T | Unknown:
    try:
        return await call
    except ApiError as error:
        return Unknown(str(error))


async def _get(api: Api, path: str, seconds: float = CALL_SECONDS) -> Json:
    status, body = await api.fetch(path, seconds)
    if status != 200:
        raise failure(status, body)
    try:
        return dict(json.loads(body))
    except (TypeError, ValueError):
        raise ApiError(0, f"the answer to {path} is not from Kubernetes") from None


async def _get_if_there(api: Api, path: str) -> Json | None:
    try:
        return await _get(api, path)
    except ApiError as error:
        if not error.object_missing:
            raise
        return None


async def _refusal_of_host_network(api: Api, namespace: str) -> str | None:
    meta = {"generateName": "workerpool-check-", "namespace": namespace}
    spec = {"hostNetwork": True, "containers": [{"name": "check", "image": "registry.k8s.io/pause:3.10"}]}
    try:
        await api.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}, dryRun="All")
    except ApiError as error:
        return str(error)
    return None


async def _disks(api: Api, nodes: Sequence[str]) -> dict[str, Disk | Unknown]:
    found = await asyncio.gather(*(_attempt(_disk(api, node)) for node in nodes))
    return dict(zip(nodes, found, strict=True))


async def _disk(api: Api, node: str) -> Disk:
    summary = await _get(api, f"/api/v1/nodes/{node}/proxy/stats/summary", KUBELET_SECONDS)
    match summary:
        case {"node": {"fs": {"capacityBytes": int(size), "availableBytes": int(free)}}}:
            return Disk(size, free)
    raise ApiError(0, "its kubelet reports no disk")
