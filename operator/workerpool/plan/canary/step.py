"""The course of a release: `Starting`, `Comparing`, and then `Promoted` or `RolledBack`. The spec is never written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.endpoint_table import CanaryRoute
from workerpool.api.model import Model
from workerpool.api.serving import Canary, fraction
from workerpool.api.status import CanaryStatus, seconds, timestamp
from workerpool.plan.adapters import state as adapters
from workerpool.plan.autoscaling.state import with_last_sizes
from workerpool.plan.canary import comparison, groups
from workerpool.plan.canary.cells import CanaryCells, cells_of, find_cells, fitting_cells
from workerpool.plan.canary.requests import ReadComparison
from workerpool.plan.canary.stable import StableCells
from workerpool.plan.canary.state import UNDECIDED, recall
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.history import Revision, has_served
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Deadline, Output, Pending
from workerpool.plan.core.revisions import at_earlier_revision, can_run_beside, release_of
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.weights.prefetch import prefetch
from workerpool.plan.weights.result import Downloads
from workerpool.plan.weights.state import with_weights
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint

REPORT_SECONDS = 5  # The figures change with every request, and each change is a write of the status.
EVENTS = {
    "Comparing": ("CanaryStarted", "begins to get requests"),
    "Promoted": ("CanaryPromoted", "is promoted: {}"),
    "RolledBack": ("CanaryRolledBack", "is rolled back: {}"),
}


@dataclass
class Releases:
    blueprint: Blueprint  # what should run: the spec, but for the models whose release has not been promoted
    statuses: dict[str, CanaryStatus] = field(default_factory=dict)
    routes: dict[str, CanaryRoute] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    downloads: list[Downloads] = field(default_factory=list)  # Their results are among `outputs` already.

    @property
    def group_prefixes(self) -> tuple[str, ...]:
        """What the names of the canaries' groups begin with, also once they have gone."""
        return tuple(f"{names.canary(model)}-" for model in self.statuses)


def plan_releases(
    current: Blueprint, history: Sequence[Revision], stopped: bool, cells: Cells, memory: Memory, snapshot: Snapshot
) -> Releases:
    plan = Releases(current)
    for model in current.spec.models:
        if not model.canary or not (last := _last_status(current, model.name, history, cells, memory, snapshot)):
            continue
        kept = next((revision.blueprint(current) for revision in history if revision.digest == last.stable_spec), None)
        stable = kept and with_weights(kept, snapshot.stored)
        if not stable or not can_run_beside(stable, current, model.name):
            cause = "names a group that has left the pool" if stable else "is in no ControllerRevision"
            message = f"{model.name} is rolled out without a canary, because its old spec {cause}"
            plan.outputs.append(RecordEvent("CanarySkipped", message, model.name))
        elif _is_a_release(stable, current, last, history, cells):
            _Release(plan, current, stable, model, model.canary, stopped, cells, memory, snapshot).advance(
                last, history
            )
            continue
        message = last.message if last.state == "Stable" else ""
        plan.statuses[model.name] = CanaryStatus(model=model.name, stable_spec=history[-1].digest, message=message)
    return plan


def size_causes(releases: Releases, sized: Blueprint, written: Blueprint, snapshot: Snapshot) -> dict[str, str]:
    """Why the stable groups of the models with `canary` would have been scaled, if not by an edit."""
    causes = {}
    for name, group in sized.groups.items():
        if group.model not in releases.statuses:
            continue
        if name in written.groups and group.cells < written.groups[name].cells:
            causes[name] = "it makes room for the canary"
        elif snapshot.pool_generation == snapshot.status.observed_generation:
            causes[name] = "the canary has given its room back"
    return causes


def _listed(annotation: str, snapshot: Snapshot) -> list[str]:
    """The releases that someone has named in an annotation of the pool."""
    return snapshot.annotations.get(annotation, "").replace(",", " ").split()


