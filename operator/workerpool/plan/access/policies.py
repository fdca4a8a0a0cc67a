"""Keeps each guard's policy in step with the spec and with the addresses of the pool's pods."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.guard import AccessPolicy
from workerpool.manifests import guard
from workerpool.plan.core.actions import Annotate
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
    of_spec = guard.policy(blueprint.spec)
    unguarded = [pod for pod in pods if lacks_guard(pod)]
    if unguarded and endpoint_is_updating:  # Its replicas may be from before the pool had a key to give them.
        of_spec = replace(of_spec, anonymous_inference=True)

    # A router or session server without a guard cannot send the key.
    keyless = [pod for pod in unguarded if not pod.policy.is_engine]
    trusted = [*filter(is_trainer, pods), *keyless]
    if keyless:
        of_spec = replace(of_spec, expects_trusted=True)

    result = Result()
    texts: dict[tuple[bool, str], str] = {}
    for cell in every(cells):
        for pod in cell.workers:
            if not pod.guard or pod.stopped:
                continue
            kind = (pod.host_network, _peers_of(pod))
            if kind not in texts:
                texts[kind] = _policy(of_spec, pod, trusted, pods).to_json()
            result.add(_annotate(pod, cell, texts[kind]))
    return result


def _peers_of(pod: Worker) -> str:
    """The model whose engines call this pod, if any do. Only a prefill engine's leader is called so."""
    if pod.record.role == "prefill" and pod.index == 0:
        return pod.model
    return ""


def _policy(of_spec: AccessPolicy, pod: Worker, trusted: Sequence[Worker], pods: Sequence[Worker]) -> AccessPolicy:
    model = _peers_of(pod)
    peers = [other for other in pods if model and other.model == model and other.policy.is_engine]
    if any(map(is_trainer, trusted)):  # After a trainer's pause, decode has prefill compute its requests again.
        trusted = [*trusted, *peers]
    return replace(of_spec, trusted=(*of_spec.trusted, *_seen_from(pod, trusted)), peers=_seen_from(pod, peers))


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

    awaits_addresses = pod.guard.cell_addresses == ""
    if awaits_addresses and cell.whole and all(worker.ip for worker in cell.workers):
        changes[names.CELL_ADDRESSES] = ",".join(sorted({worker.ip for worker in cell.workers if worker.ip}))

    if not changes:
        return Result()
    return Result(actions=[Annotate(pod, changes)])
