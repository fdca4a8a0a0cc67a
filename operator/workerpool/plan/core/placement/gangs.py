"""Cells of several workers without a gang scheduler. The default scheduler places their pods one at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.lifecycle import retries
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, cell_of
from workerpool.plan.core.observed.snapshot import Snapshot, Unplaced, Worker
from workerpool.plan.core.placement.node_capacity import NodeCapacity
from workerpool.plan.core.result import Deadline, Output

DOMAIN_SECONDS = 5
DEADLOCK_SECONDS = 20
YIELD_SECONDS = 15  # long enough for the other cell's pods to be tried again


def demand(cell: Cell, capacity: NodeCapacity) -> Unplaced:
    """What the cell's waiting pods ask of a node. Members that are placed have settled its topology domain."""
    asked, key = _asked(cell), cell.leader.record.topology_key
    placed = next((capacity.nodes[w.node] for w in cell.workers if w.node and w.node in capacity.nodes), None)
    return _in_domain(asked, key, placed.labels.get(key, "")) if key and placed else asked


def move_half_placed_cells(
    waiting: Sequence[Cell], capacity: NodeCapacity, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    """Moves a cell to a topology domain that has room for all of it, or out of the way of an older cell."""
    holding = []
    for cell in (cell for cell in waiting if cell.whole and len(cell.workers) > 1 and not cell.leader.record.gang):
        yield Deadline(due := _asked(cell).since + DOMAIN_SECONDS)
        may_move = snapshot.now >= due and retries.may_move(cell, memory, snapshot.now)
        if may_move and (found := _better_domain(cell, capacity)):
            domain, nodes = found
            capacity.claim_all(cell.workers, nodes)
            yield from retries.move(cell, memory, snapshot.now, starts=cell.starts, domain=domain)
            where = f"{cell.leader.record.topology_key}={domain}"
            message = f"the cell of pod {cell.leader.name} moves to {where}, which has room for all of it"
            yield RecordEvent("CellMoved", message, warning=False)
        elif _is_half_placed(cell):
            holding.append(cell)
    if holding:
        yield from _break_deadlock(holding, capacity, memory, snapshot)


def _asked(cell: Cell) -> Unplaced:
    return next(worker.unplaced for worker in cell.workers if worker.unplaced)


def _in_domain(asked: Unplaced, key: str, domain: str) -> Unplaced:
    return replace(asked, node_selector={**asked.node_selector, key: domain})


def _is_half_placed(cell: Cell) -> bool:
    return cell.whole and not cell.leaving and 0 < len(cell.unplaced) < len(cell.workers)


def _better_domain(cell: Cell, capacity: NodeCapacity) -> tuple[str, list[str]] | None:
    """Another domain and the nodes in it that would take the whole cell, if its own domain has no room."""
    key, here, asked = cell.leader.record.topology_key, demand(cell, capacity), _asked(cell)
    users_choice = key in asked.node_selector and not cell.leader.record.domain
    if not key or key not in here.node_selector or users_choice or capacity.nodes_for(cell.unplaced, here):
        return None
    domains = {node.labels[key] for node in capacity.nodes.values() if key in node.labels}
    for domain in sorted(domains - {here.node_selector[key]}):
        if nodes := capacity.nodes_for(cell.workers, _in_domain(asked, key, domain)):
            return domain, nodes
    return None


def _break_deadlock(
    own: Sequence[Cell], capacity: NodeCapacity, memory: Memory, snapshot: Snapshot
) -> Iterator[Output]:
    """Finds the oldest half-placed cell that others keep from completing, and gives up those that are in its way.

    Every pool works this out from the same pods, and gives up only its own cells.
    """
    halves = _half_placed_cells_of_all_pools(snapshot)
    for oldest in halves:
        asked, others = demand(oldest, capacity), [other for other in halves if other is not oldest]
        yield Deadline(due := asked.since + DEADLOCK_SECONDS)
        if snapshot.now < due or capacity.nodes_for(oldest.unplaced, asked):
            return
        if nodes := capacity.without(w for other in others for w in other.workers).nodes_for(oldest.unplaced, asked):
            for cell in own:
                if cell.leader.uid != oldest.leader.uid and any(worker.node in nodes for worker in cell.workers):
                    yield from retries.move(cell, memory, snapshot.now, wait=YIELD_SECONDS)
                    message = f"the half-placed cell of pod {cell.leader.name} gives its nodes up to that of"
                    yield RecordEvent("CellYielded", f"{message} {oldest.leader.name}", warning=False)
            return


def _half_placed_cells_of_all_pools(snapshot: Snapshot) -> list[Cell]:
    """They come oldest first."""
    members: defaultdict[tuple[str, str], list[Worker]] = defaultdict(list)
    for worker in snapshot.cluster.workers():
        if worker.record.cell_size > 1 and not worker.record.gang:
            members[worker.owner, worker.cell_id].append(worker)
    cells = (cell_of(sorted(workers, key=lambda worker: worker.index)) for workers in members.values())
    return sorted(filter(_is_half_placed, cells), key=lambda cell: (cell.leader.created, cell.leader.cell_id))
