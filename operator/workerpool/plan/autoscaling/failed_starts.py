"""A start that cannot finish, of a model that may sleep.

Sleep removes the pods that show a failure, so the failure is kept in the status until a cell serves or the engines are
edited. If it is an edit that failed, the model runs as it last served. The edit is then tried again each time that the
model has gone back to sleep, which is when no client waits for it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from workerpool.api.model import Model
from workerpool.api.status import FailedStart
from workerpool.plan.autoscaling import start_problems
from workerpool.plan.autoscaling.requests import MeasureDemand
from workerpool.plan.autoscaling.sizes import Starts
from workerpool.plan.autoscaling.state import recall
from workerpool.plan.core.history import Revision, has_served, last_served
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Deadline, Output
from workerpool.plan.core.revisions import at_earlier_revision, can_run_beside, release_of
from workerpool.plan.weights.state import with_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass
class Review:
    blueprint: Blueprint  # what should run: the spec, but for the models whose edit has failed
    starts: Starts = field(default_factory=Starts)
    failed: dict[str, FailedStart] = field(default_factory=dict)  # by model
    outputs: list[Output] = field(default_factory=list)


def review_starts(
    blueprint: Blueprint, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> Review:
    review = Review(blueprint)
    for model in blueprint.spec.models:
        if any(group.autoscale for group in blueprint.engines(model.name)):
            _Model(review, blueprint, model, cells, memory, snapshot).advance(history)
    return review


def _may_sleep(group: GroupSpec) -> bool:
    return bool(group.autoscale and not group.autoscale.min)


@dataclass(frozen=True)
class _Model:
    """One pass over one model that autoscales. It adds what it decides to `review`."""

    review: Review
    written: Blueprint
    model: Model
    cells: Cells
    memory: Memory
    snapshot: Snapshot

    def advance(self, history: Sequence[Revision]) -> None:
        name = self.model.name
        failed = recall(self.snapshot.status).failed_starts.get(name)
        if failed and failed.release != release_of(self.written, name):
            failed = None
        worked = self._what_worked(history)

        if not failed or not worked or self._may_retry(failed):
            failed = self._follow_spec(failed, is_untried=bool(worked))
        if not failed:
            return

        if not worked:
            # While a client waits for the failing cell, another step reports what is wrong with it now.
            if self._is_idle or failed.group not in self.review.starts.failing:
                self._stall(failed, f"the last start of {failed.group} failed, and the next request tries again")
        elif self._may_retry(failed):
            self.review.starts.retrying.add(name)
            self._stall(failed, _went_back(name))
        else:
            failed = self._go_back(failed, worked)
        self.review.failed[name] = failed

    def _what_worked(self, history: Sequence[Revision]) -> Blueprint | None:
        """The spec that last served, if today's engines never have. A canary keeps the old revision by itself."""
        name = self.model.name
        if self.model.canary or not all(map(_may_sleep, self.written.engines(name))):
            return None
        served = last_served(history, name)
        if not served or has_served(history, name, release_of(self.written, name)):
            return None
        worked = served.blueprint(self.written)
        if not worked or not can_run_beside(worked, self.written, name):
            return None
        return with_weights(worked, self.snapshot.stored)

    def _follow_spec(self, failed: FailedStart | None, is_untried: bool) -> FailedStart | None:
        """What has become of the last failure, or the new one, while cells are made from today's spec."""
        for group in self._sized(self.written):
            problem = self._first_problem(self.written, group)
            if not problem and is_untried:
                patience = 0 if self._is_idle and not failed else self.written.spec.scheduling_deadline_seconds
                problem = self._first(start_problems.lack_of_room(group, self.cells, patience, self.snapshot))
            serving = [cell for cell in staying(self.cells, group.name) if cell.serving]
            if any(cell.is_current(group) for cell in serving):
                if failed and failed.group == group.name:
                    failed = None
            # While an old cell has requests, the rollout stalls as any other does, and goes on if the cause passes.
            elif problem and (self._is_idle or not serving):
                failed = self._record(failed, group, problem)
        return failed

    def _record(self, last: FailedStart | None, group: GroupSpec, problem: Problem) -> FailedStart | None:
        name = self.model.name
        if not _may_sleep(group) or not self.memory.has_served(name):  # Its pods stay, and show the failure.
            return last
        if last and last.reason == problem.reason:  # A message may change at each attempt, and a change is a write.
            return last.model_copy(update={"retry": False})
        release = release_of(self.written, name)
        return FailedStart(
            model=name, group=group.name, release=release, reason=problem.reason, message=problem.message
        )

    def _go_back(self, failed: FailedStart, worked: Blueprint) -> FailedStart:
        name = self.model.name
        blueprint = at_earlier_revision(self.review.blueprint, worked, self.model)
        plain = {group.name: replace(group, surges_alone=False) for group in blueprint.engines(name)}
        blueprint = replace(blueprint, groups={**blueprint.groups, **plain})
        self.review.blueprint = blueprint

        self.review.starts.failing.difference_update(group.name for group in self.written.engines(name))
        for group in self._sized(blueprint):
            self._first_problem(blueprint, group)
        self._stall(failed, _went_back(name))

        # A group under a new name begins with its `replicas`, which could not be told from a request.
        same_groups = plain.keys() == {group.name for group in self.written.engines(name)}
        if same_groups and any(self._advised):
            return failed.model_copy(update={"retry": True})
        return failed

    def _may_retry(self, failed: FailedStart) -> bool:
        if not failed.retry or not self._is_idle:
            return False
        engines = self.written.engines(self.model.name)
        return all(cell.is_current(group) for group in engines for cell in staying(self.cells, group.name))

    @property
    def _advised(self) -> list[int]:
        advice = self.snapshot.report(MeasureDemand(self.model.name)) or {}
        return [each.cells for each in advice.values()]

    @property
    def _is_idle(self) -> bool:
        return bool(self._advised) and not any(self._advised)

    def _sized(self, blueprint: Blueprint) -> list[GroupSpec]:
        """The model's autoscaled groups, with the cells that the last pass gave them."""
        sizes = recall(self.snapshot.status).sizes
        engines = blueprint.engines(self.model.name)
        return [group.with_indexes(sizes[group.name].cells) for group in engines if group.name in sizes]

    def _first_problem(self, blueprint: Blueprint, group: GroupSpec) -> Problem | None:
        problem = self._first(start_problems.find_problems(blueprint, group, self.cells, self.memory, self.snapshot))
        if problem:
            self.review.starts.failing.add(group.name)
        if problem and problem.reason == "StartTimedOut":  # No other step reports this one.
            self.review.outputs.append(problem)
        return problem

    def _first(self, found: Iterable[Problem | Deadline]) -> Problem | None:
        for each in found:
            if isinstance(each, Problem):
                return each
            self.review.outputs.append(each)
        return None

    def _stall(self, failed: FailedStart, outcome: str) -> None:
        self.review.outputs.append(Problem(failed.reason, f"{outcome}. The cause: {failed.message}"))


def _went_back(model: str) -> str:
    return (
        f"the edited engines of {model} did not start, so it runs as it did before the edit; correct the spec, run "
        "`workerpool undo`, or remove the cause, since the edit is tried again when the model next falls idle"
    )
