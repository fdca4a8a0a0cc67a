"""The status that a pass ends with: the conditions, the counts, each pod's ports and the pool's memory."""

from collections.abc import Collection, Sequence
from operator import attrgetter

from workerpool.api import names
from workerpool.api.status import Condition, Endpoint, GroupStatus, PoolStatus
from workerpool.manifests import service
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory, status_fields
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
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
    group_names = (*blueprint.groups, *sorted(cells.keys() - blueprint.groups.keys()))
    ready = sum(worker.ready_since is not None and not worker.deleted_since for worker in snapshot.workers)
    return _status(
        conditions,
        memory,
        snapshot,
        replicas=_replicas(desired, cells),
        selector=_selector(desired),
        workers=f"{ready}/{sum(wanted_cells(group, desired) * group.cell_size for group in desired.groups.values())}",
        groups=[_group_status(name, cells.get(name, {}).values(), desired, memory) for name in group_names],
        endpoints=[*([endpoint] if endpoint else []), *service.endpoints(blueprint)],
    )


def partial_status(cells: Cells, conditions: Sequence[Condition], memory: Memory, snapshot: Snapshot) -> PoolStatus:
    """Without a valid spec the cells are counted again, and what only a spec can tell stays as it was."""

    def recounted(group: GroupStatus) -> GroupStatus:
        its = cells.get(group.name, {}).values()
        return group.model_copy(update={"replicas": len(its), "ready_replicas": sum(cell.ready for cell in its)})

    return _status(conditions, memory, snapshot, groups=[recounted(group) for group in snapshot.status.groups])


def _status(conditions: Sequence[Condition], memory: Memory, snapshot: Snapshot, **counts: object) -> PoolStatus:
    return snapshot.status.model_copy(
        update={
            "observed_generation": snapshot.pool_generation,
            "conditions": list(conditions),
            "allocations": [w.allocation for w in sorted(snapshot.workers, key=attrgetter("group", "cell", "index"))],
            "port_range": ranges.show(snapshot.cluster.port_ranges),
            **status_fields(memory),
            **counts,
        }
    )


def _group_status(name: str, cells: Collection[Cell], desired: Desired, memory: Memory) -> GroupStatus:
    group = desired.groups.get(name)
    return GroupStatus(
        name=name,
        desired_replicas=group.cells if group else 0,
        replicas=len(cells),
        ready_replicas=sum(cell.ready for cell in cells),
        updated_replicas=sum(cell.is_current(group) for cell in cells if not cell.leaving) if group else 0,
        started=(name in memory.started and not desired.stopped) or bool(group and cells),
        last_failure=memory.failures.get(name),
        change=memory.changes.get(name),
    )


def _cells_per_replica(desired: Desired) -> dict[str, int]:
    """The groups that `spec.replicas` multiplies, engines first, each with its own `replicas`."""
    own_groups = (group for group in desired.blueprint.groups.values() if group.track == "stable")
    scaled = (group for group in own_groups if group.scales_with_pool)
    return {group.name: own for group in scaled if (own := getattr(group.settings.group, "replicas", 1))}


def _replicas(desired: Desired, cells: Cells) -> int:
    """How many whole multiples exist of every group that `spec.replicas` multiplies."""
    multiples = (len(staying(cells, name)) // own for name, own in _cells_per_replica(desired).items())
    return 0 if desired.stopped else min(multiples, default=desired.blueprint.spec.replicas)


def _selector(desired: Desired) -> str:
    """Matches one leader for each of the pool's replicas, since an HPA multiplies by the number of pods that match."""
    blueprint, scaled = desired.blueprint, _cells_per_replica(desired)
    engines = [group.name for group in blueprint.groups.values() if group.policy.is_engine]
    name, own = next(iter(scaled.items()), (None, 1))
    terms = [f"{names.POOL}={blueprint.pool.name}"]
    if name and (engines or list(blueprint.groups)) != [name]:
        terms.append(f"{names.GROUP_NAME}={name}")
    elif engines:
        terms.append(f"{names.COMPONENT}=engine")
    if name and own > 1:
        firsts = range(0, max(1, blueprint.groups[name].cells), own)
        terms.append(f"{names.CELL} in ({','.join(map(str, firsts))})")
    return ",".join([*terms, f"{names.WORKER}=0"])
