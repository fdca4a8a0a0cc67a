"""Resolving each path once, fetching before a rollout, and reporting how downloads go."""

import math
from collections.abc import Iterable, Sequence

from workerpool.api import names
from workerpool.api.downloads import Download
from workerpool.api.status import PoolStatus, WeightsStatus
from workerpool.manifests.weights import download_pod_name
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Pending, Result, Waiting
from workerpool.plan.core.routing import unreachable
from workerpool.plan.weights import state
from workerpool.plan.weights.download_pods import BATCH
from workerpool.plan.weights.observed import DownloadPod, download_pods
from workerpool.plan.weights.requests import ReadDownloads
from workerpool.plan.weights.result import Downloads, WantedPod
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import CachedWeights, GroupSpec

PLACEMENT_SECONDS = 30  # for which a rollout waits for a pod that fetches to get its node
GIVE_WAY_SECONDS = 10  # for which a new cell may lack a node before the pods that have fetched make room


def blocked_groups(blueprint: Blueprint, snapshot: Snapshot) -> set[str]:
    """The groups whose pods cannot be made, for want of a revision or of the image that downloads."""
    image = snapshot.cluster.pod_options.downloader.image
    blocked = set()
    for name, group in blueprint.groups.items():
        if group.weights and (group.weights.unresolved or not image):
            blocked.add(name)
    return blocked


def preferred_nodes(blueprint: Blueprint, status: PoolStatus) -> dict[str, Sequence[str]]:
    """For each group, the nodes that were seen to have its weights."""
    preferred: dict[str, Sequence[str]] = {}
    for name, group in blueprint.groups.items():
        cached = group.weights
        if not cached or not _warms_its_node(cached):
            continue
        for entry in status.weights or ():
            if entry.path == cached.path and entry.revision == cached.revision:
                preferred.setdefault(name, entry.nodes)
    return preferred


def follow_weights(blueprint: Blueprint, groups: Iterable[GroupSpec], cells: Cells, snapshot: Snapshot) -> Downloads:
    """Resolves the paths that have no revision yet, and follows the downloads of cells that are starting."""
    found = Downloads()
    for group in groups:
        cached = group.weights
        if not cached or not cached.path:
            continue
        if not cached.unresolved:
            _follow_workers(found, group, cached, cells, snapshot)
            continue
        found.result.pending.append(Pending("ResolvingWeights", f"looking up {cached.path}"))
        waits_to_be_stored = (cached.path, cached.refresh_id) in state.resolved(snapshot.status)
        if not waits_to_be_stored:
            _resolve(found, blueprint, group, snapshot)
    return found


def prefetch_for_rollouts(desired: Desired, cells: Cells, snapshot: Snapshot) -> Downloads:
    """Prepares the nodes of the cells that a rollout is about to replace."""
    found = Downloads()
    for group in desired.groups.values():
        if not group.weights:
            continue
        old = []
        if group.settings.group.rollout.type == "Rolling":
            outdated = [cell for cell in staying(cells, group.name) if not cell.is_current(group)]
            old = [cell for cell in outdated if cell.leader.cell in group.indexes]
        found.add(prefetch(desired.blueprint, group, old, snapshot))
    return found


def prefetch(blueprint: Blueprint, group: GroupSpec, old: Iterable[Cell], snapshot: Snapshot) -> Downloads:
    """Fetches a group's weights and image on the nodes of these cells. The group is held until they all have them."""
    cached = group.weights
    if not cached or not cached.path:
        return Downloads()
    if cached.unresolved:
        return Downloads(held={group.name})
    if snapshot.quota_problem(BATCH) or snapshot.quota_problem(group.name):
        return Downloads()  # Draining a cell is the only way to get room.

    wanted = cached.revision, names.digest(blueprint.image(group))
    nodes = _nodes_without(wanted, old)
    if not nodes:
        return Downloads()

    give_way_at = _first_without_a_node(group.model, wanted, snapshot) + GIVE_WAY_SECONDS
    gives_way = snapshot.now >= give_way_at
    found = Downloads(Result(deadlines=[give_way_at]))
    waiting = []
    for node in nodes:
        pod = _find(blueprint, group, node, snapshot)
        over = _follow_fetch(found, group, pod, snapshot) if pod else gives_way
        if not over:
            waiting.append(node)
        # A pod whose work is over stays as the proof of that, unless it may hold the room or the quota for a new cell.
        if not (over and gives_way):
            found.pods.append(WantedPod(group, node))

    if waiting:
        where = ", ".join(waiting[:3])
        message = f"fetching the weights and the image of {group.name} on {where} before any cell is drained"
        found.result.waiting.append(Waiting(message))
        found.result.pending.append(Pending("FetchingWeights", message))
        found.held.add(group.name)
    return found


def describe(download: Download) -> str:
    share = download.done_bytes * 100 // download.total_bytes if download.total_bytes else 0
    size = download.total_bytes / 2**20
    return f"{share}% of {f'{size / 1024:.1f} GiB' if size >= 1024 else f'{size:.0f} MiB'}"


