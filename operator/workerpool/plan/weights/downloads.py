"""Resolving each path once, fetching before a rollout, and reporting how downloads go."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

from workerpool.api import names
from workerpool.api.downloads import Download
from workerpool.api.status import WeightsStatus
from workerpool.manifests.weights import download_pod_name
from workerpool.plan.core.history import Revision
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Deadline, DownloadPod, Output, Pending, Waiting
from workerpool.plan.core.routing import unreachable
from workerpool.plan.weights.download_pods import BATCH
from workerpool.plan.weights.requests import ReadDownloads
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import CachedWeights, GroupSpec

MAX_NODES = 32
PLACEMENT_SECONDS = 30  # for which a rollout waits for a pod that fetches to get its node
GIVE_WAY_SECONDS = 10  # for which a new cell may lack a node before the pods that have fetched make room


def follow_weights(
    blueprint: Blueprint, groups: Iterable[GroupSpec], cells: Cells, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    """Resolves the paths that have no revision yet, and follows the downloads of cells that are starting."""
    for group in groups:
        if not (cached := group.weights) or not cached.path:
            continue
        if cached.unresolved:
            yield Pending("ResolvingWeights", f"looking up {cached.path}")
            if (cached.path, cached.refresh_id) not in memory.resolved:  # Otherwise it only waits to be stored.
                yield from _resolve(blueprint, group, snapshot)
            continue
        workers = [
            w for cell in staying(cells, group.name) for w in cell.workers if w.record.weights == cached.revision
        ]
        yield _entry(group, nodes=[worker.node for worker in workers if worker.node and worker.started])
        # The workers of a node share one download.
        starting = {w.node: w for w in reversed(workers) if w.ip and w.down and not w.restarts and not w.ended}
        for worker in starting.values():
            yield from _follow(group, worker, snapshot)[1]


def prefetch(
    blueprint: Blueprint, group: GroupSpec, old: Iterable[Cell], snapshot: Snapshot
) -> tuple[bool, list[Output]]:
    """Fetches a group's weights and image on the nodes of these cells. Returns whether their nodes all have them."""
    if not (cached := group.weights) or not cached.path:
        return True, []
    if cached.unresolved:
        return False, []
    if snapshot.quota_problem(BATCH) or snapshot.quota_problem(
        group.name
    ):  # Draining a cell is then the only way to get room.
        return True, []
    has = cached.revision, names.digest(blueprint.image(group))
    # A drain that has begun is not called off to fetch again, as it would be once the pod that fetched has given way.
    serving = [worker for cell in old if cell.ready and not cell.draining_since for worker in cell.workers]
    nodes = {w.node for w in serving if w.node and (w.record.weights, w.record.image) != has}
    new = [w for w in snapshot.workers if w.model == group.model and (w.record.weights, w.record.image) == has]
    give_way_at = min((w.created for w in new if not w.node), default=math.inf) + GIVE_WAY_SECONDS
    gives_way = snapshot.now >= give_way_at

    waiting: list[str] = []
    outputs: list[Output] = [Deadline(give_way_at)] if nodes else []
    for node in sorted(nodes):
        pod = _find(blueprint, group, node, snapshot)
        over, news = _follow_fetch(group, pod, snapshot) if pod else (gives_way, [])
        outputs += news
        if not over:
            waiting.append(node)
        # A pod whose work is over stays as the proof of that, unless it may hold the room or the quota for a new cell.
        if not (over and gives_way):
            outputs.append(DownloadPod(group, node))
    if waiting:
        message = (
            f"fetching the weights and the image of {group.name} on {', '.join(waiting[:3])} before any cell is drained"
        )
        outputs += [Waiting(message), Pending("FetchingWeights", message)]
    return not waiting, outputs


