"""Asking a pod how far its download is, and what the status says of the answer."""

from collections.abc import Iterable, Sequence

from workerpool.api import names
from workerpool.api.downloads import Download
from workerpool.api.status import WeightsStatus
from workerpool.manifests.weights import download_pod_name
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Waiting
from workerpool.plan.core.routing import unreachable
from workerpool.plan.weights.observed import DownloadPod, download_pods
from workerpool.plan.weights.requests import ReadDownloads
from workerpool.plan.weights.result import Downloads
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import CachedWeights, GroupSpec


def find_download_pod(
    blueprint: Blueprint, group: GroupSpec, node: str | None, snapshot: Snapshot
) -> DownloadPod | None:
    name = download_pod_name(blueprint, group, snapshot.cluster.pod_options.downloader, node)
    for pod in download_pods(snapshot):
        if pod.name == name and not pod.deleted:
            return pod
    return None


def read_downloads(uid: str, url: str | None, snapshot: Snapshot) -> ReadDownloads:
    return ReadDownloads(uid, url or "", weights.token(snapshot.pool))


def reported_download(pod: Worker, snapshot: Snapshot) -> Download | None:
    """What a pod last said about the model's own download, if some step has asked it."""
    if names.WEIGHTS not in pod.record.ports:
        return None
    return _of_the_model(snapshot.report(read_downloads(pod.uid, pod.url(names.WEIGHTS), snapshot)) or ())


def is_starting(worker: Worker) -> bool:
    """Whether its engine has yet to run for the first time."""
    return bool(worker.ip) and worker.down and not worker.restarts and not worker.ended


def follow_download_pod(found: Downloads, group: GroupSpec, pod: DownloadPod, snapshot: Snapshot) -> Download | None:
    """Unlike a worker, it is of no use while the operator cannot reach it."""
    request = read_downloads(pod.uid, pod.url, snapshot)
    unknown = snapshot.unknown(request)
    if unknown:
        found.result.add(unreachable.list_in_status(pod.name, pod.ready, unknown, snapshot.now))
    return follow_download(found, group, pod, request, snapshot)


def follow_download(
    found: Downloads, group: GroupSpec, pod: Worker | DownloadPod, request: ReadDownloads, snapshot: Snapshot
) -> Download | None:
    """What a pod says about the model's own download."""
    found.result.requests.append(request)
    download = _of_the_model(snapshot.report(request) or ())
    if not download:
        return None

    if download.state == "Failed":
        cause = f"pod {pod.name} cannot get {download.source.path}: {download.message}"
        found.result.problems.append(Problem(download.reason, cause))
    elif download.state == "Downloading":
        progress = describe(download, pod.node)
        found.statuses.append(status_entry(group, progress=progress))
        found.result.waiting.append(Waiting(f"downloading {download.source.path}: {progress}"))
    return download


def describe(download: Download, node: str | None) -> str:
    share = 0
    if download.total_bytes:
        share = download.done_bytes * 100 // download.total_bytes
    text = f"{share}% of {size_text(download.total_bytes)} on node {node}"

    origins = []
    if download.from_source:
        origins.append("the hub" if download.source.path.startswith("hf://") else "the bucket")
    if download.from_peers:
        origins.append("another node" if download.from_peers == 1 else f"{download.from_peers} other nodes")
    if not origins:
        return text
    return f"{text}, at {size_text(download.bytes_per_second)}/s from {' and '.join(origins)}"


def size_text(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    if size >= 2**20:
        return f"{size / 2**20:.0f} MiB"
    return f"{size / 2**10:.0f} KiB"


def status_entry(group: GroupSpec, nodes: Sequence[str] = (), progress: str | None = None) -> WeightsStatus:
    cached = group.weights
    assert cached
    own = list(dict.fromkeys(nodes)) if warms_its_node(cached) else []
    return WeightsStatus(
        path=cached.path, refresh_id=cached.refresh_id, revision=cached.revision, nodes=own, progress=progress
    )


def warms_its_node(cached: CachedWeights) -> bool:
    return not cached.settings.claim and cached.files != "tokenizer"


def _of_the_model(downloads: Iterable[Download]) -> Download | None:
    for download in downloads:
        if download.source.files != "adapter":
            return download
    return None
