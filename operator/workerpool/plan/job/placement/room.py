"""Whether the nodes have room for all of a job. It is arithmetic on requests; the scheduler still chooses the nodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api.status import Claim, Placement
from workerpool.plan.core.observed.snapshot import Amounts, Node, Worker
from workerpool.plan.core.placement.eligibility import is_eligible
from workerpool.plan.core.placement.node_capacity import ROUNDING
from workerpool.plan.job.placement.demand import Shape, count_devices

ByNode = defaultdict[str, Counter[str]]


@dataclass(frozen=True)
class Need:
    group: str
    shape: Shape
    pods: int


@dataclass(frozen=True)
class Fit:
    taken: ByNode  # what the pods would take of each node
    left_over: Mapping[str, int]  # by group, the pods for which there is no room


def usage(workers: Iterable[Worker]) -> ByNode:
    used: ByNode = defaultdict(Counter)
    for worker in workers:
        if worker.node and not worker.stopped:
            used[worker.node].update(worker.requests)
    return used


def as_claims(*parts: ByNode) -> list[Claim]:
    total: ByNode = defaultdict(Counter)
    for part in parts:
        for node, amounts in part.items():
            total[node].update(amounts)
    return [Claim(node=node, requests=dict(total[node])) for node in sorted(total)]


def free_room(
    nodes: Sequence[Node], workers: Iterable[Worker], claimants: Mapping[str, Placement], gone: Collection[str]
) -> ByNode:
    """The nodes, less these workers and the jobs' claims. The pools whose UIDs are in `gone` take nothing."""
    by_pool = defaultdict[str, list[Worker]](list)
    for worker in workers:
        by_pool[worker.owner].append(worker)

    free: ByNode = defaultdict(Counter, {node.name: Counter(node.free) for node in nodes})
    for uid in {*by_pool, *claimants}.difference(gone):
        held = usage(by_pool[uid])
        claims = claimants[uid].claims if uid in claimants else []
        for claim in claims:
            held[claim.node] |= Counter(claim.requests)  # A job's pods lie within its claim, so the larger counts.
        for node, amounts in held.items():
            free[node].subtract(amounts)
    return free


def fit(needs: Sequence[Need], nodes: Sequence[Node], free: ByNode) -> Fit:
    """The largest pods come first, and each goes to the fullest node that has room."""
    left = {node.name: free[node.name].copy() for node in nodes}
    taken: ByNode = defaultdict(Counter)
    left_over = {}

    for need in sorted(needs, key=lambda need: need.shape.size, reverse=True):
        eligible = [node.name for node in nodes if is_eligible(node, need.shape.rules)]
        pods = need.pods
        for name in sorted(eligible, key=lambda name: (count_devices(left[name]), name)):
            count = min(pods, _how_many(need.shape.requests, left[name]))
            if not count:
                continue
            amounts = {resource: amount * count for resource, amount in need.shape.requests.items()}
            left[name].subtract(amounts)
            taken[name].update(amounts)
            pods -= count
        if pods:
            left_over[need.group] = pods
    return Fit(taken, left_over)


def _how_many(requests: Amounts, free: Counter[str]) -> int:
    counts = [free[resource] / amount for resource, amount in requests.items() if amount]
    return max(0, math.floor(min(counts) + ROUNDING))
