"""Tells each node that is getting a model which others in the namespace have it, are getting it, or have compiled it.

The containers decide among themselves which one reads the source, so lists that disagree for a moment do no harm.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.plan.weights.progress import is_starting, reported_download
from workerpool.plan.weights.requests import PeerPod, TellPeers
from workerpool.specs import weights

ALL_UP_TO = 9  # So many nodes that download together all know each other.
FIRST = 2  # Among more, all know the first few, which decide between them, and some at growing distances.
COMPLETE, COMPILED = 4, 3  # how many peers of each kind a node is told of


class Member(NamedTuple):
    """One node's copy of a model."""

    node: str
    created: float
    peer: PeerPod
    reads_source: bool
    answers: bool  # the operator
    runs: bool  # its `weights` container, as the kubelet says


def tell_peers(snapshot: Snapshot) -> Result:
    own = [pod for pod in (*snapshot.workers, *snapshot.other_pods) if _shares(pod)]
    # The pods of one node share what they are told.
    starting = {}
    for pod in sorted(own, key=lambda pod: (pod.created, pod.name), reverse=True):
        if _waits_for_weights(pod, snapshot):
            starting[pod.node, pod.record.entry, pod.group, pod.revision] = pod
    if not starting:
        return Result()

    pools = {**snapshot.cluster.pools_in(snapshot.pool.namespace), snapshot.pool: own}
    members = _members(pools.items(), {pod.record.entry for pod in starting.values()}, snapshot)
    ready = defaultdict(list)
    for pod in own:
        if pod.ready_since and pod.policy.is_engine:
            ready[pod.group, pod.revision, pod.index].append(pod)

    result = Result()
    for pod in starting.values():
        of_weights = _chosen(members[pod.record.entry], pod.node or "")
        compiled = _one_of_each_node(ready[pod.group, pod.revision, pod.index], pod)
        of_compiled = tuple(_peer(snapshot.pool, other, complete=True) for other in compiled)
        url = pod.url(names.WEIGHTS) or ""
        result.requests.append(TellPeers(pod.uid, url, weights.token(snapshot.pool), of_weights, of_compiled))
    return result


def _shares(pod: Worker) -> bool:
    if not pod.record.entry or names.WEIGHTS not in pod.record.ports or not pod.ip:
        return False
    if pod.stopped or pod.deleted_since:
        return False
    return pod.policy.is_engine or pod.component == names.WEIGHTS


def _waits_for_weights(pod: Worker, snapshot: Snapshot) -> bool:
    if pod.component != names.WEIGHTS:
        return is_starting(pod)
    download = reported_download(pod, snapshot)
    return not download or download.state != "Ready"


def _members(
    pools: Iterable[tuple[Pool, Sequence[Worker]]], entries: set[str | None], snapshot: Snapshot
) -> dict[str | None, list[Member]]:
    """For each entry of the cache, its nodes from the oldest."""
    found: dict[str | None, list[Member]] = defaultdict(list)
    for pool, pods in pools:
        for pod in pods:
            if pod.record.entry not in entries or not pod.node or not _shares(pod):
                continue
            download = reported_download(pod, snapshot)
            complete = not _waits_for_weights(pod, snapshot) or bool(download and download.state == "Ready")
            reads_source = bool(download and download.from_source)
            runs = names.WEIGHTS in dict(pod.sidecars_started)
            member = Member(pod.node, pod.created, _peer(pool, pod, complete), reads_source, bool(download), runs)
            found[pod.record.entry].append(member)
    return {entry: _by_node(members) for entry, members in found.items()}


def _by_node(members: Iterable[Member]) -> list[Member]:
    """Any pod that listens offers all that its node has, so the one that is likeliest to listen speaks for it."""
    by_node: dict[str, Member] = {}
    for member in sorted(members, key=lambda member: (member.created, member.peer.uid)):
        earlier = by_node.get(member.node, member)
        best = max(earlier, member, key=lambda each: (each.peer.complete, each.answers, each.runs))
        by_node[member.node] = best._replace(
            created=earlier.created, reads_source=member.reads_source or earlier.reads_source
        )
    return list(by_node.values())


def _chosen(members: Sequence[Member], node: str) -> tuple[PeerPod, ...]:
    arriving = [member for member in members if not member.peer.complete or member.node == node]
    complete = [member for member in reversed(members) if member.peer.complete and member.node != node]
    place = next((index for index, member in enumerate(arriving) if member.node == node), 0)

    # The newest is known to all, and the others share the load.
    chosen = complete[:1] + _rotated(complete[1:], place * (COMPLETE - 1))[: COMPLETE - 1]
    if len(arriving) <= ALL_UP_TO:
        chosen += arriving
    else:
        chosen += arriving[:FIRST]
        chosen += [member for member in arriving if member.reads_source][:FIRST]
        chosen += [arriving[place - 2**power] for power in range((len(arriving) - 1).bit_length())]
    return tuple(dict.fromkeys(member.peer for member in chosen if member.node != node))


def _rotated(members: list[Member], steps: int) -> list[Member]:
    steps %= len(members) or 1
    return members[steps:] + members[:steps]


def _one_of_each_node(ready: Sequence[Worker], starting: Worker) -> list[Worker]:
    by_node = {pod.node: pod for pod in ready if pod.node != starting.node}
    pods = list(by_node.values())
    first = starting.cell % (len(pods) or 1)
    return (pods[first:] + pods[:first])[:COMPILED]


def _peer(pool: Pool, pod: Worker, complete: bool) -> PeerPod:
    return PeerPod(pod.uid, pod.url(names.WEIGHTS) or "", weights.token(pool), complete)
