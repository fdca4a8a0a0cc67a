"""Cells of several workers without a gang scheduler. The default scheduler places their pods one at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, cell_of
from workerpool.plan.core.observed.snapshot import Snapshot, Unplaced, Worker
from workerpool.plan.core.placement.node_capacity import NodeCapacity
from workerpool.plan.core.result import Result

DOMAIN_SECONDS = 5
DEADLOCK_SECONDS = 20
YIELD_SECONDS = 15  # long enough for the other cell's pods to be tried again


class DomainWithRoom(NamedTuple):
    name: str
    nodes: Sequence[str]  # one for each member of the cell


def demand(cell: Cell, capacity: NodeCapacity) -> Unplaced:
    """What the cell's waiting pods ask of a node. Members that are placed have settled its topology domain."""
    asked = _asked(cell)
    key = cell.leader.record.topology_key
    if not key:
        return asked

    for worker in cell.workers:
        if worker.node and worker.node in capacity.nodes:
            domain = capacity.nodes[worker.node].labels.get(key, "")
            return _in_domain(asked, key, domain)
    return asked


def move_half_placed_cells(
    waiting: Sequence[Cell], capacity: NodeCapacity, memory: Memory, snapshot: Snapshot
) -> Result:
    """Moves a cell to a topology domain that has room for all of it, or out of the way of an older cell."""
    result = Result()
    half_placed = []
    for cell in waiting:
        if not cell.whole or len(cell.workers) == 1 or cell.leader.record.gang:
            continue
        due = _asked(cell).since + DOMAIN_SECONDS
        result.deadlines.append(due)

        domain = None
        if snapshot.now >= due and retries.may_move(cell, memory, snapshot.now):
            domain = _better_domain(cell, capacity)

        if domain:
            capacity.claim_all(cell.workers, domain.nodes)
            result.add(_move_to_domain(cell, domain.name, memory, snapshot.now))
        elif _is_half_placed(cell):
            half_placed.append(cell)

    if half_placed:
        result.add(_break_deadlock(half_placed, capacity, memory, snapshot))
    return result


def _asked(cell: Cell) -> Unplaced:
    return next(worker.unplaced for worker in cell.workers if worker.unplaced)


def _in_domain(asked: Unplaced, key: str, domain: str) -> Unplaced:
    return replace(asked, node_selector={**asked.node_selector, key: domain})


def _is_half_placed(cell: Cell) -> bool:
    return cell.whole and not cell.leaving and 0 < len(cell.unplaced) < len(cell.workers)


def _better_domain(cell: Cell, capacity: NodeCapacity) -> DomainWithRoom | None:
    """Another domain that would take the whole cell, if its own has no room."""
    key = cell.leader.record.topology_key
    asked = _asked(cell)
    in_own_domain = demand(cell, capacity)
    if not key or key not in in_own_domain.node_selector:
        return None

    chosen_by_user = key in asked.node_selector and not cell.leader.record.domain
    if chosen_by_user or capacity.nodes_for(cell.unplaced, in_own_domain):
        return None

    domains = {node.labels[key] for node in capacity.nodes.values() if key in node.labels}
    domains.discard(in_own_domain.node_selector[key])
    for domain in sorted(domains):
        nodes = capacity.nodes_for(cell.workers, _in_domain(asked, key, domain))
        if nodes:
            return DomainWithRoom(domain, nodes)
    return None


def _move_to_domain(cell: Cell, domain: str, memory: Memory, now: float) -> Result:
    result = retries.move(cell, memory, now, starts=cell.starts, domain=domain)
    where = f"{cell.leader.record.topology_key}={domain}"
    message = f"the cell of pod {cell.leader.name} moves to {where}, which has room for all of it"
    result.actions.append(RecordEvent(reasons.CELL_MOVED, message, warning=False))
    return result


def _break_deadlock(own: Sequence[Cell], capacity: NodeCapacity, memory: Memory, snapshot: Snapshot) -> Result:
    """Finds the oldest half-placed cell that others keep from completing, and gives up those that are in its way.

    Every pool works this out from the same pods, and gives up only its own cells.
    """
    result = Result()
    half_placed = _half_placed_cells_of_all_pools(snapshot)
    for oldest in half_placed:
        asked = demand(oldest, capacity)
        due = asked.since + DEADLOCK_SECONDS
        result.deadlines.append(due)
        if snapshot.now < due or capacity.nodes_for(oldest.unplaced, asked):
            break

        rivals: list[Worker] = []
        for other in half_placed:
            if other is not oldest:
                rivals += other.workers

        nodes = capacity.without(rivals).nodes_for(oldest.unplaced, asked)
        if nodes:
            result.add(_make_way(oldest, nodes, own, memory, snapshot.now))
            break
    return result


def _make_way(oldest: Cell, nodes: Sequence[str], own: Sequence[Cell], memory: Memory, now: float) -> Result:
    """Gives up the pool's own cells on the nodes that the oldest needs."""
    result = Result()
    for cell in own:
        in_the_way = any(worker.node in nodes for worker in cell.workers)
        if not in_the_way or cell.leader.uid == oldest.leader.uid:
            continue
        result.add(retries.move(cell, memory, now, wait=YIELD_SECONDS))
        message = f"the half-placed cell of pod {cell.leader.name} gives its nodes up to that of {oldest.leader.name}"
        result.actions.append(RecordEvent(reasons.CELL_YIELDED, message, warning=False))
    return result


def _half_placed_cells_of_all_pools(snapshot: Snapshot) -> list[Cell]:
    """They come oldest first."""
    members: defaultdict[tuple[str, str], list[Worker]] = defaultdict(list)
    for worker in snapshot.cluster.workers():
        if worker.record.cell_size > 1 and not worker.record.gang:
            members[worker.owner, worker.cell_id].append(worker)

    half_placed = []
    for workers in members.values():
        cell = cell_of(sorted(workers, key=attrgetter("index")))
        if _is_half_placed(cell):
            half_placed.append(cell)
    return sorted(half_placed, key=attrgetter("leader.created", "leader.cell_id"))
