"""Which pods are the pool's workers, and putting right what someone has changed in their identity.

The status holds a checksum of each pod's identity. It shows that there has been an edit, and which repair is right.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.record import Record
from workerpool.api.status import Allocation
from workerpool.plan.core.actions import AdoptPod, Delete, RestoreIdentity
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed import identity, parse
from workerpool.plan.core.observed.identity import Identity
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint

# These depend on when a pod was made. The rest of its identity follows from its name and from the status.
DATED_KEYS = (names.REVISION, names.GENERATION, names.RECORD, names.HASH_VERSION)
UNKNOWN_REVISION = "unknown"


@dataclass(frozen=True)
class ClaimedPods:
    workers: list[Worker]  # as they will be once the actions are done
    result: Result


def claim_pods(blueprint: Blueprint | None, memory: Memory, snapshot: Snapshot) -> ClaimedPods:
    """A pod that cannot be read and is not in the status, such as a copy made for debugging, is ignored."""
    workers = []
    result = Result()
    allocations = {allocation.worker: allocation for allocation in memory.allocations}
    for pod in snapshot.workers:
        last = allocations.get(pod.name)
        if last and last.uid not in (None, pod.uid):
            last = None

        worker = pod
        if blueprint and not _is_intact(pod, last):
            worker = _repaired(pod, last, blueprint, snapshot)
        if worker is not pod:
            result.actions.append(RestoreIdentity(pod, worker.identity))

        if worker.readable:
            workers.append(worker)
        elif blueprint and last and not pod.deleted_since:
            result.actions.append(Delete([pod], "its labels cannot be read, and its group has left the spec"))

        if worker.readable and worker.owner != snapshot.pool.uid and not worker.deleted_since:
            result.actions.append(_adoption(worker, blueprint))
    return ClaimedPods(workers, result)


def _is_intact(pod: Worker, last: Allocation | None) -> bool:
    if not pod.readable:
        return False
    if not last or not last.checksum:  # The first format of the status has none.
        return True
    return last.checksum == pod.allocation.checksum and last.cell_id == pod.allocation.cell_id


def _adoption(worker: Worker, blueprint: Blueprint | None) -> AdoptPod:
    if blueprint and worker.group in blueprint.groups:
        return AdoptPod(worker, blueprint.groups[worker.group].generated_secrets)
    return AdoptPod(worker)


def _repaired(pod: Worker, last: Allocation | None, blueprint: Blueprint, snapshot: Snapshot) -> Worker:
    """The pod itself, if nothing better is known."""
    rebuilt = _rebuilt_identity(pod, last, blueprint, snapshot)
    if not rebuilt:
        return pod
    original = _proven_identity(pod, last, rebuilt) or _likely_identity(pod, last, rebuilt)
    if original == pod.identity:
        return pod
    return parse.with_identity(pod, original)


def _rebuilt_identity(
    pod: Worker, last: Allocation | None, blueprint: Blueprint, snapshot: Snapshot
) -> Identity | None:
    """What the spec would give a pod of this name today. None if none of its groups gives that name."""
    numbers = re.search(r"-(\d+)-(\d+)$", pod.name)
    if not numbers:
        return None
    cell = int(numbers[1])
    index = int(numbers[2])

    for group in blueprint.groups.values():
        if names.pod(blueprint.pool, group.name, cell, index) != pod.name:
            continue
        cell_id = (last and last.cell_id) or pod.cell_id or names.cell_id(snapshot.pool, group.name, cell, pod.uid)
        start = last.start if last else _first_port_in_range(pod, snapshot)
        sample = sample_pod(blueprint, group, snapshot, cell_id, start, cell, index)
        return identity.of(sample["metadata"])
    return None


def _first_port_in_range(pod: Worker, snapshot: Snapshot) -> int | None:
    for run in pod.host_ports:
        if any(run.start in ports for ports in snapshot.cluster.port_ranges):
            return run.start
    return None


def _proven_identity(pod: Worker, last: Allocation | None, rebuilt: Identity) -> Identity | None:
    if not last:
        return None
    for candidate in _candidates(pod.identity, rebuilt):
        if identity.checksum(candidate) == last.checksum:
            return candidate
    return None


def _candidates(found: Identity, rebuilt: Identity) -> Iterator[Identity]:
    """Each dated key is right as it is on the pod, or else may be what the spec gives today. That makes 16 at most."""
    choices = [(found.get(key), rebuilt.get(key)) for key in DATED_KEYS]
    for values in itertools.product(*choices):
        candidate = {**rebuilt, **dict(zip(DATED_KEYS, values, strict=True))}
        yield {key: value for key, value in candidate.items() if value is not None}


def _likely_identity(pod: Worker, last: Allocation | None, rebuilt: Identity) -> Identity:
    """What was lost is not what the spec gives today, or the pod has been stamped since its checksum was taken.

    It keeps the dated keys that it has. Without its revision it is outdated, and is replaced like any such cell.
    """
    likely = {key: value for key, value in rebuilt.items() if key not in DATED_KEYS}
    likely[names.REVISION] = pod.revision or UNKNOWN_REVISION
    likely[names.RECORD] = _likely_record(pod, last, rebuilt)
    if names.HASH_VERSION in pod.identity:
        likely[names.HASH_VERSION] = pod.identity[names.HASH_VERSION]
    if pod.generation:
        likely[names.GENERATION] = pod.generation
    elif not pod.readable and names.GENERATION in rebuilt:
        likely[names.GENERATION] = rebuilt[names.GENERATION]
    return likely


def _likely_record(pod: Worker, last: Allocation | None, rebuilt: Identity) -> str:
    """The pod's own if it agrees with the status on the ports, and otherwise today's with the ports of the status."""
    ports = {}
    if last:
        ports = last.model_dump(include={"start", "count", "ports"}, by_alias=False)

    own = identity.record(pod.identity)
    if own and all(getattr(own, field) == value for field, value in ports.items()):
        return pod.identity[names.RECORD]
    record = Record.model_validate_json(rebuilt[names.RECORD]).model_copy(update=ports)
    return record.model_dump_json(exclude_defaults=True)
