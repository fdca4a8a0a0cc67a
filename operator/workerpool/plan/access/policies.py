"""Keeps each guard's policy in step with the spec and with the addresses of the pool's pods."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.guard import AccessPolicy
from workerpool.manifests import guard
from workerpool.plan.core.actions import Annotate, RestoreMetadata
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint


def is_trainer(pod: Worker) -> bool:
    """Whether it is a Ray node or one of `workers`."""
    return not pod.model


def lacks_guard(pod: Worker) -> bool:
    """A follower serves nothing but health and metrics."""
    return bool(pod.model) and pod.index == 0 and not pod.guard and not pod.stopped


def keep_policies(blueprint: Blueprint, cells: Cells, endpoint_is_updating: bool) -> Result:
    pods = [worker for cell in every(cells) for worker in cell.workers if not worker.stopped]
    of_pool = _of_pool(blueprint, pods, endpoint_is_updating)
    trusted = [pod for pod in pods if is_trainer(pod) or _calls_without_the_key(pod)]

    result = Result()
    texts: dict[tuple[bool, str], str] = {}
    for cell in every(cells):
        for pod in cell.workers:
            if not pod.guard or pod.stopped:
                continue
            kind = (pod.host_network, _peers_of(pod))
            if kind not in texts:
                texts[kind] = _policy(of_pool, pod, trusted, pods).to_json()
            result.add(_annotate(pod, cell, texts[kind]))
    return result


def _calls_without_the_key(pod: Worker) -> bool:
    """Only its guard can add the key to the calls of a router or a session server."""
    return lacks_guard(pod) and not pod.policy.is_engine


def _of_pool(blueprint: Blueprint, pods: Sequence[Worker], endpoint_is_updating: bool) -> AccessPolicy:
    """What all the pool's guards are told."""
    policy = guard.policy(blueprint.spec)
    if endpoint_is_updating and any(map(lacks_guard, pods)):  # Its replicas may be from before the pool had a key.
        policy = replace(policy, anonymous_inference=True)
    if any(map(_calls_without_the_key, pods)):
        policy = replace(policy, expects_trusted=True)
    return policy


def _peers_of(pod: Worker) -> str:
    """The model whose engines call this pod, if any do. Only a prefill engine's leader is called so."""
    if pod.record.role == "prefill" and pod.index == 0:
        return pod.model
    return ""


def _policy(of_pool: AccessPolicy, pod: Worker, trusted: Sequence[Worker], pods: Sequence[Worker]) -> AccessPolicy:
    model = _peers_of(pod)
    peers = [other for other in pods if model and other.model == model and other.policy.is_engine]
    if any(map(is_trainer, trusted)):  # After a trainer's pause, decode has prefill compute its requests again.
        trusted = [*trusted, *peers]
    return replace(of_pool, trusted=(*of_pool.trusted, *_seen_from(pod, trusted)), peers=_seen_from(pod, peers))


def _seen_from(pod: Worker, callers: Iterable[Worker]) -> tuple[str, ...]:
    """Most network plugins give a packet its node's address when it leaves the pod network for another node."""
    addresses = set()
    for caller in callers:
        addresses.add(caller.ip)
        if pod.host_network:
            addresses.add(caller.node_ip)
    return tuple(sorted(address for address in addresses if address))


def _annotate(pod: Worker, cell: Cell, policy: str) -> Result:
    assert pod.guard
    changes = {}
    if pod.guard.policy != policy:
        changes[names.ACCESS] = policy

    addresses = _addresses_of(cell)
    if addresses and pod.guard.cell_addresses not in (None, addresses):
        changes[names.CELL_ADDRESSES] = addresses

    result = Result()
    if changes:
        result.actions.append(Annotate(pod, changes))
    if not pod.guard.labelled:
        result.actions.append(RestoreMetadata(pod, {("labels", names.GUARDED): "true"}))
    return result


def _addresses_of(cell: Cell) -> str:
    """It is empty until every member has one."""
    addresses = {worker.ip or "" for worker in cell.workers}
    if not cell.whole or "" in addresses:
        return ""
    return ",".join(sorted(addresses))
