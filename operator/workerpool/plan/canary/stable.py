"""What the old revision's cells say about it: whether it answers, is on its way, or will not come back."""

from dataclasses import dataclass

from workerpool.plan.canary.cells import PASSING_SECONDS, cells_of, serving_roles, workers_of
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.routing.changeover import selected_component
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

REPEATED_FAILURES = 2


@dataclass(frozen=True)
class StableCells:
    model: str
    blueprint: Blueprint  # the pool with this model at its old revision
    cells: Cells
    memory: Memory
    snapshot: Snapshot

    @property
    def own(self) -> list[Cell]:
        return cells_of(self.model, self.cells)

    @property
    def answers(self) -> bool:
        own = self.own
        routers = [cell for cell in own if cell.leader.policy.is_router]
        is_routed = routers and selected_component(self.model, self.snapshot) != "engine"
        if is_routed and not any(cell.ready for cell in routers):
            return False
        return can_serve(serving_roles(own))

    @property
    def is_starting(self) -> bool:
        """Whether it cannot answer yet, and nothing says that it will not."""
        if self.answers:
            return False
        return not any(worker.problem or worker.unplaced for worker in workers_of(self.own))

    def why_dead(self) -> str | None:
        """Why it will not answer until someone acts. None if it answers, or if that is not known."""
        if self.answers:
            return None
        return self._why_routers_are_dead() or self._why_engines_are_dead()

    def engine_in_the_way(self) -> Cell | None:
        """While it cannot answer, an engine that has a node and is not ready."""
        if self.answers:
            return None
        for cell in self.own:
            if cell.leader.policy.is_engine and cell.leader.node and not cell.ready:
                return cell
        return None

    def deadlines(self) -> list[float]:
        return [cell.leader.created + PASSING_SECONDS for cell in self.own if not cell.ready]

    def _why_routers_are_dead(self) -> str | None:
        routers = self.blueprint.routers(self.model)
        if not routers:
            return None
        return self._why_group_is_dead(routers)

    def _why_engines_are_dead(self) -> str | None:
        causes = []
        living_roles = []
        for group in self.blueprint.engines(self.model):
            cause = self._why_group_is_dead(group)
            if cause:
                causes.append(cause)
            elif group.cells or group.autoscale:
                living_roles.append(group.role)

        if causes and not can_serve(living_roles):
            return causes[0]
        return None

    def _why_group_is_dead(self, group: GroupSpec) -> str | None:
        """A group is dead only if each of its cells is."""
        cells = staying(self.cells, group.name)
        if any(cell.ready for cell in cells):
            return None
        causes = {cell.leader.cell: self._why_cell_is_dead(group, cell) for cell in cells}

        # A cell that the operator restarts has a new pod, or none, each time that it is looked at.
        failure = self.memory.failures.get(group.name)
        for retry in self.memory.retries.values():
            if failure and retry.group == group.name and retry.failures >= REPEATED_FAILURES:
                causes[retry.cell] = f"pod {failure.worker} {failure.message}"

        if not causes or not all(causes.values()):
            return None
        return next(iter(causes.values()))

    def _why_cell_is_dead(self, group: GroupSpec, cell: Cell) -> str | None:
        if self.snapshot.now < cell.leader.created + PASSING_SECONDS:
            return None
        for worker in cell.workers:
            if not worker.problem or worker.busy_ports:
                continue
            if worker.problem.reason != core_reasons.OUT_OF_MEMORY or worker.restarts >= REPEATED_FAILURES:
                return f"pod {worker.name} {worker.problem.message}"

        alone = {group.name: {cell.leader.cell: cell}}
        downloads = follow_weights(self.blueprint, [group], alone, self.snapshot)
        if downloads.result.problems:
            return downloads.result.problems[0].message
        return None
