"""Which of a job's missing cells may be made in this pass, and whether those that it has must go."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workerpool.api.schema import Json
from workerpool.api.status import Placement, timestamp
from workerpool.manifests import gang, gpu_nodes
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle.create import MissingCell
from workerpool.plan.core.observed.cells import CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Node, Snapshot
from workerpool.plan.core.requests import ListNodes
from workerpool.plan.core.result import Result, Waiting
from workerpool.plan.job.placement import admission, order, room, turns
from workerpool.plan.job.placement.demand import Shape, Share, shape_of, shares_of
from workerpool.plan.job.placement.report import describe, report
from workerpool.plan.job.placement.rivals import Rivals
from workerpool.plan.job.state import is_under_way

# Only the API server checks most of a `podTemplate`. It is left to say what is wrong with one.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class JobPlacement:
    allowed: Sequence[MissingCell]  # the cells that may be created
    retired: frozenset[CellKey]
    status: Placement | None = None
    objects: Sequence[Json] = ()  # what a gang scheduler needs
    result: Result = field(default_factory=Result)


def place_job(
    missing: Sequence[MissingCell], retired: frozenset[CellKey], desired: Desired, cells: Cells, snapshot: Snapshot
) -> JobPlacement:
    as_asked = JobPlacement(missing, retired)
    if not _has_a_job_to_run(desired, snapshot):
        return as_asked

    shares = shares_of(desired, cells, retired)
    own = _recall(desired, snapshot)
    members = admission.members_of(shares, desired.blueprint)
    if members:
        return _under_a_gang_scheduler(
            as_asked, own.model_copy(update={"claims": []}), members, desired, cells, snapshot
        )

    if not any(share.lacking for share in shares):
        workers = [worker for share in shares for worker in share.workers]
        forgotten = {"wait_start_time": None, "not_before": None, "refused": False}
        placed = own.entering("Placed", snapshot.now, claims=room.as_claims(room.usage(workers)), **forgotten)
        return replace(as_asked, status=placed)

    # It keeps its claims, so the room of the pods that it has lost is still its own.
    if is_under_way(snapshot.status.job):
        return replace(as_asked, status=own.entering("Placing", snapshot.now))
    if own.state not in ("Waiting", "Requesting", "Claiming"):
        own = own.entering("Placing", snapshot.now)

    try:
        return _by_turns(as_asked, own, shares, desired, cells, snapshot)
    except MALFORMED:
        if not any(share.group.settings.templates for share in shares):
            raise
        return replace(as_asked, result=Result(requests=[_list_nodes(snapshot)]))


def _has_a_job_to_run(desired: Desired, snapshot: Snapshot) -> bool:
    job, status = desired.blueprint.job, snapshot.status.job
    if not job or desired.stopped:
        return False
    return not (status and status.finished and status.run_id == job.run_id)


def _recall(desired: Desired, snapshot: Snapshot) -> Placement:
    now = timestamp(snapshot.now)
    own = snapshot.status.placement or Placement(state="Waiting", since=now)
    fields: dict[str, object] = {
        "pool": f"{snapshot.pool.namespace}/{snapshot.pool.name}",
        "devices": gpu_nodes.extended_resources(desired.groups.values()),
        "wait_start_time": own.wait_start_time or now,
    }
    if snapshot.status.observed_generation != snapshot.pool_generation:  # An edit may be the cure.
        fields |= {"not_before": None, "refused": False}
    return own.model_copy(update=fields)


def _list_nodes(snapshot: Snapshot) -> ListNodes:
    return ListNodes(frozenset([snapshot.pool.uid]))


def _by_turns(
    as_asked: JobPlacement, own: Placement, shares: Sequence[Share], desired: Desired, cells: Cells, snapshot: Snapshot
) -> JobPlacement:
    shapes = {share.group.name: shape_of(share, desired.blueprint, snapshot) for share in shares}
    list_nodes = _list_nodes(snapshot)
    result = Result(requests=[list_nodes])
    deadline_seconds = desired.blueprint.spec.scheduling_deadline_seconds

    nodes: Sequence[Node] | None = snapshot.report(list_nodes)
    if nodes is None and not snapshot.unknown(list_nodes):
        # Until the nodes have been listed, nothing is given up and no turn begins.
        result.add(report(own, deadline_seconds, snapshot))
        allowed = _allowed(own, as_asked, shares, shapes, desired, cells)
        return JobPlacement(allowed, as_asked.retired, own, result=result)

    turn_seconds = max(deadline_seconds, turns.SHORTEST_TURN_SECONDS)
    rivals = Rivals(own, snapshot.cluster.placements(snapshot.pool.uid))
    turn = turns.take_turn(turns.Situation(shares, shapes, nodes or (), rivals, turn_seconds, snapshot))
    own = turn.placement.model_copy(update={"message": describe(turn, shapes, snapshot.pool)})
    result.add(report(own, deadline_seconds, snapshot))

    pause = turns.LOOK_SECONDS if own.state == "Waiting" else 1
    result.deadlines.append((snapshot.now // pause + 1) * pause)

    retired = as_asked.retired
    if own.state == "Waiting":
        retired = frozenset(cell.key for cell in every(cells))
    return JobPlacement(_allowed(own, as_asked, shares, shapes, desired, cells), retired, own, result=result)


def _allowed(
    own: Placement,
    as_asked: JobPlacement,
    shares: Sequence[Share],
    shapes: dict[str, Shape],
    desired: Desired,
    cells: Cells,
) -> Sequence[MissingCell]:
    if own.state not in ("Placing", "Requesting"):
        return []
    if own.refused:  # A large pod may have an affinity for smaller ones.
        return as_asked.allowed
    return order.largest_first(as_asked.allowed, shares, shapes, desired, cells, as_asked.retired)


def _under_a_gang_scheduler(
    as_asked: JobPlacement, own: Placement, members: Sequence[Share], desired: Desired, cells: Cells, snapshot: Snapshot
) -> JobPlacement:
    """Its queue decides the order of jobs, so this one takes no part in the turns."""
    if is_under_way(snapshot.status.job):
        return replace(as_asked, status=own.entering("Placed", snapshot.now, wait_start_time=None))

    own = admission.advance(own, members, desired.blueprint, cells, as_asked.retired, snapshot.now)
    if own.state == "Placed":
        return replace(as_asked, status=own)

    if own.state == "Draining":
        going = {cell.key for cell in admission.cells_of(members, cells)}
        result = Result(waiting=[Waiting("the job's pods are replaced, to be admitted together")])
        return JobPlacement([], as_asked.retired | going, own, result=result)

    first = members[0].group
    assert first.settings.group.gang
    queue = first.settings.group.gang.queue
    result = Result(waiting=[Waiting(f"the job waits for its admission to the queue {queue}")])
    if not own.admission:
        return JobPlacement([], as_asked.retired, own, result=result)

    whole = admission.describe(own.admission, members)
    objects = gang.objects_of_admission(snapshot.pool, first, whole)
    existing = {(found.kind, found.name) for found in snapshot.objects}
    allowed = []
    if all((manifest["kind"], whole.name) in existing for manifest in objects):
        names = {share.group.name for share in members}
        wanted = [cell for cell in as_asked.allowed if cell.group.name in names and cell.index < cell.group.cells]
        allowed = [replace(cell, admission=whole) for cell in wanted]
    return JobPlacement(allowed, as_asked.retired, own, objects, result)
