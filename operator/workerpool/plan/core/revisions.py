"""A model across the pool's revisions: the name of its engines, which have served, and running it as it once was."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.plan.core.history import Revision, has_served
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.routing.routers import can_serve
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.model import with_live_fields

Resolve = Callable[[Blueprint], Blueprint]  # gives provisional groups the revisions that have been looked up


def release_of(blueprint: Blueprint, model: str) -> str:
    """The name of what the model's engines are made from. Their number and their routers are no part of it.

    A release's name in the status is this one followed by the pool's `metadata.generation`, so the two are never equal.
    """
    return names.digest({group.name: group.revision_inputs for group in blueprint.engines(model)}, 8)


def can_run_beside(earlier: Blueprint, current: Blueprint, model: str) -> bool:
    """Whether the earlier spec has the model, and its groups name nothing that has left the pool since."""
    if not earlier.engines(model):
        return False
    for group in earlier.groups.values():
        if group.model != model:
            continue
        for name in earlier.uses[group.name]:
            if name.startswith(("models.", "groups.", "ray.")) and name not in current.values:
                return False
    return True


def at_earlier_revision(current: Blueprint, earlier: Blueprint, model: Model) -> Blueprint:
    """The pool with this model as it was, but with today's sizes and with all else that restarts nothing."""
    own = {name: group for name, group in earlier.groups.items() if group.model == model.name}
    # The order stays, since the first group decides the selector that an HPA uses.
    groups = {name: group for name, group in current.groups.items() if group.model != model.name or name in own}
    for name, group in own.items():
        today = groups.get(name, group)
        if today.model == model.name:
            groups[name] = replace(group.sized_like(today), surges_alone=True)

    was = next(each for each in earlier.spec.models if each.name == model.name)
    routers = current.routers(model.name)
    if routers and not earlier.routers(model.name) and current.is_named(routers.name):
        groups[routers.name] = routers
        was = was.model_copy(update={"router": model.router})

    models = list(current.spec.models)
    models[models.index(model)] = with_live_fields(was, model)
    return replace(current, spec=current.spec.model_copy(update={"models": models}), groups=groups)


def note_served(
    history: Sequence[Revision],
    current: Blueprint,
    runs_from: Mapping[str, str],
    resolve: Resolve,
    cells: Cells,
    memory: Memory,
) -> list[Revision]:
    """Returns the revisions, with the models that have served from each in its record.

    `current` is what the last of them makes. `runs_from` has a revision's digest for each model that may be running
    from another than the last.
    """
    noted = []
    for revision in history:
        blueprint = None
        if revision is history[-1]:
            blueprint = current
        elif revision.digest in runs_from.values() or not revision.has_stored_record:
            blueprint = revision.blueprint(current)

        served = dict(revision.record.served)
        if blueprint and any(model.name not in served for model in blueprint.spec.models):
            served |= _newly_served(revision, resolve(blueprint), history, runs_from, cells, memory)
        noted.append(replace(revision, record=revision.record.model_copy(update={"served": served})))
    return noted


def _newly_served(
    revision: Revision,
    blueprint: Blueprint,
    history: Sequence[Revision],
    runs_from: Mapping[str, str],
    cells: Cells,
    memory: Memory,
) -> dict[str, str]:
    served = {}
    for model in blueprint.spec.models:
        if model.name in revision.record.served:
            continue
        release = release_of(blueprint, model.name)
        if (
            has_served(history, model.name, release)
            or _served_before_it_had_a_record(revision, model.name, runs_from, memory)
            or _serves(blueprint, model.name, cells)
        ):
            served[model.name] = release
    return served


def _served_before_it_had_a_record(
    revision: Revision, model: str, runs_from: Mapping[str, str], memory: Memory
) -> bool:
    """Its cells may be gone or dead by now, so the status has to tell."""
    if revision.has_stored_record or not memory.has_served(model):
        return False
    if not revision.stored:
        return revision.number == 1  # The pool has had no other spec.
    return runs_from.get(model) == revision.digest


def _serves(blueprint: Blueprint, model: str, cells: Cells) -> bool:
    roles = []
    for group in blueprint.engines(model):
        running = {cell.leader.revision for cell in staying(cells, group.name) if cell.serving}
        if group.revision in running:
            roles.append(group.role)
    return can_serve(roles)