def _is_a_release(
    stable: Blueprint, current: Blueprint, last: CanaryStatus, history: Sequence[Revision], cells: Cells
) -> bool:
    """Going back to engines that have served, or that still do, needs no canary."""
    release = release_of(current, last.model)
    if release == release_of(stable, last.model):
        return False
    if _is_of(last, current):
        return True
    if has_served(history, last.model, release):
        return False
    was = {(group.name, group.revision) for group in stable.engines(last.model)}
    now = {(group.name, group.revision) for group in current.engines(last.model)}
    ready = {(cell.leader.group, cell.leader.revision) for cell in cells_of(last.model, cells) if cell.ready}
    return last.state != "Stable" or ready.isdisjoint(now - was)


def _last_status(
    current: Blueprint, model: str, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> CanaryStatus | None:
    """Until a model has served, there is nothing to protect."""
    last = recall(snapshot.status).get(model)
    if last and last.state == "Promoted" and not _is_of(last, current):  # The next release is compared with that one.
        promoted = (revision.digest for revision, its in _newest_first(history, current, snapshot) if _is_of(last, its))
        return last.model_copy(update={"stable_spec": next(promoted, last.stable_spec)})
    if last and any(revision.digest == last.stable_spec for revision in history):
        return last
    # The stable spec is then the newest that the running engines are made from.
    running = [cell for cell in cells_of(model, cells) if cell.leader.policy.is_engine and not cell.leaving]
    if not last and (not memory.has_served(model) or (running and not any(cell.ready for cell in running))):
        return None
    # A sleeping model has no cell to tell by. If one edit adds `canary` and a release, the spec before it is stable.
    just_edited = not running and not last and snapshot.status.observed_generation != snapshot.pool_generation
    for revision, its in _newest_first(history[:-1] if just_edited else history, current, snapshot):
        made = {group.name: group.revision for group in its.engines(model)}
        if made and all(cell.leader.revision == made.get(cell.leader.group) for cell in running):
            update = {"stable_spec": revision.digest}
            return last.model_copy(update=update) if last else CanaryStatus(model=model, stable_spec=revision.digest)
    return last


def _newest_first(
    history: Sequence[Revision], current: Blueprint, snapshot: Snapshot
) -> Iterator[tuple[Revision, Blueprint]]:
    for revision in reversed(history):
        if kept := revision.blueprint(current):
            yield revision, with_weights(kept, snapshot.stored)


def _is_of(status: CanaryStatus, blueprint: Blueprint) -> bool:
    return (status.release or "").startswith(release_of(blueprint, status.model))


@dataclass(frozen=True)
class _Release:
    """One pass over one model whose spec is not its stable one. It adds what it decides to `plan`."""

    plan: Releases
    current: Blueprint
    stable: Blueprint
    model: Model
    settings: Canary
    stopped: bool
    cells: Cells
    memory: Memory
    snapshot: Snapshot

    def advance(self, status: CanaryStatus, history: Sequence[Revision]) -> None:
        plan, name, snapshot = self.plan, self.model.name, self.snapshot
        if not _is_of(status, self.current):
            # The generation makes the name new each time, so that an old `promote` or `abort` does not apply to it.
            release = f"{release_of(self.current, name)}-{snapshot.pool_generation}"
            status = self._enter(status.model_copy(update={"release": release}), "Starting")
        status = self._overruled(status)
        has_cells = bool(cells_of(names.canary(name), self.cells))
        # An operator that forgot a promotion would take the cells that it had replaced for the stable ones.
        stored = any((s.release, s.state) == (status.release, "Promoted") for s in snapshot.stored.canaries or ())
        if status.state == "Promoted" and stored and not has_cells:
            plan.statuses[name] = CanaryStatus(model=name, stable_spec=history[-1].digest, message=status.message)
            return

        plan.blueprint = at_earlier_revision(plan.blueprint, self.stable, self.model)
        sizes = groups.canary_sizes(self.model, with_last_sizes(self.current, snapshot.status).engines(name))
        if status.state in UNDECIDED:
            status = self._try(status, sizes)
        subject = f"the release {status.release} of {name}"
        if status.state == "Promoted":
            plan.blueprint = groups.making_room(plan.blueprint, self.current, name, sizes if has_cells else {}, {})
            plan.outputs.append(Pending("Canary", f"{subject} is promoted, and its canary drains"))
        elif status.state == "RolledBack":
            plan.outputs += self._stable_cells().deadlines()
            plan.outputs.append(Problem("RolledBack", self._after_a_rollback(subject, status.message), outranks=True))
        plan.statuses[name] = status

    def _stable_cells(self) -> StableCells:
        return StableCells(self.model.name, self.plan.blueprint, self.cells, self.memory, self.snapshot)

    def _after_a_rollback(self, subject: str, cause: str) -> str:
        """This stall hides any other, so it has to say if the old revision has failed too."""
        stable, advice = self._stable_cells(), "change its engines, or run `workerpool undo` or `workerpool promote`"
        if stable.answers:
            return f"{subject} was rolled back, and the old revision serves; {advice}. The cause: {cause}"
        if dead := stable.why_dead():
            outage = f"the old revision cannot serve either: {dead}"
            return f"{subject} was rolled back, and {outage}; {advice}. The cause of the rollback: {cause}"
        return f"{subject} was rolled back, and the old revision does not answer now; {advice}. The cause: {cause}"

    def _try(self, status: CanaryStatus, sizes: dict[str, int]) -> CanaryStatus:
        plan, name, snapshot = self.plan, self.model.name, self.snapshot
        roles = (group.role for group in self.current.engines(name) if group.name in sizes)
        if self.stopped or not can_serve(roles):  # It starts over when there is a model to try.
            return status.model_copy(update={"state": "Starting", "start_time": None, "probing": False, "message": ""})
        if not status.start_time:
            status = self._enter(status, "Starting")

        fitting = fitting_cells(name, sizes, self.cells, snapshot.status)
        smaller = groups.making_room(plan.blueprint, self.current, name, sizes, fitting)
        tried = with_weights(groups.with_canary(smaller, self.current, self.model, sizes), snapshot.stored)
        canary = find_cells(name, tried, self.cells)
        status = self._judged(status, canary)
        if status.state not in UNDECIDED:
            return status

        if self._has_weights():
            plan.blueprint = tried
        plan.outputs += (*canary.deadlines(), *self._stable_cells().deadlines())
        if status.state == "Starting":
            plan.outputs.append(Deadline(seconds(status.start_time or "") + self.settings.start_deadline_seconds))
            plan.outputs.append(Pending("Canary", f"the canary of {name} is starting"))
        else:
            plan.routes[name] = route = self._route(status, canary)
            doing = f"gets {round(100 * route.share, 1):g}% of the requests; {status.message}"
            plan.outputs.append(Pending("Canary", f"the canary of {name} {doing.removesuffix('; ')}"))
        return status

    def _judged(self, status: CanaryStatus, canary: CanaryCells) -> CanaryStatus:
        began, now, stable = seconds(status.start_time or ""), self.snapshot.now, self._stable_cells()
        if cause := next(canary.faults(adapters.recall(self.snapshot.status), self.memory, began, now), None):
            return self._enter(status, "RolledBack", cause)
        # A dead revision has nothing to protect. Its pods would keep their GPUs, and most clients would get no answer.
        if not canary.has_a_problem and (dead := stable.why_dead()):
            return self._enter(status, "Promoted", f"the old revision cannot serve: {dead}")
        if status.state == "Starting":
            return self._judged_at_its_start(status, canary, stable)
        if not canary.can_carry and not canary.are_all_placed:
            return self._enter(status, "Starting")  # It was evicted or deleted, which is no evidence against it.
        return self._compare(status, now - began, serves=canary.can_carry > 0)

    def _judged_at_its_start(self, status: CanaryStatus, canary: CanaryCells, stable: StableCells) -> CanaryStatus:
        limit, now = self.settings.start_deadline_seconds, self.snapshot.now
        overdue = now >= seconds(status.start_time or "") + limit
        if canary.can_carry and (overdue or not stable.is_starting):
            status = self._enter(status, "Comparing")
            return self._compare(status, now - seconds(status.start_time or ""), serves=True)
        if not overdue:
            return status
        if not canary.are_all_placed and (cell := stable.engine_in_the_way()):
            cause = f"pod {cell.leader.name} is not ready, and the canary has had no room for {limit} s"
            return self._enter(status, "Promoted", f"the old revision cannot serve: {cause}")
        return self._enter(status, "RolledBack", f"it did not serve within {limit} s: {canary.why_not_serving()}")

    def _compare(self, status: CanaryStatus, elapsed: float, serves: bool) -> CanaryStatus:
        # Time alone can decide, so the pool is planned again even if no count changes.
        request, elapsed = ReadComparison(status.release or ""), int(elapsed)
        self.plan.outputs += (request, Deadline(seconds(status.start_time or "") + elapsed + 1))
        if not (counted := self.snapshot.report(request)):
            return status
        verdict = comparison.judge(counted, self.settings, elapsed)
        if verdict.worse:
            return self._enter(status, "RolledBack", verdict.worse)
        if verdict.enough and serves and elapsed >= self.settings.duration_seconds:
            return self._enter(status, "Promoted", verdict.figures)
        probing = status.probing or comparison.needs_probes(counted, self.settings, elapsed)
        if status.message and probing == status.probing and elapsed % REPORT_SECONDS:
            return status
        note = "; clients send too few requests, so the endpoint sends probes" if probing else ""
        return status.model_copy(update={"probing": probing, "message": verdict.figures + note})

    def _route(self, status: CanaryStatus, canary: CanaryCells) -> CanaryRoute:
        name = self.model.name
        served = self.model.served_name or name
        was = next(each.served_name or name for each in self.stable.spec.models if each.name == name)
        share = min(fraction(self.settings.traffic), canary.can_carry)
        return CanaryRoute(
            release=status.release or "",
            url=names.model_url(self.snapshot.pool, names.canary(name)),
            send_as=None if served == was else served,
            share=share,
            probe=status.probing or not share,  # One that has stopped being ready is sent no client, and fails these.
        )

    def _has_weights(self) -> bool:
        """Whether the canary's cells may be created: no stable cell makes room before its node has the weights."""
        engines = self.current.engines(self.model.name)
        found = follow_weights(self.current, engines, {}, self.snapshot)
        begun = bool(cells_of(names.canary(self.model.name), self.cells))
        for group in engines:
            old = staying(self.cells, group.name) if not begun and not group.max_surge else []
            found.add(prefetch(self.current, group, old, self.snapshot))
        self.plan.outputs += found.result
        self.plan.downloads.append(found)
        return not found.held

    def _overruled(self, status: CanaryStatus) -> CanaryStatus:
        if status.release in _listed(names.ABORT, self.snapshot):
            return self._enter(status, "RolledBack", "it was aborted by hand") if status.state in UNDECIDED else status
        if status.release in _listed(names.PROMOTE, self.snapshot) and status.state != "Promoted":
            return self._enter(status, "Promoted", "it was promoted by hand")
        return status

    def _enter(self, status: CanaryStatus, state: str, message: str = "") -> CanaryStatus:
        if state in EVENTS:
            reason, what = EVENTS[state]
            text = f"the release {status.release} of {status.model} {what.format(message)}"
            self.plan.outputs.append(RecordEvent(reason, text, status.model, warning=state == "RolledBack"))
        update = {"state": state, "message": message, "start_time": timestamp(self.snapshot.now), "probing": False}
        return status.model_copy(update=update)
