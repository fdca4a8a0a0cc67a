"""Why the cells of one group cannot start. The steps that report such problems are asked about it alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workerpool.plan.autoscaling.sizes import LONGEST_COLD_START_SECONDS
from workerpool.plan.core.actions import cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import recovery
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Deadline, problems_in
from workerpool.plan.core.rollout import dry_run
from workerpool.plan.hangs.step import FAILURE_KINDS
from workerpool.plan.weights.download_pods import keep_download_pods
from workerpool.plan.weights.prefetch import prefetch
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def find_problems(
    blueprint: Blueprint, group: GroupSpec, cells: Cells, memory: Memory, snapshot: Snapshot
) -> Iterator[Problem | Deadline]:
    """`group` has the cells that it should have. A lack of room is left to `lack_of_room`."""
    current = [cell for cell in staying(cells, group.name) if cell.is_current(group)]
    outdated = [cell for cell in staying(cells, group.name) if not cell.is_current(group)]
    if sum(cell.serving for cell in current) >= group.cells:
        return

    alone = Desired(blueprint, failure_kinds=FAILURE_KINDS, only=group)
    its_cells = {group.name: {cell.leader.cell: cell for cell in current}}
    its_retries = {key: retry for key, retry in memory.retries.items() if retry.group == group.name}
    followed = follow_weights(blueprint, [group], its_cells, snapshot)
    fetched = prefetch(blueprint, group, outdated, snapshot)
    yield from problems_in(
        recovery.report_failures(alone, its_cells, replace(memory, retries=its_retries), snapshot.now)
    )
    yield from followed.result.problems
    yield from fetched.result.problems
    yield from problems_in(dry_run.check_new_revisions(alone, cells, snapshot)[1])
    yield from problems_in(keep_download_pods([*followed.pods, *fetched.pods], alone, snapshot))
    yield from _refusals(group, snapshot)
    is_downloading = bool(followed.result.waiting)
    # Only a cell that has yet to serve can be late, and until one does, its group is recorded as changing.
    if group.name in memory.changes and not is_downloading:
        yield from _overdue(current, snapshot.now)


def lack_of_room(group: GroupSpec, cells: Cells, patience: float, snapshot: Snapshot) -> Iterator[Problem | Deadline]:
    """A node may be on its way, so a pod may fit none for `patience` seconds."""
    if quota := snapshot.quota_problem(group.name):
        yield quota
    for cell in staying(cells, group.name):
        for worker in cell.workers:
            if not worker.unplaced or not cell.is_current(group):
                continue
            yield Deadline(worker.unplaced.since + patience)
            if snapshot.now >= worker.unplaced.since + patience:
                said = worker.unplaced.message.partition(" preemption:")[0]
                yield Problem("Unschedulable", f"pod {worker.name} fits no node. The scheduler says: {said}")


def _refusals(group: GroupSpec, snapshot: Snapshot) -> Iterator[Problem]:
    for key in (group.name, *(cell_key(group.name, index) for index in group.indexes)):
        refusal = snapshot.refusals.get(key)
        if refusal and refusal.problem and refusal.problem.reason != "QuotaExceeded":
            yield refusal.problem


def _overdue(cells: Sequence[Cell], now: float) -> Iterator[Problem | Deadline]:
    """A volume that does not mount, or an engine that hangs as it loads, shows no fault in the pod's status."""
    for cell in cells:
        leader = cell.leader
        if cell.serving or cell.draining_since or not leader.placed:
            continue
        # The startup probe allows the same time, counted from the first start of the engine.
        began = leader.started if leader.started and not leader.restarts else leader.placed
        yield Deadline(began + LONGEST_COLD_START_SECONDS)
        if now >= began + LONGEST_COLD_START_SECONDS:
            advice = "`kubectl describe pod` and its log show what it waits for"
            yield Problem("StartTimedOut", f"pod {leader.name} has not begun to serve within an hour; {advice}")
