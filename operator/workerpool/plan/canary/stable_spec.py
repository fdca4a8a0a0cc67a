"""Which of the pool's revisions a model's stable track is made from, and whether today's spec is a release."""

from collections.abc import Iterator, Sequence

from workerpool.api.status import CanaryStatus
from workerpool.plan.canary.cells import cells_of
from workerpool.plan.canary.state import recall
from workerpool.plan.core.history import Revision, has_served
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.revisions import release_of
from workerpool.plan.weights.state import with_weights
from workerpool.specs.blueprint import Blueprint


def last_status(
    current: Blueprint, model: str, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> CanaryStatus | None:
    """The model's entry in the status, with the stable spec that holds now. None while there is nothing to protect."""
    last = recall(snapshot.status).get(model)
    if not last:
        return _first_status(current, model, history, cells, memory, snapshot)

    if last.state == "Promoted" and not is_about(last, current):
        # The next release is compared with the promoted one.
        digest = _newest_with_release(last, history, current, snapshot)
    elif any(revision.digest == last.stable_spec for revision in history):
        return last
    else:
        digest = _newest_that_made(_running_engines(model, cells), model, history, current, snapshot)

    if not digest:
        return last
    return last.model_copy(update={"stable_spec": digest})


def stable_blueprint(
    status: CanaryStatus, current: Blueprint, history: Sequence[Revision], snapshot: Snapshot
) -> Blueprint | None:
    for revision in history:
        if revision.digest == status.stable_spec:
            return _blueprint_of(revision, current, snapshot)
    return None


def is_a_release(
    stable: Blueprint, current: Blueprint, last: CanaryStatus, history: Sequence[Revision], cells: Cells
) -> bool:
    """Going back to engines that have served, or that still do, needs no canary."""
    release = release_of(current, last.model)
    if release == release_of(stable, last.model):
        return False
    if is_about(last, current):
        return True
    if has_served(history, last.model, release):
        return False
    if last.state != "Stable":
        return True

    new_revisions = _engine_revisions(current, last.model) - _engine_revisions(stable, last.model)
    for cell in cells_of(last.model, cells):
        if cell.ready and (cell.leader.group, cell.leader.revision) in new_revisions:
            return False
    return True


def is_about(status: CanaryStatus, blueprint: Blueprint) -> bool:
    """Whether the release in the status is that of the blueprint's engines."""
    if not status.release:
        return False
    return status.release.startswith(release_of(blueprint, status.model))


def _first_status(
    current: Blueprint, model: str, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> CanaryStatus | None:
    if not memory.has_served(model):
        return None
    running = _running_engines(model, cells)
    if running and not any(cell.ready for cell in running):
        return None

    # A sleeping model has no cell to tell by. If one edit adds `canary` and a release, the spec before it is stable.
    just_edited = snapshot.status.observed_generation != snapshot.pool_generation
    if just_edited and not running:
        history = history[:-1]

    digest = _newest_that_made(running, model, history, current, snapshot)
    if not digest:
        return None
    return CanaryStatus(model=model, stable_spec=digest)


def _running_engines(model: str, cells: Cells) -> list[Cell]:
    return [cell for cell in cells_of(model, cells) if cell.leader.policy.is_engine and not cell.leaving]


def _engine_revisions(blueprint: Blueprint, model: str) -> set[tuple[str, str]]:
    """Each engine group's name, with its revision."""
    return {(group.name, group.revision) for group in blueprint.engines(model)}


def _newest_with_release(
    status: CanaryStatus, history: Sequence[Revision], current: Blueprint, snapshot: Snapshot
) -> str | None:
    for digest, blueprint in _newest_first(history, current, snapshot):
        if is_about(status, blueprint):
            return digest
    return None


def _newest_that_made(
    running: Sequence[Cell], model: str, history: Sequence[Revision], current: Blueprint, snapshot: Snapshot
) -> str | None:
    in_use = {(cell.leader.group, cell.leader.revision) for cell in running}
    for digest, blueprint in _newest_first(history, current, snapshot):
        if blueprint.engines(model) and in_use <= _engine_revisions(blueprint, model):
            return digest
    return None


def _newest_first(
    history: Sequence[Revision], current: Blueprint, snapshot: Snapshot
) -> Iterator[tuple[str, Blueprint]]:
    for revision in reversed(history):
        blueprint = _blueprint_of(revision, current, snapshot)
        if blueprint:
            yield revision.digest, blueprint


def _blueprint_of(revision: Revision, current: Blueprint, snapshot: Snapshot) -> Blueprint | None:
    blueprint = revision.blueprint(current)
    if not blueprint:
        return None
    return with_weights(blueprint, snapshot.stored)
