"""Before a rollout drains a cell, its nodes fetch the new weights and the new image."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from workerpool.api import names
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Pending, Result, Waiting
from workerpool.plan.weights import reasons
from workerpool.plan.weights.download_pods import BATCH
from workerpool.plan.weights.namespace import awaits_namespace
from workerpool.plan.weights.observed import DownloadPod
from workerpool.plan.weights.progress import (
    find_download_pod,
    follow_download_pod,
    status_entry,
)
from workerpool.plan.weights.result import Downloads, WantedPod
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

PLACEMENT_SECONDS = 30  # for which a rollout waits for a pod that fetches to get its node
GIVE_WAY_SECONDS = 10  # for which a new cell may lack a node before the pods that have fetched make room


class Fetched(NamedTuple):
    """What a worker needs its node to have."""

    weights: str | None
    selection: str | None
    image: str | None


def prefetch_for_rollouts(desired: Desired, cells: Cells, snapshot: Snapshot) -> Downloads:
    """Prepares the nodes of the cells that a rollout is about to replace."""
    found = Downloads()
    for group in desired.groups.values():
        if group.weights:
            found.add(prefetch(desired.blueprint, group, _to_be_replaced(group, cells), snapshot))
        if awaits_namespace(group, snapshot):  # No cell goes while its successor cannot be made.
            found.held.add(group.name)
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

    wanted = Fetched(cached.revision, cached.selection, names.digest(blueprint.image(group)))
    nodes = _nodes_without(wanted, old)
    if not nodes:
        return Downloads()

    give_way_at = _first_without_a_node(group.model, wanted, snapshot) + GIVE_WAY_SECONDS
    gives_way = snapshot.now >= give_way_at
    found = Downloads(Result(deadlines=[give_way_at]))
    waiting = []
    for node in nodes:
        pod = find_download_pod(blueprint, group, node, snapshot)
        over = gives_way  # A pod that has given way is not made again.
        if pod:
            over = _follow_fetch(found, group, pod, snapshot)
        if not over:
            waiting.append(node)
        # A pod whose work is over stays as the proof of that, unless it may hold the room or the quota for a new cell.
        if not (over and gives_way):
            found.pods.append(WantedPod(group, node))

    if waiting:
        where = ", ".join(waiting[:3])
        message = f"fetching the weights and the image of {group.name} on {where} before any cell is drained"
        found.result.waiting.append(Waiting(message))
        found.result.pending.append(Pending(reasons.FETCHING_WEIGHTS, message))
        found.held.add(group.name)
    return found


def _to_be_replaced(group: GroupSpec, cells: Cells) -> list[Cell]:
    if group.settings.group.rollout.type != "Rolling":
        return []
    outdated = [cell for cell in staying(cells, group.name) if not cell.is_current(group)]
    return [cell for cell in outdated if cell.leader.cell in group.indexes]


def _fetched_for(worker: Worker) -> Fetched:
    return Fetched(worker.record.weights, worker.record.selection, worker.record.image)


def _nodes_without(wanted: Fetched, cells: Iterable[Cell]) -> list[str]:
    """The nodes on which these cells serve with other weights, other files of them, or another image."""
    nodes = set()
    for cell in cells:
        # A drain that has begun is not called off to fetch again, as it would be once the fetching pod has given way.
        if not cell.ready or cell.draining_since:
            continue
        for worker in cell.workers:
            if worker.node and _fetched_for(worker) != wanted:
                nodes.add(worker.node)
    return sorted(nodes)


def _first_without_a_node(model: str, wanted: Fetched, snapshot: Snapshot) -> float:
    """When the oldest of the new workers that have no node was created."""
    first = math.inf
    for worker in snapshot.workers:
        if worker.model == model and not worker.node and _fetched_for(worker) == wanted:
            first = min(first, worker.created)
    return first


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
    download = follow_download_pod(found, group, pod, snapshot)
    if not download or download.state != "Ready":
        return False
    found.statuses.append(status_entry(group, [pod.node]))
    # The container with the new image exits as soon as it has been pulled.
    return pod.ended is not None
