"""Pods that the scheduler cannot place: choose another block if that would help, and otherwise say what would.

The scheduler's message cannot tell. It checks ports before resources, so a full node too has "no free ports".
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from workerpool.api.status import Quarantine, Retry, SchedulingProblem, seconds
from workerpool.manifests.pod import avoided
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes, retries
from workerpool.plan.core.lifecycle.blocks import quarantine_of_all_pools
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.placement import gangs
from workerpool.plan.core.placement.node_capacity import NodeCapacity, node_capacity
from workerpool.plan.core.placement.port_conflicts import ConflictResolver
from workerpool.plan.core.requests import ListNodes
from workerpool.plan.core.result import Deadline, Output, Result, Waiting

GRACE_SECONDS = 5  # before a pod is reported, since other pods may be on their way out
DOUBT_SECONDS = 15  # for which a pod that seems to fit is believed to
SCHEDULER_SECONDS = 10  # that the scheduler is given to try a new pod


def place(
    desired: Desired,
    cells: Cells,
    retired: Collection[CellKey],
    created: Result,
    memory: Memory,
    snapshot: Snapshot,
) -> Iterator[Output]:
    starting = (cell for cell in every(cells) if not cell.ready and not cell.leaving and cell.key not in retired)
    pending = [cell for cell in starting if any(not worker.node for worker in cell.workers)]
    if pending and pending[0].leader.gated:
        yield Waiting(f"pod {pending[0].leader.name} waits for admission")
    if not (waiting := sorted((cell for cell in pending if cell.unplaced), key=lambda cell: cell.leader.created)):
        return
    yield from _look_at_the_nodes(waiting, pending, created, desired, memory, snapshot)
    for cell in (cell for cell in waiting if cell.unplaced[0].record.avoided):
        yield Deadline(due := _unschedulable_since(cell) + GRACE_SECONDS)
        yield from failing_nodes.give_in(cell.unplaced[0], memory) if snapshot.now >= due else ()
    spare = desired.can_spare(cells)  # Whatever makes them elastic reports these.
    needed = [cell for cell in waiting if cell.leader.group not in spare]
    yield from _wait_for_a_node(needed, desired.blueprint.spec.scheduling_deadline_seconds, snapshot.now)


def _look_at_the_nodes(
    waiting: Sequence[Cell],
    pending: Sequence[Cell],
    created: Result,
    desired: Desired,
    memory: Memory,
    snapshot: Snapshot,
) -> Iterator[Output]:
    yield (request := ListNodes(frozenset(worker.uid for cell in waiting for worker in cell.unplaced)))
    if (nodes := snapshot.report(request)) is None:  # Until the nodes have been listed, the last finding stands.
        if last := memory.scheduling_problem:
            yield Problem(last.reason, last.message)
        return

    # Until the scheduler has tried every pod, free room is not really free, and nothing is moved into it.
    yield Deadline(all_tried := _all_tried_by(pending, memory, snapshot))
    may_move = snapshot.now >= all_tried and not created.actions
    capacity = node_capacity(nodes, snapshot.cluster.workers())
    moves = list(gangs.move_half_placed_cells(waiting, capacity, memory, snapshot)) if may_move else []
    yield from moves
    moved = {(move.group, move.cell) for move in moves if isinstance(move, Retry)}
    yield from _move_or_report(
        [c for c in waiting if c.key not in moved], may_move, capacity, desired, memory, snapshot
    )


def to_remember(placed: Result) -> SchedulingProblem | None:
    """The finding of `place` that stands while the nodes are listed again."""
    about_ports = (problem for problem in placed.problems if problem.reason != "Unschedulable")
    return next((SchedulingProblem(reason=problem.reason, message=problem.message) for problem in about_ports), None)


def _all_tried_by(pending: Sequence[Cell], memory: Memory, snapshot: Snapshot) -> float:
    untried = [w.created for cell in pending for w in cell.workers if not (w.node or w.unplaced or w.gated)]
    present = {(worker.group, worker.cell) for worker in snapshot.workers if not worker.deleted_since}
    coming = (
        retry for key, retry in memory.retries.items() if key not in present and retry.group not in snapshot.refusals
    )
    moving = [seconds(retry.not_before) for retry in coming if retry.moves]
    return max((*untried, *moving), default=0) + SCHEDULER_SECONDS


def _move_or_report(
    waiting: Sequence[Cell],
    may_move: bool,
    capacity: NodeCapacity,
    desired: Desired,
    memory: Memory,
    snapshot: Snapshot,
) -> Iterator[Output]:
    # Pods that fit as they are claim their room first, so that no other is moved for room that they will take.
    blocked = set()
    for cell in waiting:
        demand = gangs.demand(cell, capacity)
        # The scheduler knows rules that are not modelled here, so what seems to fit is believed only for a while.
        yield Deadline(doubted := demand.since + DOUBT_SECONDS)
        believed = "free ports" not in demand.message or snapshot.now < doubted
        if believed and (nodes := capacity.nodes_for(cell.unplaced, demand)):
            capacity.claim_all(cell.unplaced, nodes)
        elif cell.whole:
            blocked.add(cell.key)

    avoiding = any(worker.record.avoided for cell in waiting for worker in cell.unplaced)
    quarantine = quarantine_of_all_pools(memory, snapshot) if avoiding else []
    yield from (Deadline(seconds(entry.until)) for entry in quarantine)
    resolver = ConflictResolver(capacity, memory, snapshot)
    for cell in waiting:
        if may_move and _avoids_a_node_needlessly(cell, quarantine, memory):
            yield from retries.move(cell, memory, snapshot.now)
            continue
        group, first = desired.groups[cell.leader.group], cell.unplaced[0]
        outcome = resolver.choose(group, cell, gangs.demand(cell, capacity)) if cell.key in blocked else {}
        if outcome and not isinstance(outcome, Problem) and may_move and retries.may_move(cell, memory, snapshot.now):
            yield from _move_to_blocks(cell, outcome, memory, snapshot.now)
            continue
        problem = outcome if isinstance(outcome, Problem) else _port_in_quarantine(first, quarantine)
        if problem and (first.record.avoided or snapshot.now >= _unschedulable_since(cell) + GRACE_SECONDS):
            yield problem


def _avoids_a_node_needlessly(cell: Cell, quarantine: Sequence[Quarantine], memory: Memory) -> bool:
    """Whether a port's quarantine, or the avoidance of a node, has ended since the pod was made."""
    failing = failing_nodes.avoided_by(*cell.key, memory)
    return any(set(w.record.avoided) - {*avoided(quarantine, w.host_ports), *failing} for w in cell.unplaced)


