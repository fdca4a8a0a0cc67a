"""What runs, what is routed and what is reported in each state of one model's release. course.py names the states."""

from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.endpoint_table import CanaryRoute
from workerpool.api.model import Model
from workerpool.api.serving import Canary, fraction
from workerpool.api.status import CanaryStatus, timestamp
from workerpool.plan.autoscaling.state import with_last_sizes
from workerpool.plan.canary import course, groups, reasons
from workerpool.plan.canary.cells import CanaryCells, cells_of, find_cells, fitting_cells
from workerpool.plan.canary.course import InterimFigures, Transition
from workerpool.plan.canary.requests import ReadComparison
from workerpool.plan.canary.stable import StableCells
from workerpool.plan.canary.stable_spec import is_about
from workerpool.plan.canary.state import UNDECIDED, recall
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Pending, Result
from workerpool.plan.core.revisions import at_earlier_revision, release_of
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.weights.prefetch import prefetch
from workerpool.plan.weights.result import Downloads
from workerpool.plan.weights.state import with_weights
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint


@dataclass
class TrialStep:
    """What one pass decides for one release."""

    blueprint: Blueprint  # the pool as it should run
    status: CanaryStatus
    route: CanaryRoute | None = None
    downloads: Downloads | None = None  # Its result is in `result` already.
    result: Result = field(default_factory=Result)


@dataclass(frozen=True)
class Trial:
    """One pass over one model whose spec is not its stable one."""

    current: Blueprint
    stable: Blueprint
    model: Model
    settings: Canary
    stopped: bool
    cells: Cells
    memory: Memory
    snapshot: Snapshot

    def advance(self, blueprint: Blueprint, last: CanaryStatus, newest: str) -> TrialStep:
        """`blueprint` is the pool as other models' releases have left it. `newest` is the digest of today's spec."""
        name = self.model.name
        step = TrialStep(blueprint, last)
        if not is_about(last, self.current):
            self._begin(step)
        self._enter(step, course.by_hand(step.status, self.snapshot))

        if self._is_over(step.status):
            step.status = CanaryStatus(model=name, stable_spec=newest, message=step.status.message)
            return step

        step.blueprint = at_earlier_revision(blueprint, self.stable, self.model)
        stable = StableCells(name, step.blueprint, self.cells, self.memory, self.snapshot)
        engines = with_last_sizes(self.current, self.snapshot.status).engines(name)
        sizes = groups.canary_sizes(self.model, engines)

        # A release that is decided in this pass goes straight on to its new state.
        if step.status.state in UNDECIDED:
            self._try(step, sizes, stable)
        if step.status.state == "Promoted":
            self._drain_canary(step, sizes)
        elif step.status.state == "RolledBack":
            step.result.deadlines += stable.deadlines()
            step.result.problems.append(_rolled_back(step.status, stable))
        return step

    @property
    def _has_canary_cells(self) -> bool:
        return bool(cells_of(names.canary(self.model.name), self.cells))

    def _is_over(self, status: CanaryStatus) -> bool:
        """Whether the release is promoted and its canary has gone, so that the usual rollout takes over."""
        if status.state != "Promoted" or self._has_canary_cells:
            return False
        # An operator that forgot a promotion would take the cells that it had replaced for the stable ones.
        for stored in recall(self.snapshot.stored).values():
            if stored.release == status.release and stored.state == "Promoted":
                return True
        return False

    def _has_nothing_to_try(self, sizes: dict[str, int]) -> bool:
        if self.stopped:
            return True
        roles = [group.role for group in self.current.engines(self.model.name) if group.name in sizes]
        return not can_serve(roles)

    def _begin(self, step: TrialStep) -> None:
        # The generation makes the name new each time, so that an old `promote` or `abort` does not apply to it.
        release = f"{release_of(self.current, self.model.name)}-{self.snapshot.pool_generation}"
        step.status = step.status.model_copy(update={"release": release})
        self._enter(step, Transition("Starting"))

    def _try(self, step: TrialStep, sizes: dict[str, int], stable: StableCells) -> None:
        if self._has_nothing_to_try(sizes):  # It starts over when there is a model to try.
            update = {"state": "Starting", "start_time": None, "probing": False, "message": ""}
            step.status = step.status.model_copy(update=update)
            return
        if not step.status.start_time:
            self._enter(step, Transition("Starting"))

        tried = self._with_canary(step.blueprint, sizes)
        canary = find_cells(self.model.name, tried, self.cells)
        self._enter(step, course.by_cells(step.status, self.settings, canary, stable, self.memory, self.snapshot))
        if step.status.state == "Comparing":
            self._compare(step, canary)
        if step.status.state not in UNDECIDED:
            return

        # No stable cell makes room for the canary before its node has the weights.
        step.downloads = self._fetch_weights()
        step.result.add(step.downloads.result)
        if not step.downloads.held:
            step.blueprint = tried

        step.result.deadlines += canary.deadlines()
        step.result.deadlines += stable.deadlines()
        if step.status.state == "Starting":
            self._await_start(step)
        else:
            self._send_share(step, canary)

    def _with_canary(self, blueprint: Blueprint, sizes: dict[str, int]) -> Blueprint:
        fitting = fitting_cells(self.model.name, sizes, self.cells, self.snapshot.status)
        smaller = groups.making_room(blueprint, self.current, self.model.name, sizes, fitting)
        tried = groups.with_canary(smaller, self.current, self.model, sizes)
        return with_weights(tried, self.snapshot.stored)

    def _compare(self, step: TrialStep, canary: CanaryCells) -> None:
        began = course.began(step.status)
        elapsed = int(self.snapshot.now - began)
        request = ReadComparison(step.status.release or "")
        step.result.requests.append(request)
        # Time alone can decide, so the pool is planned again even if no count changes.
        step.result.deadlines.append(began + elapsed + 1)

        counted = self.snapshot.report(request)
        if not counted:
            return
        found = course.by_comparison(step.status, self.settings, counted, elapsed, serves=canary.can_carry > 0)
        if isinstance(found, InterimFigures):
            step.status = step.status.model_copy(update={"probing": found.probing, "message": found.message})
        else:
            self._enter(step, found)

    def _fetch_weights(self) -> Downloads:
        engines = self.current.engines(self.model.name)
        downloads = follow_weights(self.current, engines, {}, self.snapshot)
        has_begun = self._has_canary_cells
        for group in engines:
            making_room: list[Cell] = []
            if not has_begun and not group.max_surge:
                making_room = staying(self.cells, group.name)
            downloads.add(prefetch(self.current, group, making_room, self.snapshot))
        return downloads

    def _await_start(self, step: TrialStep) -> None:
        step.result.deadlines.append(course.began(step.status) + self.settings.start_deadline_seconds)
        step.result.pending.append(Pending(reasons.CANARY, f"the canary of {self.model.name} is starting"))

    def _send_share(self, step: TrialStep, canary: CanaryCells) -> None:
        name = self.model.name
        share = min(fraction(self.settings.traffic), canary.can_carry)
        step.route = CanaryRoute(
            release=step.status.release or "",
            url=names.model_url(self.snapshot.pool, names.canary(name)),
            send_as=self._new_served_name(),
            share=share,
            # One that has stopped being ready is sent no client, and fails these.
            probe=step.status.probing or not share,
            part_of_cells=canary.can_carry,
        )

        message = f"the canary of {name} gets {round(100 * share, 1):g}% of the requests"
        if step.status.message:
            message += f"; {step.status.message}"
        step.result.pending.append(Pending(reasons.CANARY, message))

    def _new_served_name(self) -> str | None:
        """The name that the canary's engines answer to, if it is not that of the stable ones."""
        name = self.model.name
        old_model = next(model for model in self.stable.spec.models if model.name == name)
        old_name = old_model.served_name or name
        new_name = self.model.served_name or name
        if new_name == old_name:
            return None
        return new_name

    def _drain_canary(self, step: TrialStep, sizes: dict[str, int]) -> None:
        """The stable groups get their room back only once the canary's cells have gone."""
        if not self._has_canary_cells:
            sizes = {}
        step.blueprint = groups.making_room(step.blueprint, self.current, self.model.name, sizes, {})
        message = f"{_subject(step.status)} is promoted, and its canary drains"
        step.result.pending.append(Pending(reasons.CANARY, message))

    def _enter(self, step: TrialStep, transition: Transition | None) -> None:
        if not transition:
            return
        event = _event(step.status, transition)
        if event:
            step.result.actions.append(event)

        update = {
            "state": transition.state,
            "message": transition.cause,
            "start_time": timestamp(self.snapshot.now),
            "probing": False,
        }
        step.status = step.status.model_copy(update=update)


