"""Finds the models whose engines are not their stable ones, and takes each release a step on. It writes no spec."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.endpoint_table import CanaryRoute
from workerpool.api.status import CanaryStatus
from workerpool.plan.canary import reasons
from workerpool.plan.canary.stable_spec import is_a_release, last_status, stable_blueprint
from workerpool.plan.canary.trial import Trial, TrialStep
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.history import Revision
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.core.revisions import can_run_beside
from workerpool.plan.weights.result import Downloads
from workerpool.specs.blueprint import Blueprint


@dataclass
class ReleasePlan:
    blueprint: Blueprint  # what should run: the spec, but for the models whose release has not been promoted
    statuses: dict[str, CanaryStatus] = field(default_factory=dict)  # by model
    routes: dict[str, CanaryRoute] = field(default_factory=dict)  # by model
    downloads: list[Downloads] = field(default_factory=list)  # Their results are in `result` already.
    result: Result = field(default_factory=Result)

    @property
    def group_prefixes(self) -> tuple[str, ...]:
        """What the names of the canaries' groups begin with, also once they have gone."""
        return tuple(f"{names.canary(model)}-" for model in self.statuses)

    def add(self, step: TrialStep) -> None:
        model = step.status.model
        self.blueprint = step.blueprint
        self.statuses[model] = step.status
        if step.route:
            self.routes[model] = step.route
        if step.downloads:
            self.downloads.append(step.downloads)
        self.result.add(step.result)


def plan_releases(
    current: Blueprint, history: Sequence[Revision], stopped: bool, cells: Cells, memory: Memory, snapshot: Snapshot
) -> ReleasePlan:
    plan = ReleasePlan(current)
    for model in current.spec.models:
        if not model.canary:
            continue
        last = last_status(current, model.name, history, cells, memory, snapshot)
        if not last:
            continue

        # The spec is the stable one from now on, unless it turns out to be a release.
        newest = history[-1].digest
        plan.statuses[model.name] = _as_stable(last, newest)

        stable = stable_blueprint(last, current, history, snapshot)
        if not stable:
            plan.result.actions.append(_skipped(model.name, "is in no ControllerRevision"))
        elif not can_run_beside(stable, current, model.name):
            plan.result.actions.append(_skipped(model.name, "names a group that has left the pool"))
        elif is_a_release(stable, current, last, history, cells):
            trial = Trial(current, stable, model, model.canary, stopped, cells, memory, snapshot)
            plan.add(trial.advance(plan.blueprint, last, newest))
    return plan


def size_causes(releases: ReleasePlan, sized: Blueprint, written: Blueprint, snapshot: Snapshot) -> dict[str, str]:
    """Why the stable groups of the models with `canary` would have been scaled, if not by an edit."""
    just_edited = snapshot.pool_generation != snapshot.status.observed_generation
    causes = {}
    for name, group in sized.groups.items():
        if group.model not in releases.statuses:
            continue
        if name in written.groups and group.cells < written.groups[name].cells:
            causes[name] = "it makes room for the canary"
        elif not just_edited:
            causes[name] = "the canary has given its room back"
    return causes


def _as_stable(last: CanaryStatus, digest: str) -> CanaryStatus:
    if last.state == "Stable":  # It goes on saying why the last release was promoted.
        return CanaryStatus(model=last.model, stable_spec=digest, message=last.message)
    return CanaryStatus(model=last.model, stable_spec=digest, message="")


def _skipped(model: str, cause: str) -> RecordEvent:
    message = f"{model} is rolled out without a canary, because its old spec {cause}"
    return RecordEvent(reasons.CANARY_SKIPPED, message, model)