def _move_to_blocks(cell: Cell, starts: Mapping[str, int], memory: Memory, now: float) -> Iterator[Output]:
    yield from retries.move(cell, memory, now, starts={**cell.starts, **starts}, domain=cell.leader.record.domain)
    name, start = next(iter(starts.items()))
    message = f"pod {name} moves to the block at {start}: its own is taken on the nodes that have room"
    yield RecordEvent("Reallocated", message, warning=False)


def _port_in_quarantine(worker: Worker, quarantine: Sequence[Quarantine]) -> Problem | None:
    busy = [entry for entry in quarantine if any(entry.port in run for run in worker.host_ports)]
    if not busy or not worker.record.avoided:
        return None
    cause = f"needs port {busy[0].port}, which a process outside Kubernetes holds on node {busy[0].node}"
    return Problem("PortConflict", f"pod {worker.name} {cause}, and fits no other node; stop that process")


def _unschedulable_since(cell: Cell) -> float:
    return min(worker.unplaced.since for worker in cell.workers if worker.unplaced)


def _wait_for_a_node(waiting: Sequence[Cell], deadline: int, now: float) -> Iterator[Output]:
    """A node may be on its way, so for a while a pod that fits nowhere is reported without stalling the pool."""
    for cell in waiting:
        since = _unschedulable_since(cell)
        yield from (Deadline(since + GRACE_SECONDS), Deadline(since + deadline))
        if now >= since + max(GRACE_SECONDS, deadline):
            yield _fits_no_node(cell.unplaced[0])
        elif now >= since + GRACE_SECONDS and cell is waiting[0]:
            yield Waiting(_fits_no_node(cell.unplaced[0]).message)


def _fits_no_node(worker: Worker) -> Problem:
    needs = ", ".join(f"{need:g} {name}" for name, need in worker.requests.items() if "/" in name)
    said = worker.unplaced.message.partition(" preemption:")[0] if worker.unplaced else ""
    return Problem(
        "Unschedulable",
        f"pod {worker.name} fits no node{f' (it needs {needs})' if needs else ''}; add nodes, ask for less, or check "
        f"its node selector and tolerations. The scheduler says: {said}",
    )
