"""Asking a pod how far its download is, and what the status says of the answer."""

from collections.abc import Iterable, Sequence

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
        progress = f"{describe(download)} on node {pod.node}"
        found.statuses.append(status_entry(group, progress=progress))
        found.result.waiting.append(Waiting(f"downloading {download.source.path}: {progress}"))
    return download


def describe(download: Download) -> str:
    share = 0
    if download.total_bytes:
        share = download.done_bytes * 100 // download.total_bytes
    mebibytes = download.total_bytes / 2**20
    if mebibytes >= 1024:
        return f"{share}% of {mebibytes / 1024:.1f} GiB"
    return f"{share}% of {mebibytes:.0f} MiB"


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
