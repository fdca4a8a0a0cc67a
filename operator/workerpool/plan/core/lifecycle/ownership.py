"""Which pods are the pool's workers, and putting right what someone has changed in their metadata.

A pod's identity is the labels and the record that it was created with. The operator never changes them, and the status
holds a checksum of them, so any difference is someone else's edit.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from workerpool.api import names
from workerpool.api.record import Record
from workerpool.api.status import Allocation
from workerpool.plan.core.actions import AdoptPod, Delete, RestoreIdentity
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed import identity, parse
from workerpool.plan.core.observed.identity import Identity
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Output
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def claim_pods(
    blueprint: Blueprint | None, memory: Memory, snapshot: Snapshot
) -> tuple[list[Worker], Sequence[Output]]:
    """Returns the workers as they will be once the actions are done. A copy made for debugging is ignored."""
    workers, outputs = [], list[Output]()
    allocations = {allocation.worker: allocation for allocation in memory.allocations}
    for pod in snapshot.workers:
        last = allocations.get(pod.name)
        last = last if last and last.uid in (None, pod.uid) else None
        if pod.readable and not _was_edited(pod, last):
            worker = pod
        elif blueprint and (original := _original_identity(pod, last, blueprint, snapshot)):
            worker = parse.with_identity(pod, original)
            outputs.append(RestoreIdentity(pod, original))
        elif pod.readable:
            worker = pod
        else:
            if blueprint and last and not pod.deleted_since:
                outputs.append(Delete([pod], "its labels cannot be read, and its group has left the spec"))
            continue
        workers.append(worker)
        if worker.owner != snapshot.pool.uid and not worker.deleted_since:
            group = blueprint.groups.get(worker.group) if blueprint else None
            outputs.append(AdoptPod(worker, group.generated_secrets if group else ()))
    return workers, outputs


def _was_edited(pod: Worker, last: Allocation | None) -> bool:
    if not last or not last.checksum:  # The first format of the status has none.
        return False
    return (last.checksum, last.cell_id) != (pod.allocation.checksum, pod.allocation.cell_id)


def _original_identity(
    pod: Worker, last: Allocation | None, blueprint: Blueprint, snapshot: Snapshot
) -> Identity | None:
    """None if the pod's name is not one that a group of the spec gives."""
    if not (place := _place_by_name(pod.name, blueprint)):
        return None
    group, cell, index = place
    in_range = (
        run.start for run in pod.host_ports if any(run.start in ports for ports in snapshot.cluster.port_ranges)
    )
    start = last.start if last else next(in_range, None)
    cell_id = (last and last.cell_id) or pod.cell_id or names.cell_id(snapshot.pool, group.name, cell, pod.uid)
    rebuilt = identity.of(sample_pod(blueprint, group, snapshot, cell_id, start, cell, index)["metadata"])
    found = {**pod.identity, names.CELL_ID: cell_id}
    for candidate in _mixtures(found, rebuilt):
        if last and identity.checksum(candidate) == last.checksum:
            return candidate

    # What was lost is not what the spec gives today. The name says where the pod belongs and the status has its ports.
    # Without its revision it counts as outdated, and is replaced like any other outdated cell.
    record = identity.record(found)
    if not record or (last and (record.start, record.count, record.ports) != (last.start, last.count, last.ports)):
        ports = last.model_dump(include={"start", "count", "ports"}, by_alias=False) if last else {}
        record = Record.model_validate_json(rebuilt[names.RECORD]).model_copy(update=ports)
    return {
        **rebuilt,
        **{key: found[key] for key in (names.GENERATION,) if key in found},
        names.REVISION: found.get(names.REVISION, "unknown"),
        names.RECORD: record.model_dump_json(exclude_defaults=True),
    }


def _place_by_name(name: str, blueprint: Blueprint) -> tuple[GroupSpec, int, int] | None:
    if not (numbers := re.search(r"-(\d+)-(\d+)$", name)):
        return None
    cell, index = int(numbers[1]), int(numbers[2])
    named = (group for group in blueprint.groups.values() if names.pod(blueprint.pool, group.name, cell, index) == name)
    return next(((group, cell, index) for group in named), None)


def _mixtures(found: Identity, rebuilt: Identity) -> Iterator[Identity]:
    """Every mix of the values found on a pod and those that the spec gives today, with the fewest changes first."""
    differing = [key for key in identity.KEYS if found.get(key) != rebuilt.get(key)]
    for count in range(len(differing) + 1):
        for taken in combinations(differing, count):
            sources = ((key, rebuilt if key in taken else found) for key in identity.KEYS)
            yield {key: source[key] for key, source in sources if key in source}
