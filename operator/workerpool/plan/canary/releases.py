"""The course of a release: `Starting`, `Comparing`, and then `Promoted` or `RolledBack`. The spec is never written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from workerpool.api import names
from workerpool.api.endpoint_table import CanaryRoute
from workerpool.api.model import Model
from workerpool.api.serving import fraction
from workerpool.api.status import CanaryStatus, seconds, timestamp
from workerpool.plan.actions import RecordEvent
from workerpool.plan.canary import comparison, groups
from workerpool.plan.effective import as_planned, with_weights
from workerpool.plan.history import Revision
from workerpool.plan.memory import Memory
from workerpool.plan.observed.cells import Cell, Cells, every, staying
from workerpool.plan.observed.snapshot import Problem, Snapshot
from workerpool.plan.requests import ReadComparison
from workerpool.plan.result import Deadline, Output, Pending
from workerpool.plan.serving.routing import can_serve
from workerpool.plan.sizing import why_stopped
from workerpool.plan.weights import downloads
from workerpool.specs.blueprint import Blueprint

PASSING_SECONDS = 60  # A pull or a missing Secret may come right by itself, so it is given this long.
NOT_ITS_FAULT = ("Deleted", "Evicted", "Preempted")


@dataclass
class Releases:
    blueprint: Blueprint  # what should run: the spec, but for the models whose release has not been promoted
    statuses: dict[str, CanaryStatus] = field(default_factory=dict)
    routes: dict[str, CanaryRoute] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)


def plan_releases(
    current: Blueprint, history: Sequence[Revision], cells: Cells, memory: Memory, seen: Snapshot
) -> Releases:
    releases = Releases(current)
    for model in current.spec.models:
        last = model.canary and (
            memory.canaries.get(model.name) or _first_stable(current, model, history, cells, memory, seen)
        )
        if not last:
            continue
        kept = next((revision.blueprint(current) for revision in history if revision.digest == last.stable_spec), None)
        stable = kept and with_weights(kept, seen.stored)
        made_from = groups.release_of(current, model.name)
        if (
            stable
            and groups.can_run_beside(stable, current, model.name)
            and groups.release_of(stable, model.name) != made_from
        ):
            _Release(releases, current, stable, model, cells, memory, seen).advance(last, made_from, history)
        else:
            releases.statuses[model.name] = CanaryStatus(
                model=model.name, stable_spec=history[-1].digest, message=last.message if last.state == "Stable" else ""
            )
    return releases


def _first_stable(
    current: Blueprint, model: Model, history: Sequence[Revision], cells: Cells, memory: Memory, seen: Snapshot
) -> CanaryStatus | None:
    """The newest spec that the running engines are made from. Until a model has served, there is nothing to protect."""
    running = [c for c in every(cells) if c.first.model == model.name and c.first.policy.is_engine and not c.leaving]
    if not memory.has_served(model.name) or (running and not any(cell.ready for cell in running)):
        return None
    for revision in reversed(history):
        if kept := revision.blueprint(current):
            made = {group.name: group.same_revisions for group in with_weights(kept, seen.stored).engines(model.name)}
            if made and all(cell.first.revision in made.get(cell.first.group, ()) for cell in running):
                return CanaryStatus(model=model.name, stable_spec=revision.digest)
    return None


@dataclass(frozen=True)
class _Release:
    """One pass over one model whose spec is not its stable one. It adds what it decides to `plan`."""

    plan: Releases
    current: Blueprint
    stable: Blueprint
    model: Model
    cells: Cells
    memory: Memory
    seen: Snapshot

    def advance(self, status: CanaryStatus, made_from: str, history: Sequence[Revision]) -> None:
        plan, name, seen = self.plan, self.model.name, self.seen
        # The generation makes the name new each time, so that an old `promote` or `abort` does not apply to it.
        if not (status.release or "").startswith(made_from):
            if status.state == "Promoted":  # It was promoted, so it is what the next release is compared with.
                status = status.model_copy(update={"stable_spec": self._spec_of(status, history)})
            status = self._enter(status, "Starting", "", release=f"{made_from}-{seen.pool_generation}")
        sizes = groups.canary_sizes(self.model, as_planned(self.current, seen.status).engines(name))
        status = self._overruled(status)
        stored = any((s.release, s.state) == (status.release, "Promoted") for s in seen.stored.canaries or ())
        if status.state == "Promoted" and stored and not self._cells_of(names.canary(name)):
            plan.statuses[name] = CanaryStatus(model=name, stable_spec=history[-1].digest, message=status.message)
            return

        plan.blueprint = groups.at_stable(plan.blueprint, self.stable, self.model)
        if status.state in ("Starting", "Comparing"):
            status = self._try(status, sizes)
        if status.state == "Promoted":
            plan.blueprint = groups.making_room(
                plan.blueprint, name, sizes if self._cells_of(names.canary(name)) else {}
            )
            plan.outputs.append(
                Pending("Canary", f"the release {status.release} of {name} is promoted, and its canary drains")
            )
        elif status.state == "RolledBack":
            advice = "change the spec, or run `workerpool undo` or `workerpool promote`"
            result = f"the release {status.release} of {name} was rolled back, and the old revision serves"
            plan.outputs.append(Problem("RolledBack", f"{result}; {advice}. The cause: {status.message}"))
        plan.statuses[name] = status

    def _try(self, status: CanaryStatus, sizes: dict[str, int]) -> CanaryStatus:
        plan, name, seen, settings = self.plan, self.model.name, self.seen, self.model.canary
        assert settings
        roles = (group.role for group in self.current.engines(name) if group.name in sizes)
        if why_stopped(self.current, seen) or not can_serve(roles):  # It starts over when there is a model to try.
            return status.model_copy(update={"state": "Starting", "start_time": None, "probing": False, "message": ""})
        if not status.start_time:
            status = status.model_copy(update={"start_time": timestamp(seen.now)})
        began = seconds(status.start_time or "")

        ready, outputs = self._prepare()
        tried = with_weights(
            groups.with_canary(groups.making_room(plan.blueprint, name, sizes), self.current, self.model, sizes),
            seen.stored,
        )
        own = [cell for cell in self._cells_of(names.canary(name)) if self._is_of(cell, tried)]
        if cause := next(self._faults(own, tried, began), None):
            return self._enter(status, "RolledBack", cause)
        share = self._share(own, tried)
        if status.state == "Starting" and share:
            status, began = self._enter(status, "Comparing", ""), seen.now
        if status.state == "Comparing":
            status = self._compare(status, seen.now - began)
        elif seen.now >= began + settings.start_deadline_seconds:
            return self._enter(status, "RolledBack", f"it did not serve within {settings.start_deadline_seconds} s")
        if status.state not in ("Starting", "Comparing"):
            return status

        if ready:
            plan.blueprint = tried
        if status.state == "Comparing":
            served = self.model.served_name or name
            was = next(each.served_name or name for each in self.stable.spec.models if each.name == name)
            url, send_as = names.model_url(seen.pool, names.canary(name)), None if served == was else served
            plan.routes[name] = CanaryRoute(
                release=status.release or "", url=url, send_as=send_as, share=share, probe=status.probing
            )
        doing = (
            f"gets {share:.0%} of the requests; {status.message}".rstrip("; ")
            if status.state == "Comparing"
            else "is starting"
        )
        limits = (settings.start_deadline_seconds, settings.duration_seconds)
        plan.outputs += [
            *outputs,
            *(Deadline(began + limit) for limit in limits),
            Pending("Canary", f"the canary of {name} {doing}"),
        ]
        plan.outputs += (Deadline(cell.first.created + PASSING_SECONDS) for cell in own)
        return status

    def _prepare(self) -> tuple[bool, list[Output]]:
        """Whether the canary's cells may be created: no stable cell makes room before its node has the weights."""
        engines, seen = self.current.engines(self.model.name), self.seen
        outputs = list(downloads.follow_weights(self.current, engines, {}, self.memory, seen))
        begun, ready = bool(self._cells_of(names.canary(self.model.name))), True
        for group in engines:
            old = staying(self.cells, group.name) if not begun and not group.max_surge else []
            fetched, more = downloads.prefetch(self.current, group, old, seen)
            ready, outputs = ready and fetched, outputs + more
        return ready, outputs

    def _compare(self, status: CanaryStatus, elapsed: float) -> CanaryStatus:
        settings = self.model.canary
        assert settings
        self.plan.outputs.append(request := ReadComparison(status.release or ""))
        if not (counted := self.seen.report(request)):
            return status
        verdict = comparison.judge(counted, settings, elapsed)
        if verdict.worse:
            return self._enter(status, "RolledBack", f"{verdict.worse} ({verdict.figures})")
        if verdict.enough and elapsed >= settings.duration_seconds:
            return self._enter(status, "Promoted", verdict.figures)
        self.plan.outputs.append(Deadline(int(self.seen.now) + 2))  # Without requests, the counts would never change.
        probing = status.probing or comparison.needs_probes(counted, settings, elapsed)
        note = "; clients send too few requests, so the endpoint sends probes" if probing else ""
        return status.model_copy(update={"probing": probing, "message": verdict.figures + note})

    def _faults(self, own: Sequence[Cell], tried: Blueprint, began: float) -> Iterator[str]:
        for worker in (worker for cell in own for worker in cell.workers if not worker.busy_ports):
            lasting = self.seen.now >= worker.created + PASSING_SECONDS
            if worker.problem and (lasting or worker.problem.reason in ("CrashLoop", "OutOfMemory")):
                yield f"pod {worker.name} {worker.problem.message}"
            elif worker.restarts and any(cell.ready for cell in own):
                yield f"pod {worker.name} crashed and was restarted"
        for group in tried.engines(names.canary(self.model.name)):
            failure = self.memory.failures.get(group.name)
            if failure and failure.reason not in NOT_ITS_FAULT and seconds(failure.time) >= began:
                yield f"pod {failure.worker} {failure.message}"

    def _share(self, own: Sequence[Cell], tried: Blueprint) -> float:
        """Never more than the canary's part of the cells that serve, in any role. It is 0 while it cannot answer."""
        assert self.model.canary
        canary, routers = self._cells_of(names.canary(self.model.name)), tried.routers(names.canary(self.model.name))
        new = [cell.first.record.role for cell in own if cell.serving and cell.first.policy.is_engine]
        old = [c.first.record.role for c in self._cells_of(self.model.name) if c.serving and c.first.policy.is_engine]
        routed = not routers or any(cell.ready and cell.first.policy.is_router for cell in own)
        if not routed or not can_serve(new) or any(cell.serving and cell not in own for cell in canary):
            return 0
        parts = (new.count(role) / (new.count(role) + old.count(role)) for role in set(new))
        return min(fraction(self.model.canary.traffic), *parts)

    def _overruled(self, status: CanaryStatus) -> CanaryStatus:
        if status.release in self.seen.aborted and status.state in ("Starting", "Comparing"):
            return self._enter(status, "RolledBack", "it was aborted by hand")
        if (
            status.release in self.seen.promoted
            and status.release not in self.seen.aborted
            and status.state != "Promoted"
        ):
            return self._enter(status, "Promoted", "it was promoted by hand")
        return status

    def _enter(self, status: CanaryStatus, state: str, message: str, **fields: Any) -> CanaryStatus:
        status = status.model_copy(
            update={
                "state": state,
                "message": message,
                "start_time": timestamp(self.seen.now),
                "probing": False,
                **fields,
            }
        )
        subject = f"the release {status.release} of {status.model}"
        if state == "Comparing":
            self.plan.outputs.append(RecordEvent("CanaryStarted", f"{subject} begins to get requests", warning=False))
        elif state == "Promoted":
            self.plan.outputs.append(
                RecordEvent("CanaryPromoted", f"{subject} is promoted: {message}", status.model, False)
            )
        elif state == "RolledBack":
            self.plan.outputs.append(
                RecordEvent("CanaryRolledBack", f"{subject} is rolled back: {message}", status.model)
            )
        return status

    def _spec_of(self, status: CanaryStatus, history: Sequence[Revision]) -> str:
        for revision in reversed(history):
            kept = revision.blueprint(self.current)
            if kept and (status.release or "").startswith(
                groups.release_of(with_weights(kept, self.seen.stored), status.model)
            ):
                return revision.digest
        return status.stable_spec

    def _cells_of(self, model: str) -> list[Cell]:
        return [cell for cell in every(self.cells) if cell.first.model == model and cell.first.policy.rolls_with_model]

    @staticmethod
    def _is_of(cell: Cell, tried: Blueprint) -> bool:
        group = tried.groups.get(cell.first.group)
        return bool(
            group
            and not cell.leaving
            and (cell.first.revision, cell.first.generation) == (group.revision, group.generation)
        )