def _subject(status: CanaryStatus) -> str:
    return f"the release {status.release} of {status.model}"


def _event(status: CanaryStatus, transition: Transition) -> RecordEvent | None:
    subject = _subject(status)
    if transition.state == "Comparing":
        return RecordEvent(reasons.CANARY_STARTED, f"{subject} begins to get requests", status.model, warning=False)
    if transition.state == "Promoted":
        message = f"{subject} is promoted: {transition.cause}"
        return RecordEvent(reasons.CANARY_PROMOTED, message, status.model, warning=False)
    if transition.state == "RolledBack":
        return RecordEvent(reasons.CANARY_ROLLED_BACK, f"{subject} is rolled back: {transition.cause}", status.model)
    return None


def _rolled_back(status: CanaryStatus, stable: StableCells) -> Problem:
    """This stall hides any other, so it has to say if the old revision has failed too."""
    why_dead = stable.why_dead()
    cause = f"The cause: {status.message}"
    if stable.answers:
        old_revision = "serves"
    elif why_dead:
        old_revision = f"cannot serve either: {why_dead}"
        cause = f"The cause of the rollback: {status.message}"
    else:
        old_revision = "does not answer now"

    advice = "change its engines, or run `workerpool undo` or `workerpool promote`"
    message = f"{_subject(status)} was rolled back, and the old revision {old_revision}; {advice}. {cause}"
    return Problem(reasons.ROLLED_BACK, message, outranks=True)
