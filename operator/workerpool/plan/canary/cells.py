"""What a canary's cells say about it: whether it has failed, and what share of the requests it can carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.status import AdapterStatus, PoolStatus, seconds
from workerpool.plan.autoscaling import state as autoscaling
from workerpool.plan.canary.groups import canary_name
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, staying
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.core.routing.routers import can_serve
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

PASSING_SECONDS = 60  # A pull or a missing Secret may come right by itself, so it is given this long.
NOT_ITS_FAULT = (core_reasons.DELETED, core_reasons.EVICTED, core_reasons.PREEMPTED)
NEVER_PASSING = (core_reasons.CRASH_LOOP, core_reasons.OUT_OF_MEMORY)


def cells_of(model: str, cells: Cells) -> list[Cell]:
    """Its engines and its routers."""
    return [cell for cell in every(cells) if cell.leader.model == model and cell.leader.policy.rolls_with_model]


@dataclass(frozen=True)
class CanaryCells:
    groups: Sequence[GroupSpec]
    own: Sequence[Cell]
    outdated: Sequence[Cell]  # left from the release before this one
    stable: Sequence[Cell]

    @property
    def workers(self) -> list[Worker]:
        return workers_of(self.own)

    @property
    def are_all_placed(self) -> bool:
        placed = sum(bool(cell.leader.node) for cell in self.own)
        wanted = sum(group.cells for group in self.groups)
        return placed >= wanted

    @property
    def can_carry(self) -> float:
        """Its part of the cells that serve, in the role where that is least. It is 0 while it cannot answer."""
        new_roles = serving_roles(self.own)
        if not self._is_routed or not can_serve(new_roles) or serving_roles(self.outdated):
            return 0

        old_roles = serving_roles(self.stable)
        parts = []
        for role in set(new_roles):
            new = new_roles.count(role)
            parts.append(new / (new + old_roles.count(role)))
        return min(parts)

    @property
    def has_a_problem(self) -> bool:
        return any(worker.problem for worker in self.workers)

    def first_fault(self, adapters: Sequence[AdapterStatus], memory: Memory, since: float, now: float) -> str | None:
        """What rolls the release back without a comparison. Failures from before `since` are not its own."""
        return self._adapter_fault(adapters) or self._pod_fault(now) or self._remembered_fault(memory, since)

    def deadlines(self) -> list[float]:
        return [worker.created + PASSING_SECONDS for worker in self.workers]

    def why_not_serving(self) -> str:
        for worker in self.workers:
            if worker.unplaced:
                cause = worker.unplaced.message.partition(" preemption:")[0]
                return f"pod {worker.name} fits no node, and a canary needs room beside the last old cell: {cause}"

        waiting = [cell.leader for cell in self.own if not cell.serving]
        if not waiting:
            return "its pods have not all been created"
        # A router may only be waiting for its engines.
        first = min(waiting, key=lambda leader: (leader.policy.is_router, leader.name))
        return f"pod {first.name} is not ready"

    @property
    def _is_routed(self) -> bool:
        has_routers = any(group.policy.is_router and group.cells for group in self.groups)
        if not has_routers:
            return True
        return any(cell.ready and cell.leader.policy.is_router for cell in self.own)

    def _adapter_fault(self, adapters: Sequence[AdapterStatus]) -> str | None:
        """Requests for an adapter that the canary lacks stay on the old revision, so no comparison would show it."""
        in_use = {(names.canary(adapter.model), adapter.name) for adapter in adapters if adapter.state == "Ready"}
        serving = {cell.leader.model for cell in self.own if cell.serving and cell.leader.policy.is_engine}
        for adapter in adapters:
            if adapter.state != "Failed" or adapter.model not in serving:
                continue
            if (adapter.model, adapter.name) in in_use:
                return f"it cannot load the adapter {adapter.name}: {adapter.message}"
        return None

    def _pod_fault(self, now: float) -> str | None:
        for cell in self.own:
            for worker in cell.workers:
                if worker.busy_ports:
                    continue
                has_lasted = now >= worker.created + PASSING_SECONDS
                if worker.problem and (has_lasted or worker.problem.reason in NEVER_PASSING):
                    return f"pod {worker.name} {worker.problem.message}"
                if worker.restarts and cell.ready:  # If it does not come back, its log will say more.
                    return f"pod {worker.name} crashed and was restarted"
        return None

    def _remembered_fault(self, memory: Memory, since: float) -> str | None:
        for group in self.groups:
            failure = memory.failures.get(group.name)
            if failure and failure.reason not in NOT_ITS_FAULT and seconds(failure.time) >= since:
                return f"pod {failure.worker} {failure.message}"
        return None


def find_cells(model: str, tried: Blueprint, cells: Cells) -> CanaryCells:
    """`tried` is the blueprint that has the model's canary."""
    canary = names.canary(model)
    groups = [group for group in tried.groups.values() if group.model == canary]
    wanted = {(group.name, group.revision, group.generation) for group in groups}

    own = []
    outdated = []
    for cell in cells_of(canary, cells):
        if cell.leaving:
            continue
        leader = cell.leader
        if (leader.group, leader.revision, leader.generation) in wanted:
            own.append(cell)
        else:
            outdated.append(cell)
    return CanaryCells(groups, own, outdated, cells_of(model, cells))


def fitting_cells(model: str, sizes: Mapping[str, int], cells: Cells, status: PoolStatus) -> dict[str, int]:
    """For each autoscaled group whose canary fits no node, how many cells of the two there is room for."""
    last_sizes = autoscaling.recall(status).sizes
    fitting = {}
    for name, canary_size in sizes.items():
        last = last_sizes.get(name)
        if not last:
            continue
        canary_workers = workers_of(staying(cells, canary_name(model, name)))
        unplaced_since = [worker.unplaced.since for worker in canary_workers if worker.unplaced]
        if not unplaced_since:
            continue

        fitting[name] = sum(not cell.unplaced and cell.leader.cell in last.cells for cell in staying(cells, name))
        has_made_room = last.last_scale_time and seconds(last.last_scale_time) >= min(unplaced_since)
        if has_made_room:
            fitting[name] += canary_size
    return fitting


def workers_of(cells: Sequence[Cell]) -> list[Worker]:
    workers: list[Worker] = []
    for cell in cells:
        workers += cell.workers
    return workers


def serving_roles(cells: Sequence[Cell]) -> list[str]:
    return [cell.leader.record.role for cell in cells if cell.serving and cell.leader.policy.is_engine]
