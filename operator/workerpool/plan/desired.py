"""The one step that says which groups should exist, at which revision and with which cells."""

from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.api.status import PoolStatus
from workerpool.plan.autoscaling.failed_starts import Review, review_starts
from workerpool.plan.autoscaling.step import Scaling, size_groups
from workerpool.plan.canary.step import ReleasePlan, plan_releases, size_causes
from workerpool.plan.core.desired import SUSPENDED, Desired, Stop
from workerpool.plan.core.history import Revision
from workerpool.plan.core.memory import Memory, recall
from workerpool.plan.core.observed.cells import Cells, every
from workerpool.plan.core.observed.snapshot import Cluster, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.hangs.step import FAILURE_KINDS
from workerpool.plan.job.step import groups_in_use, why_shut_down
from workerpool.plan.weights.state import with_weights
from workerpool.plan.weights.step import blocked_groups, preferred_nodes
from workerpool.ports.ledger import Ledger
from workerpool.specs.blueprint import Blueprint

NO_CLUSTER = Cluster((), lambda: Ledger((), ()), list, lambda _: ())


@dataclass(frozen=True)
class Decision:
    desired: Desired  # for the core
    releases: ReleasePlan
    scaling: Scaling
    result: Result


def decide(
    written: Blueprint, history: Sequence[Revision], cells: Cells, memory: Memory, snapshot: Snapshot
) -> Decision:
    """`written` is the spec's own blueprint. Without a `history`, no model is kept at an earlier revision."""
    stopped = _why_stopped(written, snapshot.stored)

    # The revision of a group includes that of its weights.
    resolved = with_weights(written, snapshot.stored)

    # A model's new revision waits beside the old one for as long as its canary is being tried.
    releases = ReleasePlan(resolved)
    if history:
        releases = plan_releases(resolved, history, bool(stopped), cells, memory, snapshot)
    blueprint = releases.blueprint

    # A model that may sleep remembers a start that failed, and after a failed edit it runs as it last served.
    review = Review(blueprint)
    if history and not stopped:
        review = review_starts(blueprint, history, cells, memory, snapshot)

    # A group has the size that the spec or the autoscaler asks for.
    scaling = Scaling(blueprint)
    if not stopped:
        scaling = size_groups(review, cells, memory, snapshot)

    desired = Desired(
        blueprint=scaling.blueprint,
        stopped=stopped,
        elastic=scaling.elastic,
        size_causes=size_causes(releases, scaling.blueprint, written, snapshot) | scaling.size_causes,
        silent_prefixes=releases.group_prefixes,  # A canary has events of its own.
        blocked=blocked_groups(scaling.blueprint, snapshot),
        preferred_nodes=preferred_nodes(scaling.blueprint, snapshot.status),
        in_use=groups_in_use(scaling.blueprint, snapshot.status),
        failure_kinds=FAILURE_KINDS,
    )
    result = Result()
    result.add(releases.result)
    result.add(scaling.result)
    return Decision(desired, releases, scaling, result)


def foresee(written: Blueprint, cells: Cells, status: PoolStatus) -> Desired:
    """What `decide` makes of a spec if its engines work and demand stays as it is. It needs no operator."""
    workers = [worker for cell in every(cells) for worker in cell.workers]
    snapshot = Snapshot(written.pool, status.observed_generation, 0, NO_CLUSTER, status, status, workers)
    return decide(written, (), cells, recall(status), snapshot).desired


def _why_stopped(blueprint: Blueprint, stored: PoolStatus) -> Stop | None:
    if blueprint.spec.suspend:
        return SUSPENDED
    return why_shut_down(blueprint, stored)
