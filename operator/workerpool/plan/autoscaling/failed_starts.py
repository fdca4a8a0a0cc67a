"""A start that cannot finish, of a model that may sleep.

Sleep removes the pods that show a failure, so the failure is kept in the status until a cell serves or the engines are
edited. If it is an edit that failed, the model runs as it last served. The edit is then tried again each time that the
model has gone back to sleep, which is when no client waits for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from workerpool.api.model import Model
from workerpool.api.status import FailedStart
from workerpool.plan.autoscaling import reasons, start_problems
from workerpool.plan.autoscaling.requests import MeasureDemand
from workerpool.plan.autoscaling.sizes import Starts
from workerpool.plan.autoscaling.state import recall
from workerpool.plan.core.history import Revision, has_served, last_served
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.core.revisions import at_earlier_revision, can_run_beside, release_of
from workerpool.plan.weights.state import with_weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass
class Review:
    blueprint: Blueprint  # what should run: the spec, but for the models whose edit has failed
    starts: Starts = field(default_factory=Starts)
    failed: dict[str, FailedStart] = field(default_factory=dict)  # by model
    result: Result = field(default_factory=Result)


class _AfterFailure(Enum):
    """What a model does once a start of it has failed."""

    TRIES_ON_REQUEST = auto()  # It has no earlier engines to go back to.
    RETRIES_EDIT = auto()  # It has gone back to sleep, so no client waits while the edit is tried again.
    RUNS_AS_BEFORE = auto()


def review_starts(
    blueprint: Blueprint, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> Review:
    review = Review(blueprint)
    for model in blueprint.spec.models:
        if any(group.autoscale for group in blueprint.engines(model.name)):
            _ModelStarts(review, blueprint, model, cells, memory, snapshot).advance(history)
    return review


def _may_sleep(group: GroupSpec) -> bool:
    return bool(group.autoscale and not group.autoscale.min)


@dataclass(frozen=True)
class _ModelStarts:
    """One pass over one model that autoscales. It adds what it decides to `review`."""

    review: Review
    written: Blueprint
    model: Model
    cells: Cells
    memory: Memory
    snapshot: Snapshot

    def advance(self, history: Sequence[Revision]) -> None:
        name = self.model.name
        failed = self._last_failure()
        worked = self._what_worked(history)

        # The cells of a model that runs as before say nothing of today's spec.
        if not failed or self._state(failed, worked) is not _AfterFailure.RUNS_AS_BEFORE:
            failed = self._follow_spec(failed, is_untried=bool(worked))
        if not failed:
            return

        match self._state(failed, worked):
            case _AfterFailure.TRIES_ON_REQUEST:
                # While a client waits for the failing cell, another step reports what is wrong with it now.
                if self._is_idle or failed.group not in self.review.starts.failing:
                    self._stall(failed, f"the last start of {failed.group} failed, and the next request tries again")
            case _AfterFailure.RETRIES_EDIT:
                self.review.starts.retrying.add(name)
                self._stall(failed, _went_back(name))
            case _AfterFailure.RUNS_AS_BEFORE:
                assert worked
                failed = self._go_back(failed, worked)
        self.review.failed[name] = failed

    def _state(self, failed: FailedStart, worked: Blueprint | None) -> _AfterFailure:
        if not worked:
            return _AfterFailure.TRIES_ON_REQUEST
        if not failed.retry or not self._is_idle or self._has_outdated_cells:
            return _AfterFailure.RUNS_AS_BEFORE
        return _AfterFailure.RETRIES_EDIT

    def _last_failure(self) -> FailedStart | None:
        """An edit of the engines ends it."""
        name = self.model.name
        failed = recall(self.snapshot.status).failed_starts.get(name)
        if failed and failed.release == release_of(self.written, name):
            return failed
        return None

    def _what_worked(self, history: Sequence[Revision]) -> Blueprint | None:
        """The spec that last served, if today's engines never have. A canary keeps the old revision by itself."""
        name = self.model.name
        if self.model.canary:
            return None
        if not all(_may_sleep(group) for group in self.written.engines(name)):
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
            problem = self._check_start(self.written, group)
            if not problem and is_untried:
                problem = self._check_room(group, has_failed=bool(failed))

            serving = [cell for cell in staying(self.cells, group.name) if cell.serving]
            has_started = any(cell.is_current(group) for cell in serving)
            # While an old cell has requests, the rollout stalls as any other does, and goes on if the cause passes.
            old_cell_is_in_use = bool(serving) and not self._is_idle

            if has_started:
                if failed and failed.group == group.name:
                    failed = None
            elif problem and not old_cell_is_in_use:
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
        blueprint = self._as_before(worked)
        self.review.blueprint = blueprint

        # From here on it is the earlier engines that may fail to start.
        edited_groups = {group.name for group in self.written.engines(name)}
        self.review.starts.failing -= edited_groups
        for group in self._sized(blueprint):
            self._check_start(blueprint, group)
        self._stall(failed, _went_back(name))

        # A group under a new name begins with its `replicas`, which could not be told from a request.
        earlier_groups = {group.name for group in blueprint.engines(name)}
        if earlier_groups == edited_groups and any(self._advised):
            return failed.model_copy(update={"retry": True})
        return failed

    def _as_before(self, worked: Blueprint) -> Blueprint:
        name = self.model.name
        blueprint = at_earlier_revision(self.review.blueprint, worked, self.model)
        groups = dict(blueprint.groups)
        for group in blueprint.engines(name):
            groups[group.name] = replace(group, surges_alone=False)
        return replace(blueprint, groups=groups)

    @property
    def _has_outdated_cells(self) -> bool:
        for group in self.written.engines(self.model.name):
            for cell in staying(self.cells, group.name):
                if not cell.is_current(group):
                    return True
        return False

    @property
    def _advised(self) -> list[int]:
        """The cells that the policy recommends for each group. It is empty until demand has been measured."""
        advice = self.snapshot.report(MeasureDemand(self.model.name)) or {}
        return [recommendation.cells for recommendation in advice.values()]

    @property
    def _is_idle(self) -> bool:
        advised = self._advised
        return bool(advised) and not any(advised)

    def _sized(self, blueprint: Blueprint) -> list[GroupSpec]:
        """The model's autoscaled groups, with the cells that the last pass gave them."""
        sizes = recall(self.snapshot.status).sizes
        engines = blueprint.engines(self.model.name)
        return [group.with_indexes(sizes[group.name].cells) for group in engines if group.name in sizes]

    def _check_start(self, blueprint: Blueprint, group: GroupSpec) -> Problem | None:
        check = start_problems.check_start(blueprint, group, self.cells, self.memory, self.snapshot)
        self.review.result.deadlines += check.deadlines
        if not check.problem:
            return None

        self.review.starts.failing.add(group.name)
        if check.problem.reason == reasons.START_TIMED_OUT:  # No other step reports this one.
            self.review.result.problems.append(check.problem)
        return check.problem

    def _check_room(self, group: GroupSpec, has_failed: bool) -> Problem | None:
        patience = self.written.spec.scheduling_deadline_seconds
        if self._is_idle and not has_failed:  # Sleep is about to remove the pod that shows the lack of room.
            patience = 0

        check = start_problems.check_room(group, self.cells, patience, self.snapshot)
        self.review.result.deadlines += check.deadlines
        return check.problem

    def _stall(self, failed: FailedStart, outcome: str) -> None:
        self.review.result.problems.append(Problem(failed.reason, f"{outcome}. The cause: {failed.message}"))


def _went_back(model: str) -> str:
    return (
        f"the edited engines of {model} did not start, so it runs as it did before the edit; correct the spec, run "
        "`workerpool undo`, or remove the cause, since the edit is tried again when the model next falls idle"
    )
