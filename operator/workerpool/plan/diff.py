"""What an edit would do to the cells that run, and to the endpoint."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from workerpool.api import names
from workerpool.manifests import endpoint
from workerpool.plan.observed.cells import Cells, every
from workerpool.ports import ranges
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.revisions import as_running
from workerpool.specs.worker import WorkerSpec


class Change(NamedTuple):
    group: str
    action: Literal["create", "remove", "restart", "outdate", "run again", "update"]
    cells: list[int]
    why: str = ""

    @property
    def span(self) -> str:
        return ranges.show(ranges.joined(self.cells))


def changes(running: Blueprint | None, edited: Blueprint, cells: Cells) -> Iterator[Change]:
    edited = as_running(edited, ((c.first.group, c.first.revision, c.first.generation) for c in every(cells)))
    groups, before = {} if edited.spec.suspend else edited.groups, running.groups if running else {}
    for name in {**groups, **cells}:
        group, present = groups.get(name), [cell.first for cell in cells.get(name, {}).values() if not cell.leaving]
        size = group.cells if group else 0
        # A router's index means nothing, so routers are counted.
        places = {i if first.policy.interchangeable else first.cell: first for i, first in enumerate(present)}
        if gone := [first.cell for place, first in places.items() if place >= size]:
            yield Change(name, "remove", gone, "suspended" if edited.spec.suspend else "")
        if not group:
            continue
        kept = [first for place, first in places.items() if place < size]
        if stale := [w.cell for w in kept if (w.revision, w.generation) != (group.revision, group.generation)]:
            on_delete = group.settings.group.rollout.type == "OnDelete"
            yield Change(name, "outdate" if on_delete else "restart", stale, why(before.get(name), group))
        elif group.static and (engines := _changing_engines(edited, group, cells)):
            yield Change(name, "restart", [w.cell for w in kept], f"its arguments list the cells of {engines}")
        if new := [place for place in range(size) if place not in places]:
            yield Change(name, "create", new)
    if running and running.job and edited.job and running.job.run_id != edited.job.run_id:
        yield Change("ray.job", "run again", [], "runId changes")
    yield from _endpoint_changes(running, edited)


def _endpoint_changes(running: Blueprint | None, edited: Blueprint) -> Iterator[Change]:
    was, now = _endpoint_settings(running), _endpoint_settings(edited)
    if not (was and now):
        if was or now:
            cause = "suspended" if edited.spec.suspend else ""
            yield Change(names.ENDPOINT_NAME, "create" if now else "remove", [], cause)
    elif changed := [field for field in now if was[field] != now[field]]:
        restarts = not set(changed).isdisjoint(endpoint.FIELDS_OF_THE_POD)
        cause = "; ".join(f"{field} changes" for field in changed)
        yield Change(names.ENDPOINT_NAME, "restart" if restarts else "update", [], cause)


def _endpoint_settings(blueprint: Blueprint | None) -> dict[str, object]:
    if not blueprint or blueprint.spec.suspend or not (spec := blueprint.spec.endpoint):
        return {}
    return spec.model_dump() | {"the list of models": endpoint.table(blueprint, spec, version=0).routes}


def _changing_engines(edited: Blueprint, router: WorkerSpec, cells: Cells) -> str:
    def revisions(group: WorkerSpec) -> list[str]:
        return [cell.first.revision for cell in cells.get(group.name, {}).values()]

    return ", ".join(g.name for g in edited.engines(router.model) if revisions(g) != [g.revision] * g.cells)


def why(old: WorkerSpec | None, new: WorkerSpec) -> str:
    """Names fields, and gives no value of `env`, `args` or a template, since the output may end up in a review."""
    if not old:
        return "they were made from another spec"
    was, now = (
        old.revision_inputs | {"generation": old.generation},
        new.revision_inputs | {"generation": new.generation},
    )
    reasons = []
    for field in (field for field in {**was, **now} if was.get(field) != now.get(field)):
        if field == "generation":
            reasons.append("the model starts a new generation")
        elif isinstance(was.get(field) or now.get(field), str | int):
            reasons.append(f"{field}: {was.get(field, 'unset')} -> {now.get(field, 'unset')}")
        else:
            reasons.append(f"{field} changes")
    return "; ".join(reasons) or "an earlier edit has not reached them yet"
