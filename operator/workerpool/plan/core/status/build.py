"""The status that a pass ends with: the conditions, the counts, each pod's ports and the pool's memory."""

from collections.abc import Sequence
from operator import attrgetter

from workerpool.api.status import Condition, Endpoint, GroupStatus, PoolStatus
from workerpool.manifests import service
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory, status_fields
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.status import scale
from workerpool.plan.core.status.progress import wanted_cells
from workerpool.ports import ranges


def full_status(
    desired: Desired,
    cells: Cells,
    endpoint: Endpoint | None,
    conditions: Sequence[Condition],
    memory: Memory,
    snapshot: Snapshot,
) -> PoolStatus:
    blueprint = desired.blueprint
    removed = sorted(cells.keys() - blueprint.groups.keys())
    groups = [_group_status(name, cells, desired, memory) for name in [*blueprint.groups, *removed]]

    endpoints = []
    if endpoint:
        endpoints.append(endpoint)
    endpoints += service.endpoints(blueprint)

    return _status(
        conditions,
        memory,
        snapshot,
        replicas=scale.replicas(desired, cells),
        selector=scale.selector(desired),
        workers=_ready_workers(desired, snapshot),
        groups=groups,
        endpoints=endpoints,
    )


def partial_status(cells: Cells, conditions: Sequence[Condition], memory: Memory, snapshot: Snapshot) -> PoolStatus:
    """Without a valid spec the cells are counted again, and what only a spec can tell stays as it was."""
    groups = []
    for group in snapshot.status.groups:
        members = cells.get(group.name, {}).values()
        ready = sum(cell.ready for cell in members)
        groups.append(group.model_copy(update={"replicas": len(members), "ready_replicas": ready}))
    return _status(conditions, memory, snapshot, groups=groups)


def _status(conditions: Sequence[Condition], memory: Memory, snapshot: Snapshot, **counts: object) -> PoolStatus:
    workers = sorted(snapshot.workers, key=attrgetter("group", "cell", "index"))
    fields = {
        "observed_generation": snapshot.pool_generation,
        "conditions": list(conditions),
        "allocations": [worker.allocation for worker in workers],
        "port_range": ranges.show(snapshot.cluster.port_ranges),
        **status_fields(memory),
        **counts,
    }
    return snapshot.status.model_copy(update=fields)


def _ready_workers(desired: Desired, snapshot: Snapshot) -> str:
    ready = sum(worker.ready_since is not None and not worker.deleted_since for worker in snapshot.workers)
    wanted = sum(wanted_cells(group, desired) * group.cell_size for group in desired.groups.values())
    return f"{ready}/{wanted}"


def _group_status(name: str, cells: Cells, desired: Desired, memory: Memory) -> GroupStatus:
    members = cells.get(name, {}).values()
    started = name in memory.started and not desired.stopped
    wanted = 0
    updated = 0

    group = desired.groups.get(name)
    if group:
        started = started or bool(members)
        wanted = group.cells
        updated = sum(cell.is_current(group) for cell in staying(cells, name))

    return GroupStatus(
        name=name,
        desired_replicas=wanted,
        replicas=len(members),
        ready_replicas=sum(cell.ready for cell in members),
        updated_replicas=updated,
        started=started,
        last_failure=memory.failures.get(name),
        change=memory.changes.get(name),
    )
