"""Pods that the scheduler cannot place: choose another block if that would help, and otherwise say what would.

The scheduler's message cannot tell. It checks ports before resources, so a full node too has "no free ports".
"""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from workerpool.api.status import Quarantine, SchedulingProblem, seconds
from workerpool.manifests.pod import avoided
from workerpool.plan.core import reasons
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
from workerpool.plan.core.result import Result, Waiting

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
) -> Result:
    result = Result()
    pending = _without_a_node(cells, retired)
    if pending and pending[0].leader.gated:
        result.waiting.append(Waiting(f"pod {pending[0].leader.name} waits for admission"))

    waiting = [cell for cell in pending if cell.unplaced]
    if not waiting:
        return result
    waiting.sort(key=attrgetter("leader.created"))

    result.add(_look_at_the_nodes(waiting, pending, created, desired, memory, snapshot))
    result.add(_take_back_avoided_nodes(waiting, memory, snapshot.now))

    spare = desired.can_spare(cells)  # Whatever makes them elastic reports these.
    needed = [cell for cell in waiting if cell.leader.group not in spare]
    result.add(_wait_for_a_node(needed, desired.blueprint.spec.scheduling_deadline_seconds, snapshot.now))
    return result


def to_remember(placed: Result) -> SchedulingProblem | None:
    """The finding of `place` that stands while the nodes are listed again."""
    for problem in placed.problems:
        if problem.reason != reasons.UNSCHEDULABLE:
            return SchedulingProblem(reason=problem.reason, message=problem.message)
    return None


def _without_a_node(cells: Cells, retired: Collection[CellKey]) -> list[Cell]:
    """The cells that stay and have a member without a node, whether or not the scheduler has tried it."""
    pending = []
    for cell in every(cells):
        if cell.ready or cell.leaving or cell.key in retired:
            continue
        if any(not worker.node for worker in cell.workers):
            pending.append(cell)
    return pending


def _look_at_the_nodes(
    waiting: Sequence[Cell],
    pending: Sequence[Cell],
    created: Result,
    desired: Desired,
    memory: Memory,
    snapshot: Snapshot,
) -> Result:
    list_nodes = ListNodes(frozenset(worker.uid for worker in _unplaced_workers(waiting)))
    result = Result(requests=[list_nodes])

    nodes = snapshot.report(list_nodes)
    if nodes is None:  # Until the nodes have been listed, the last finding stands.
        last = memory.scheduling_problem
        if last:
            result.problems.append(Problem(last.reason, last.message))
        return result

    # Until the scheduler has tried every pod, free room is not really free, and nothing is moved into it.
    all_tried_at = _all_tried_by(pending, memory, snapshot)
    result.deadlines.append(all_tried_at)
    may_move = snapshot.now >= all_tried_at and not created.actions

    capacity = node_capacity(nodes, snapshot.cluster.workers())
    if may_move:
        moves = gangs.move_half_placed_cells(waiting, capacity, memory, snapshot)
        result.add(moves)
        moved = {(retry.group, retry.cell) for retry in moves.retries}
        waiting = [cell for cell in waiting if cell.key not in moved]

    result.add(_move_or_report(waiting, may_move, capacity, desired, memory, snapshot))
    return result


def _unplaced_workers(cells: Sequence[Cell]) -> list[Worker]:
    workers = []
    for cell in cells:
        workers += cell.unplaced
    return workers


def _all_tried_by(pending: Sequence[Cell], memory: Memory, snapshot: Snapshot) -> float:
    """When the scheduler will have tried the newest pod, counting those of moved cells that are still to come."""
    newest = 0.0
    for cell in pending:
        for worker in cell.workers:
            if not (worker.node or worker.unplaced or worker.gated):
                newest = max(newest, worker.created)

    present = {(worker.group, worker.cell) for worker in snapshot.workers if not worker.deleted_since}
    for key, retry in memory.retries.items():
        if retry.moves and key not in present and retry.group not in snapshot.refusals:
            newest = max(newest, seconds(retry.not_before))
    return newest + SCHEDULER_SECONDS


def _move_or_report(
    waiting: Sequence[Cell],
    may_move: bool,
    capacity: NodeCapacity,
    desired: Desired,
    memory: Memory,
    snapshot: Snapshot,
) -> Result:
    now = snapshot.now
    blocked, result = _claim_room(waiting, capacity, now)

    quarantine = _relevant_quarantine(waiting, memory, snapshot)
    for entry in quarantine:
        result.deadlines.append(seconds(entry.until))

    resolver = ConflictResolver(capacity, memory, snapshot)
    for cell in waiting:
        if may_move and _avoids_a_node_needlessly(cell, quarantine, memory):
            result.add(retries.move(cell, memory, now))
            continue

        choice: Mapping[str, int] | Problem = {}
        if cell.key in blocked:
            group = desired.groups[cell.leader.group]
            choice = resolver.choose(group, cell, gangs.demand(cell, capacity))

        problem = None
        if isinstance(choice, Problem):
            problem = choice
        elif choice and may_move and retries.may_move(cell, memory, now):
            result.add(_move_to_blocks(cell, choice, memory, now))
        else:
            problem = _port_in_quarantine(cell.unplaced[0], quarantine)

        if problem and _is_time_to_report(cell, now):
            result.problems.append(problem)
    return result


