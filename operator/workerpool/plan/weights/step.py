"""Resolving each path once, and following the downloads of the cells that start."""

from collections.abc import Iterable, Sequence

from workerpool.api import names
from workerpool.api.status import PoolStatus
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Pending
from workerpool.plan.weights import reasons, state
from workerpool.plan.weights.namespace import awaits_namespace, read_namespace
from workerpool.plan.weights.progress import (
    find_download_pod,
    follow_download,
    follow_download_pod,
    is_starting,
    read_downloads,
    status_entry,
    warms_its_node,
)
from workerpool.plan.weights.result import Downloads, WantedPod
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import CachedWeights, GroupSpec


def blocked_groups(blueprint: Blueprint, snapshot: Snapshot) -> set[str]:
    """The groups whose pods cannot be made, for want of a revision, the namespace's UID or the image that downloads."""
    image = snapshot.cluster.pod_options.downloader.image
    blocked = set()
    for name, group in blueprint.groups.items():
        if group.weights and (group.weights.unresolved or not image or awaits_namespace(group, snapshot)):
            blocked.add(name)
    return blocked


def preferred_nodes(blueprint: Blueprint, status: PoolStatus) -> dict[str, Sequence[str]]:
    """For each group, the nodes that were seen to have its weights."""
    preferred: dict[str, Sequence[str]] = {}
    for name, group in blueprint.groups.items():
        cached = group.weights
        if not cached or not warms_its_node(cached):
            continue
        for entry in status.weights or ():
            if entry.path == cached.path and entry.revision == cached.revision:
                preferred.setdefault(name, entry.nodes)
    return preferred


def follow_weights(blueprint: Blueprint, groups: Iterable[GroupSpec], cells: Cells, snapshot: Snapshot) -> Downloads:
    """Resolves the paths that have no revision yet, and follows the downloads of cells that are starting."""
    found = Downloads(read_namespace(blueprint.groups.values()))
    for group in groups:
        cached = group.weights
        if not cached or not cached.path:
            continue
        if not cached.unresolved:
            _follow_workers(found, group, cached, cells, snapshot)
            continue
        found.result.pending.append(Pending(reasons.RESOLVING_WEIGHTS, f"looking up {cached.path}"))
        waits_to_be_stored = (cached.path, cached.refresh_id) in state.resolved(snapshot.status)
        if not waits_to_be_stored:
            _resolve(found, blueprint, group, snapshot)
    return found


def _follow_workers(
    found: Downloads, group: GroupSpec, cached: CachedWeights, cells: Cells, snapshot: Snapshot
) -> None:
    workers = []
    for cell in staying(cells, group.name):
        workers += [worker for worker in cell.workers if worker.record.weights == cached.revision]
    nodes = [worker.node for worker in workers if worker.node and worker.started]
    found.statuses.append(status_entry(group, nodes))

    starting = {}  # by node, since the workers of a node share one download
    for worker in reversed(workers):
        if is_starting(worker):
            starting[worker.node] = worker
    for worker in starting.values():
        request = read_downloads(worker.uid, worker.url(names.WEIGHTS), snapshot)
        follow_download(found, group, worker, request, snapshot)


def _resolve(found: Downloads, blueprint: Blueprint, group: GroupSpec, snapshot: Snapshot) -> None:
    """A pod asks, so that the operator never calls an address that a pool's author chose."""
    found.pods.append(WantedPod(group))
    pod = find_download_pod(blueprint, group, None, snapshot)
    if not pod or not pod.url or pod.stopped:
        return
    download = follow_download_pod(found, group, pod, snapshot)
    if download and download.revision:
        found.statuses.append(status_entry(group).model_copy(update={"revision": download.revision}))
