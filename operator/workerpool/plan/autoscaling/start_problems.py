"""Why the cells of one group cannot start. The steps that report such problems are asked about it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workerpool.plan.autoscaling import reasons
from workerpool.plan.autoscaling.cold_start import LONGEST_COLD_START_SECONDS
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.actions import cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import recovery
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.core.rollout import dry_run
from workerpool.plan.hangs.step import FAILURE_KINDS
from workerpool.plan.weights.download_pods import keep_download_pods
from workerpool.plan.weights.prefetch import prefetch
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class StartCheck:
    problem: Problem | None = None  # the first that was found
    deadlines: Sequence[float] = ()  # when there may be one although nothing else has changed


def check_start(blueprint: Blueprint, group: GroupSpec, cells: Cells, memory: Memory, snapshot: Snapshot) -> StartCheck:
    """`group` has the cells that it should have. A lack of room is left to `check_room`."""
    current = []
    outdated = []
    for cell in staying(cells, group.name):
        if cell.is_current(group):
            current.append(cell)
        else:
            outdated.append(cell)
    if sum(cell.serving for cell in current) >= group.cells:
        return StartCheck()

    alone = Desired(blueprint, failure_kinds=FAILURE_KINDS, only=group)
    own_cells = {group.name: {cell.leader.cell: cell for cell in current}}
    own_retries = {key: retry for key, retry in memory.retries.items() if retry.group == group.name}
    own_memory = replace(memory, retries=own_retries)
    followed = follow_weights(blueprint, [group], own_cells, snapshot)
    fetched = prefetch(blueprint, group, outdated, snapshot)

    # Only the first problem counts, so this order is one of precedence. The steps themselves do all else.
    found = Result()
    found.add(recovery.report_failures(alone, own_cells, own_memory, snapshot.now))
    found.add(followed.result)
    found.add(fetched.result)
    found.add(dry_run.check_new_revisions(alone, cells, snapshot).result)
    found.add(keep_download_pods([*followed.pods, *fetched.pods], alone, snapshot))
    found.problems += _refusals(group, snapshot)
    if found.problems:
        return StartCheck(found.problems[0])

    # Only a cell that has yet to serve can be late, and until one does, its group is recorded as changing.
    is_downloading = bool(followed.result.waiting)
    if group.name not in memory.changes or is_downloading:
        return StartCheck()
    return _check_time(current, snapshot.now)


def check_room(group: GroupSpec, cells: Cells, patience: float, snapshot: Snapshot) -> StartCheck:
    """A node may be on its way, so a pod may fit none for `patience` seconds."""
    quota = snapshot.quota_problem(group.name)
    if quota:
        return StartCheck(quota)

    deadlines: list[float] = []
    for cell in staying(cells, group.name):
        if not cell.is_current(group):
            continue
        for worker in cell.workers:
            if not worker.unplaced:
                continue
            deadline = worker.unplaced.since + patience
            if snapshot.now >= deadline:
                said = worker.unplaced.message.partition(" preemption:")[0]
                message = f"pod {worker.name} fits no node. The scheduler says: {said}"
                return StartCheck(Problem(core_reasons.UNSCHEDULABLE, message), deadlines)
            deadlines.append(deadline)
    return StartCheck(None, deadlines)


def _refusals(group: GroupSpec, snapshot: Snapshot) -> list[Problem]:
    cell_keys = [cell_key(group.name, index) for index in group.indexes]
    problems = []
    for key in (group.name, *cell_keys):
        refusal = snapshot.refusals.get(key)
        if refusal and refusal.problem and refusal.problem.reason != core_reasons.QUOTA_EXCEEDED:
            problems.append(refusal.problem)
    return problems


def _check_time(cells: Sequence[Cell], now: float) -> StartCheck:
    """A volume that does not mount, or an engine that hangs as it loads, shows no fault in the pod's status."""
    deadlines: list[float] = []
    for cell in cells:
        leader = cell.leader
        if cell.serving or cell.draining_since or not leader.placed:
            continue

        # The startup probe allows the same time, counted from the first start of the engine.
        began = leader.placed
        if leader.started and not leader.restarts:
            began = leader.started

        deadline = began + LONGEST_COLD_START_SECONDS
        if now >= deadline:
            advice = "`kubectl describe pod` and its log show what it waits for"
            message = f"pod {leader.name} has not begun to serve within an hour; {advice}"
            return StartCheck(Problem(reasons.START_TIMED_OUT, message), deadlines)
        deadlines.append(deadline)
    return StartCheck(None, deadlines)