def _claim_room(waiting: Sequence[Cell], capacity: NodeCapacity, now: float) -> tuple[set[CellKey], Result]:
    """Lets pods that fit as they are claim their room, so that no other is moved for room that they will take.

    Returns the whole cells that do not fit.
    """
    blocked = set()
    result = Result()
    for cell in waiting:
        demand = gangs.demand(cell, capacity)
        # The scheduler knows rules that are not modelled here, so what seems to fit is believed only for a while.
        doubted_at = demand.since + DOUBT_SECONDS
        result.deadlines.append(doubted_at)

        nodes = None
        if "free ports" not in demand.message or now < doubted_at:
            nodes = capacity.nodes_for(cell.unplaced, demand)

        if nodes:
            capacity.claim_all(cell.unplaced, nodes)
        elif cell.whole:
            blocked.add(cell.key)
    return blocked, result


def _relevant_quarantine(waiting: Sequence[Cell], memory: Memory, snapshot: Snapshot) -> list[Quarantine]:
    """Reading that of all pools is costly, and it matters only to a pod that keeps off some node."""
    if any(worker.record.avoided for worker in _unplaced_workers(waiting)):
        return quarantine_of_all_pools(memory, snapshot)
    return []


def _avoids_a_node_needlessly(cell: Cell, quarantine: Sequence[Quarantine], memory: Memory) -> bool:
    """Whether a port's quarantine, or the avoidance of a node, has ended since the pod was made."""
    failing = failing_nodes.avoided_by(*cell.key, memory)
    for worker in cell.unplaced:
        still_avoided = {*avoided(quarantine, worker.host_ports), *failing}
        if not still_avoided.issuperset(worker.record.avoided):
            return True
    return False


def _move_to_blocks(cell: Cell, starts: Mapping[str, int], memory: Memory, now: float) -> Result:
    result = retries.move(cell, memory, now, starts={**cell.starts, **starts}, domain=cell.leader.record.domain)
    name, start = next(iter(starts.items()))
    message = f"pod {name} moves to the block at {start}: its own is taken on the nodes that have room"
    result.actions.append(RecordEvent(reasons.REALLOCATED, message, warning=False))
    return result


def _port_in_quarantine(worker: Worker, quarantine: Sequence[Quarantine]) -> Problem | None:
    if not worker.record.avoided:
        return None
    for entry in quarantine:
        if any(entry.port in run for run in worker.host_ports):
            cause = f"needs port {entry.port}, which a process outside Kubernetes holds on node {entry.node}"
            message = f"pod {worker.name} {cause}, and fits no other node; stop that process"
            return Problem(reasons.PORT_CONFLICT, message)
    return None


def _is_time_to_report(cell: Cell, now: float) -> bool:
    if cell.unplaced[0].record.avoided:
        return True
    return now >= _unschedulable_since(cell) + GRACE_SECONDS


def _unschedulable_since(cell: Cell) -> float:
    return min(worker.unplaced.since for worker in cell.workers if worker.unplaced)


def _take_back_avoided_nodes(waiting: Sequence[Cell], memory: Memory, now: float) -> Result:
    result = Result()
    for cell in waiting:
        worker = cell.unplaced[0]
        if not worker.record.avoided:
            continue
        due = _unschedulable_since(cell) + GRACE_SECONDS
        result.deadlines.append(due)
        if now >= due:
            result.add(failing_nodes.give_in(worker, memory))
    return result


def _wait_for_a_node(waiting: Sequence[Cell], deadline_seconds: int, now: float) -> Result:
    """A node may be on its way, so for a while a pod that fits nowhere is reported without stalling the pool."""
    result = Result()
    for cell in waiting:
        since = _unschedulable_since(cell)
        reported_at = since + GRACE_SECONDS
        stalled_at = since + deadline_seconds
        result.deadlines += [reported_at, stalled_at]
        if now < reported_at:
            continue

        if now >= stalled_at:
            result.problems.append(Problem(reasons.UNSCHEDULABLE, _fits_no_node(cell.unplaced[0])))
        elif cell is waiting[0]:
            result.waiting.append(Waiting(_fits_no_node(cell.unplaced[0])))
    return result


def _fits_no_node(worker: Worker) -> str:
    cause = f"pod {worker.name} fits no node"
    devices = [f"{amount:g} {resource}" for resource, amount in worker.requests.items() if "/" in resource]
    if devices:
        cause += f" (it needs {', '.join(devices)})"

    said = ""
    if worker.unplaced:
        said = worker.unplaced.message.partition(" preemption:")[0]
    advice = "add nodes, ask for less, or check its node selector and tolerations"
    return f"{cause}; {advice}. The scheduler says: {said}"
