"""`workerpool weights`: what the nodes' caches hold. It runs a pod on each node, so it needs no operator."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from workerpool.api.downloads import Cached
from workerpool.api.schema import Json
from workerpool.api.status import timestamp
from workerpool.cli import operators
from workerpool.cli.cluster import POLL_SECONDS, list_all, persistently
from workerpool.cli.output import fail, print_json, printable, say
from workerpool.kube.client import Api, ApiError
from workerpool.manifests.inventory import inventory_pod
from workerpool.manifests.weights import DEFAULT_DIRECTORY
from workerpool.plan.core.observed import parse
from workerpool.plan.weights.progress import size_text

NODES_AT_ONCE = 20


@dataclass(frozen=True)
class Wanted:
    nodes: Sequence[str]
    of_namespace: str | None
    namespace: str | None  # where the pods run
    image: str | None
    directory: str | None
    timeout: float
    as_json: bool
    unused_seconds: float | None = None  # None only lists.
    dry_run: bool = False

    @property
    def flags(self) -> list[str]:
        flags = [f"--of-namespace={self.of_namespace}"] if self.of_namespace else []
        if self.unused_seconds is not None:
            flags.append(f"--prune={self.unused_seconds}")
        if self.dry_run:
            flags.append("--dry-run")
        return flags


@dataclass(frozen=True)
class Installation:
    namespace: str
    image: str
    directory: str
    pull_secrets: Sequence[Json] = ()


class NodeFailed(Exception):
    pass


async def run(api: Api, wanted: Wanted) -> None:
    installation = await _installation(api, wanted)
    nodes = await _nodes(api, wanted.nodes)
    turns = asyncio.Semaphore(NODES_AT_ONCE)
    found: dict[str, list[Cached]] = {}
    problems = []

    async def visit(node: Json) -> None:
        name = node["metadata"]["name"]
        try:
            if not parse.node_is_ready(node):
                raise NodeFailed("it is not ready")
            async with turns:
                found[name] = await _ask(api, name, installation, wanted)
        except (NodeFailed, ApiError) as error:
            problems.append(f"node {name}: {error}")

    await asyncio.gather(*map(visit, nodes))
    _show(dict(sorted(found.items())), wanted)
    if problems:
        fail(sorted(problems))


async def _installation(api: Api, wanted: Wanted) -> Installation:
    """What the operator's Deployment says, unless the command line does."""
    deployments = []
    if not (wanted.image and wanted.directory and wanted.namespace):
        deployments = await operators.deployments(api)
    if deployments:
        return _as_deployed(deployments, wanted)
    if not wanted.image:
        fail(["found no operator's Deployment; give --image and, unless it is the default, --directory"])
    return Installation(wanted.namespace or api.namespace, wanted.image, wanted.directory or DEFAULT_DIRECTORY)


def _as_deployed(deployments: Sequence[Json], wanted: Wanted) -> Installation:
    found = {_directory_of(deployment) for deployment in deployments}
    if len(found) > 1 and not wanted.directory:
        fail([f"the operators use the directories {', '.join(sorted(found))}; choose one with --directory"])

    pod = deployments[0]["spec"]["template"]["spec"]
    namespace = wanted.namespace or deployments[0]["metadata"]["namespace"]
    directory = wanted.directory or found.pop()
    image = wanted.image or pod["containers"][0]["image"]
    return Installation(namespace, image, directory, pod.get("imagePullSecrets", ()))


def _directory_of(deployment: Json) -> str:
    return operators.last(deployment, "--weights-cache-directory") or DEFAULT_DIRECTORY


async def _nodes(api: Api, named: Sequence[str]) -> list[Json]:
    if named:
        return [await api.get("Node", None, name) for name in dict.fromkeys(named)]
    return await list_all(api, "Node", "", "kubernetes.io/os!=windows")


async def _ask(api: Api, node: str, installation: Installation, wanted: Wanted) -> list[Cached]:
    namespace = installation.namespace
    manifest = inventory_pod(
        namespace, node, installation.image, installation.directory, wanted.flags, installation.pull_secrets
    )
    try:
        meta = (await api.create(manifest))["metadata"]
    except ApiError as error:
        if "violates PodSecurity" in error.message:
            raise NodeFailed(f"{namespace} allows no host path; name a namespace that does with --namespace") from None
        raise

    try:
        async with asyncio.timeout(wanted.timeout or None):
            status = await _ended(api, namespace, meta["name"])
            if not status.get("containerStatuses") and status["phase"] == "Failed":
                raise NodeFailed(f"its kubelet refused the pod: {status.get('message', '')}")
            log = b"".join([chunk async for chunk in api.stream("Pod", namespace, f"{meta['name']}/log")])
        return msgspec.json.decode(log, type=list[Cached])
    except TimeoutError:
        raise NodeFailed(f"its pod did not finish within {wanted.timeout:g} s; raise --timeout") from None
    except msgspec.DecodeError:
        raise NodeFailed(f"its pod failed: {log.decode(errors='replace').strip()[-300:]}") from None
    finally:
        await api.delete("Pod", namespace, meta["name"], meta["uid"], 0)


async def _ended(api: Api, namespace: str, name: str) -> Json:
    while True:
        pod = await persistently(lambda: api.get("Pod", namespace, name))
        status: Json = pod["status"]
        if status.get("phase") in ("Succeeded", "Failed"):
            return status
        for container in status.get("containerStatuses", ()):
            waiting = container["state"].get("waiting", {})
            if waiting.get("reason") in ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
                raise NodeFailed(f"it cannot pull the image: {waiting.get('message', '')}")
        await asyncio.sleep(POLL_SECONDS)


def _show(found: dict[str, list[Cached]], wanted: Wanted) -> None:
    rows = [(node, entry) for node, entries in found.items() for entry in entries]
    if wanted.as_json:
        print_json([{"node": node, **msgspec.to_builtins(entry)} for node, entry in rows])
        return

    table = Table("NODE", "NAMESPACE", "KIND", "PATH", "SIZE", "LAST USED", "STATE", box=None, pad_edge=False)
    for node, entry in rows:
        cells = [node, entry.namespace, entry.kind, entry.path or entry.name, size_text(entry.bytes)]
        cells += [timestamp(entry.last_used), _state(entry, wanted.dry_run)]
        table.add_row(*(Text(printable(cell)) for cell in cells))
    if rows:
        Console(width=250).print(table)  # wide, so that no name is cut short
    _say_totals([entry for _, entry in rows], len(found), wanted)


def _say_totals(entries: Sequence[Cached], nodes: int, wanted: Wanted) -> None:
    kept = size_text(sum(entry.bytes for entry in entries if not entry.removed))
    removed = size_text(sum(entry.bytes for entry in entries if entry.removed))
    where = f"{nodes} node{'' if nodes == 1 else 's'}"
    if wanted.unused_seconds is None:
        say(f"{kept} on {where}.")
    elif wanted.dry_run:
        say(f"Would remove {removed} from {where}, and keep {kept}.")
    else:
        say(f"Removed {removed} from {where}, and kept {kept}.")


def _state(entry: Cached, dry_run: bool) -> str:
    if entry.removed:
        return "would be removed" if dry_run else "removed"
    if entry.in_use:
        return "in use" if entry.complete else "downloading"
    return "unused" if entry.complete else "abandoned"
