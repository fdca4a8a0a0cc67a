"""What a canary's cells say about it: whether it has failed, and what share of the requests it can carry."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.status import AdapterStatus, PoolStatus, seconds
from workerpool.plan.autoscaling import state as autoscaling
from workerpool.plan.canary.groups import canary_name
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, every, staying
from workerpool.plan.core.result import Deadline
from workerpool.plan.core.routing.routers import can_serve
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

PASSING_SECONDS = 60  # A pull or a missing Secret may come right by itself, so it is given this long.
NOT_ITS_FAULT = ("Deleted", "Evicted", "Preempted")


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
    def are_all_placed(self) -> bool:
        return sum(bool(cell.leader.node) for cell in self.own) >= sum(group.cells for group in self.groups)

    @property
    def can_carry(self) -> float:
        """Its part of the cells that serve, in the role where that is least. It is 0 while it cannot answer."""
        new, old = serving_roles(self.own), serving_roles(self.stable)
        has_routers = any(group.policy.is_router and group.cells for group in self.groups)
        routed = not has_routers or any(cell.ready and cell.leader.policy.is_router for cell in self.own)
        if not routed or not can_serve(new) or serving_roles(self.outdated):
            return 0
        return min(new.count(role) / (new.count(role) + old.count(role)) for role in set(new))

    @property
    def has_a_problem(self) -> bool:
        return any(worker.problem for cell in self.own for worker in cell.workers)

    def faults(self, adapters: Sequence[AdapterStatus], memory: Memory, since: float, now: float) -> Iterator[str]:
        # Requests for an adapter that the canary lacks all stay on the old revision, so no comparison would show it.
        in_use = {(names.canary(adapter.model), adapter.name) for adapter in adapters if adapter.state == "Ready"}
        models = {cell.leader.model for cell in self.own if cell.serving and cell.leader.policy.is_engine}
        for adapter in adapters:
            if adapter.state == "Failed" and adapter.model in models and (adapter.model, adapter.name) in in_use:
                yield f"it cannot load the adapter {adapter.name}: {adapter.message}"
        for cell in self.own:
            for worker in (worker for worker in cell.workers if not worker.busy_ports):
                lasting = now >= worker.created + PASSING_SECONDS
                if worker.problem and (lasting or worker.problem.reason in ("CrashLoop", "OutOfMemory")):
                    yield f"pod {worker.name} {worker.problem.message}"
                elif worker.restarts and cell.ready:  # If it does not come back, its log will say more.
                    yield f"pod {worker.name} crashed and was restarted"
        for group in self.groups:
            failure = memory.failures.get(group.name)
            if failure and failure.reason not in NOT_ITS_FAULT and seconds(failure.time) >= since:
                yield f"pod {failure.worker} {failure.message}"

    def deadlines(self) -> Iterator[Deadline]:
        return (Deadline(worker.created + PASSING_SECONDS) for cell in self.own for worker in cell.workers)

    def why_not_serving(self) -> str:
        for worker in (worker for cell in self.own for worker in cell.workers):
            if worker.unplaced:
                cause = worker.unplaced.message.partition(" preemption:")[0]
                return f"pod {worker.name} fits no node, and a canary needs room beside the last old cell: {cause}"
        waiting = sorted((cell.leader.policy.is_router, cell.leader.name) for cell in self.own if not cell.serving)
        return f"pod {waiting[0][1]} is not ready" if waiting else "its pods have not all been created"


def find_cells(model: str, tried: Blueprint, cells: Cells) -> CanaryCells:
    """`tried` is the blueprint that has the model's canary."""
    canary = names.canary(model)
    groups = [group for group in tried.groups.values() if group.model == canary]
    wanted = {(group.name, group.revision, group.generation) for group in groups}
    own, outdated = list[Cell](), list[Cell]()
    for cell in (cell for cell in cells_of(canary, cells) if not cell.leaving):
        (own if (cell.leader.group, cell.leader.revision, cell.leader.generation) in wanted else outdated).append(cell)
    return CanaryCells(groups, own, outdated, cells_of(model, cells))


def fitting_cells(model: str, sizes: Mapping[str, int], cells: Cells, status: PoolStatus) -> dict[str, int]:
    """For each autoscaled group whose canary fits no node, how many cells of the two there is room for."""
    found = {}
    for name, size in sizes.items():
        tried = staying(cells, canary_name(model, name))
        waiting = [worker.unplaced.since for cell in tried for worker in cell.workers if worker.unplaced]
        if waiting and (last := autoscaling.recall(status).sizes.get(name)):
            has_shrunk = last.last_scale_time and seconds(last.last_scale_time) >= min(waiting)
            placed = sum(not cell.unplaced and cell.leader.cell in last.cells for cell in staying(cells, name))
            found[name] = placed + size if has_shrunk else placed
    return found


def serving_roles(cells: Sequence[Cell]) -> list[str]:
    return [cell.leader.record.role for cell in cells if cell.serving and cell.leader.policy.is_engine]