def _nodes_without(wanted: tuple[str, str], cells: Iterable[Cell]) -> list[str]:
    """The nodes on which these cells serve with other weights or another image."""
    nodes = set()
    for cell in cells:
        # A drain that has begun is not called off to fetch again, as it would be once the fetching pod has given way.
        if not cell.ready or cell.draining_since:
            continue
        for worker in cell.workers:
            if worker.node and (worker.record.weights, worker.record.image) != wanted:
                nodes.add(worker.node)
    return sorted(nodes)


def _first_without_a_node(model: str, wanted: tuple[str, str], snapshot: Snapshot) -> float:
    """When the oldest of the new workers that have no node was created."""
    first = math.inf
    for worker in snapshot.workers:
        if worker.model == model and not worker.node and (worker.record.weights, worker.record.image) == wanted:
            first = min(first, worker.created)
    return first


def _follow_workers(
    found: Downloads, group: GroupSpec, cached: CachedWeights, cells: Cells, snapshot: Snapshot
) -> None:
    workers = []
    for cell in staying(cells, group.name):
        workers += [worker for worker in cell.workers if worker.record.weights == cached.revision]
    nodes = [worker.node for worker in workers if worker.node and worker.started]
    found.statuses.append(_entry(group, nodes))

    starting = {}  # by node, since the workers of a node share one download
    for worker in reversed(workers):
        if worker.ip and worker.down and not worker.restarts and not worker.ended:
            starting[worker.node] = worker
    for worker in starting.values():
        _follow(found, group, worker, _request(worker.uid, worker.url(names.WEIGHTS), snapshot), snapshot)


def _resolve(found: Downloads, blueprint: Blueprint, group: GroupSpec, snapshot: Snapshot) -> None:
    """A pod asks, so that the operator never calls an address that a pool's author chose."""
    found.pods.append(WantedPod(group))
    pod = _find(blueprint, group, None, snapshot)
    if not pod or not pod.url or pod.stopped:
        return
    download = _follow_download_pod(found, group, pod, snapshot)
    if download and download.revision:
        found.statuses.append(_entry(group).model_copy(update={"revision": download.revision}))


def _follow_fetch(found: Downloads, group: GroupSpec, pod: DownloadPod, snapshot: Snapshot) -> bool:
    """Whether the wait for a pod that fetches is over. If it cannot run, the new cell will download for itself."""
    if pod.stopped:
        return True
    if not pod.node:
        due = pod.created + PLACEMENT_SECONDS
        found.result.deadlines.append(due)
        return snapshot.now >= due
    if not pod.url:
        return False
    download = _follow_download_pod(found, group, pod, snapshot)
    if not download or download.state != "Ready":
        return False
    found.statuses.append(_entry(group, [pod.node]))
    # The container with the new image exits as soon as it has been pulled.
    return pod.ended is not None


def _follow_download_pod(found: Downloads, group: GroupSpec, pod: DownloadPod, snapshot: Snapshot) -> Download | None:
    """Unlike a worker, it is of no use while the operator cannot reach it."""
    request = _request(pod.uid, pod.url, snapshot)
    unknown = snapshot.unknown(request)
    if unknown:
        found.result.add(Result.of(unreachable.list_in_status(pod.name, pod.ready, unknown, snapshot.now)))
    return _follow(found, group, pod, request, snapshot)


def _follow(
    found: Downloads, group: GroupSpec, pod: Worker | DownloadPod, request: ReadDownloads, snapshot: Snapshot
) -> Download | None:
    """What a pod says about the model's own download."""
    found.result.requests.append(request)
    download = next((each for each in snapshot.report(request) or () if each.source.files != "adapter"), None)
    if download and download.state == "Failed":
        cause = f"pod {pod.name} cannot get {download.source.path}: {download.message}"
        found.result.problems.append(Problem(download.reason, cause))
    elif download and download.state == "Downloading":
        progress = f"{describe(download)} on node {pod.node}"
        found.statuses.append(_entry(group, progress=progress))
        found.result.waiting.append(Waiting(f"downloading {download.source.path}: {progress}"))
    return download


def _request(uid: str, url: str | None, snapshot: Snapshot) -> ReadDownloads:
    return ReadDownloads(uid, url or "", weights.token(snapshot.pool))


def _warms_its_node(cached: CachedWeights) -> bool:
    return not cached.settings.claim and cached.files != "tokenizer"


def _find(blueprint: Blueprint, group: GroupSpec, node: str | None, snapshot: Snapshot) -> DownloadPod | None:
    name = download_pod_name(blueprint, group, snapshot.cluster.pod_options.downloader, node)
    for pod in download_pods(snapshot):
        if pod.name == name and not pod.deleted:
            return pod
    return None


def _entry(group: GroupSpec, nodes: Sequence[str] = (), progress: str | None = None) -> WeightsStatus:
    cached = group.weights
    assert cached
    own = list(dict.fromkeys(nodes)) if _warms_its_node(cached) else []
    return WeightsStatus(
        path=cached.path, refresh_id=cached.refresh_id, revision=cached.revision, nodes=own, progress=progress
    )