def to_remember(outputs: Iterable[Output], history: Sequence[Revision], memory: Memory) -> Sequence[WeightsStatus]:
    """A path keeps its first revision for as long as a kept spec has it, so that an undo loads the same bytes."""
    entries = {(e.path, e.refresh_id): e.model_copy(update={"progress": None}) for e in memory.weights}
    for news in (output for output in outputs if isinstance(output, WeightsStatus)):
        known = entries.setdefault((news.path, news.refresh_id), news)
        nodes = list(dict.fromkeys([*known.nodes, *news.nodes]))
        update = {
            "nodes": nodes[:MAX_NODES] if len(news.nodes) >= MAX_NODES else nodes[-MAX_NODES:],
            "progress": known.progress or news.progress,
        }
        entries[news.path, news.refresh_id] = known.model_copy(update=update)

    def is_used(*texts: str) -> bool:
        return any(all(json.dumps(text) in revision.source for text in texts if text) for revision in history)

    return tuple(entry for key, entry in entries.items() if is_used(*key))


def preferred_nodes(group: GroupSpec, memory: Memory) -> Sequence[str]:
    cached = group.weights
    if not cached or not _warms_its_node(cached):
        return ()
    return next((e.nodes for e in memory.weights if (e.path, e.revision) == (cached.path, cached.revision)), ())


def describe(download: Download) -> str:
    share = download.done_bytes * 100 // download.total_bytes if download.total_bytes else 0
    size = download.total_bytes / 2**20
    return f"{share}% of {f'{size / 1024:.1f} GiB' if size >= 1024 else f'{size:.0f} MiB'}"


def _resolve(blueprint: Blueprint, group: GroupSpec, snapshot: Snapshot) -> Iterator[Output]:
    """A pod asks, so that the operator never calls an address that a pool's author chose."""
    yield DownloadPod(group)
    if (pod := _find(blueprint, group, None, snapshot)) and pod.ip and not pod.stopped:
        download, outputs = _follow(group, pod, snapshot)
        yield from outputs
        if download and download.revision:
            yield _entry(group).model_copy(update={"revision": download.revision})


def _follow_fetch(group: GroupSpec, pod: Worker, snapshot: Snapshot) -> tuple[bool, list[Output]]:
    """Whether the wait for a pod that fetches is over. If it cannot run, the new cell will download for itself."""
    if pod.stopped:
        return True, []
    if not pod.node:
        due = pod.created + PLACEMENT_SECONDS
        return snapshot.now >= due, [Deadline(due)]
    if not pod.ip:
        return False, []
    download, outputs = _follow(group, pod, snapshot)
    if not download or download.state != "Ready":
        return False, outputs
    # The container with the new image exits as soon as it has been pulled.
    return pod.ended is not None, [*outputs, _entry(group, nodes=[pod.node])]


def _follow(group: GroupSpec, pod: Worker, snapshot: Snapshot) -> tuple[Download | None, list[Output]]:
    """What a pod says about the model's own download."""
    request = ReadDownloads(pod.uid, pod.url(names.WEIGHTS) or "", weights.token(snapshot.pool))
    outputs: list[Output] = [request]
    if pod.component == names.WEIGHTS:  # A worker goes on without the operator.
        outputs += unreachable.report(pod, snapshot.unknown(request), snapshot.now)
    download = next((each for each in snapshot.report(request) or () if each.source.files != "adapter"), None)
    if download and download.state == "Failed":
        cause = f"pod {pod.name} cannot get {download.source.path}: {download.message}"
        outputs.append(Problem(download.reason, cause))
    elif download and download.state == "Downloading":
        progress = f"{describe(download)} on node {pod.node}"
        outputs += [_entry(group, progress=progress), Waiting(f"downloading {download.source.path}: {progress}")]
    return download, outputs


def _warms_its_node(cached: CachedWeights) -> bool:
    return not cached.settings.claim and cached.files != "tokenizer"


def _find(blueprint: Blueprint, group: GroupSpec, node: str | None, snapshot: Snapshot) -> Worker | None:
    name = download_pod_name(blueprint, group, snapshot.cluster.downloader, node)
    return next((pod for pod in snapshot.download_pods if pod.name == name and not pod.deleted_since), None)


def _entry(group: GroupSpec, nodes: Sequence[str] = (), progress: str | None = None) -> WeightsStatus:
    cached = group.weights
    assert cached
    own = list(dict.fromkeys(nodes)) if _warms_its_node(cached) else []
    return WeightsStatus(
        path=cached.path, refresh_id=cached.refresh_id, revision=cached.revision, nodes=own, progress=progress
    )
