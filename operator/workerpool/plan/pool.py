"""One pass over one pool, from top to bottom.

Each step is given values and returns values. What it wants done, it yields as outputs (see result.py), and nothing is
done until the whole plan has been returned to the controller.
"""

from dataclasses import replace

from workerpool.api import names
from workerpool.plan import sizing
from workerpool.plan.adapters.step import review_adapters, sync_adapters
from workerpool.plan.autoscaling.failed_starts import review_starts
from workerpool.plan.canary.releases import plan_releases
from workerpool.plan.core import objects
from workerpool.plan.core.history import keep_history, recall_history
from workerpool.plan.core.lifecycle import blocks, create, drain, ownership, pod_edits, recovery, retries
from workerpool.plan.core.memory import Memory, recall
from workerpool.plan.core.observed.cells import by_group, every
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.placement import unschedulable
from workerpool.plan.core.result import Output, Plan, collect
from workerpool.plan.core.rollout import generations
from workerpool.plan.core.rollout.pool import roll_pool
from workerpool.plan.core.routing import gate
from workerpool.plan.core.routing.endpoint import plan_endpoint
from workerpool.plan.core.routing.routers import observe_routing, sync_routers
from workerpool.plan.core.spec import EffectiveSpec
from workerpool.plan.core.status import build, conditions
from workerpool.plan.core.status.events import follow_changes
from workerpool.plan.core.status.progress import measure_progress
from workerpool.plan.effective import with_weights
from workerpool.plan.hangs.step import check_hangs
from workerpool.plan.job import step as job
from workerpool.plan.job.stale_weights import find_stale_weights, hold_successors
from workerpool.plan.revision_records import restore_status, update_records
from workerpool.plan.weights import downloads
from workerpool.plan.weights.download_pods import keep_download_pods
from workerpool.specs import revisions


def plan_pool(spec: EffectiveSpec, snapshot: Snapshot) -> Plan:
    snapshot = restore_status(snapshot)
    history, memory = recall_history(spec, recall(snapshot.status), snapshot)
    invalid = [Problem("InvalidSpec", str(spec.error))] if spec.error else []

    # Which pods are the pool's workers? Orphans are adopted, and labels that someone has changed are put back.
    workers, claims = ownership.claim_pods(spec.blueprint, memory, snapshot)
    download_pods = [pod for pod in snapshot.workers if pod.component == names.WEIGHTS and not pod.readable]
    snapshot = replace(snapshot, workers=workers, download_pods=download_pods)
    if not spec.blueprint:
        return _without_a_spec(spec.suspend, [*invalid, *claims], memory, snapshot)
    cells = by_group(workers)

    # What should run? A model's new revision waits beside the old one for as long as its canary is being tried.
    releases = plan_releases(with_weights(spec.blueprint, snapshot.stored), history, cells, memory, snapshot)
    # A spec that only writes a default out, or leaves one out, is still the spec of the pods that run.
    blueprint = revisions.as_running(releases.blueprint, ((pod.group, pod.revision, pod.generation) for pod in workers))

    # A model that may sleep remembers a start that failed, and after a failed edit it runs as it last served.
    review = review_starts(blueprint, history, cells, memory, snapshot)
    memory = replace(memory, failed_starts=review.failed)

    # How many cells should each group have?
    desired = sizing.size_groups(review.blueprint, review.starts, cells, memory, snapshot)

    # Which cells have failed or hang? They are given up, to be deleted below and created again in a later pass.
    memory = retries.expire(memory, desired, cells, snapshot.now)
    cells = retries.mark_given_up(cells, memory)
    hung, hang_checks = check_hangs(desired, cells, memory, snapshot)
    failed = [*recovery.give_up_failed_cells(desired, cells, memory, snapshot), *hang_checks]
    memory = memory.updated(failed)
    cells = retries.mark_given_up(cells, memory)
    failing = list(recovery.report_failures(desired, cells, memory, snapshot.now))

    # Which ready engines must get no requests?
    adapters, stale = (
        review_adapters(desired, cells, memory, snapshot),
        find_stale_weights(desired, cells, memory, snapshot),
    )
    cells, withheld = gate.withhold(cells, {**adapters.withheld, **stale.withheld, **hung})
    memory = replace(memory, adapters=tuple(adapters.statuses))

    # Which engines does each router hold, and which cells are missing or no longer wanted?
    routing = observe_routing(cells, snapshot)
    memory = blocks.reserve(memory, desired.blueprint, cells)
    rollout = roll_pool(desired, cells, routing, memory, snapshot)
    spare = desired.can_spare(cells)
    missing, held = hold_successors(stale, rollout.missing, routing)
    created = list(create.create_cells(missing, desired.blueprint, cells, memory, snapshot, may_wait=spare))

    # Would a cell that the scheduler cannot place fit with another block, or in another topology domain?
    moved = list(unschedulable.place(desired, cells, rollout.retired, created, memory, snapshot))
    memory = memory.updated(moved)
    cells = retries.mark_given_up(cells, memory)

    # What should the endpoint be, and can it answer?
    endpoint = plan_endpoint(desired, releases.routes, memory, snapshot)

    # How far is the pool from its spec? The Ray job starts only when it is complete.
    progress = measure_progress(desired, cells, rollout.retired, routing, memory)
    job_status, job_outputs = job.advance(desired.blueprint, cells, progress.settled, stale, memory, snapshot)
    autoscaling = {name: each.status for name, each in desired.autoscaled.items()}
    memory = replace(memory, autoscaling=autoscaling, canaries=releases.statuses)
    changes, events = follow_changes(progress, cells, history, memory, snapshot)

    outputs: list[Output] = [
        *invalid,
        *claims,
        *releases.outputs,
        *review.outputs,
        *desired.outputs,
        *pod_edits.repair_pods(desired.blueprint, cells, snapshot),
        *endpoint.outputs,
        *objects.keep_objects(desired.blueprint, cells, endpoint, snapshot),
        *downloads.follow_weights(desired.blueprint, desired.groups.values(), cells, memory, snapshot),
        *failed,
        *failing,
        *withheld,
        *adapters.outputs,
        *sync_adapters(desired, cells, memory, endpoint.table_is_served, snapshot),
        *stale.outputs,
        *held,
        *sync_routers(routing),
        *rollout.outputs,
        *created,
        *moved,
        *drain.remove_cells(desired, cells, rollout.retired, routing, memory, snapshot),
        *job_outputs,
        *events,
        *retries.deadlines(memory, desired, cells),
        *snapshot.failing_calls,
    ]
    outputs += list(keep_download_pods(outputs, desired, snapshot))
    memory = replace(
        memory.updated(outputs),
        job=job_status,
        changes=changes,
        weights=downloads.to_remember(outputs, history, memory),
        generations=generations.to_remember(desired.blueprint, memory, snapshot),
        scheduling_problem=unschedulable.to_remember(moved),
    )
    outputs += keep_history(update_records(history, spec.blueprint, cells, memory, snapshot), spec, snapshot)
    verdicts, memory = conditions.derive(progress, endpoint, outputs, memory, snapshot)
    return collect(outputs, build.full_status(desired, cells, endpoint.status, verdicts, memory, snapshot), snapshot)


def _without_a_spec(suspend: bool, outputs: list[Output], memory: Memory, snapshot: Snapshot) -> Plan:
    """With no valid spec nothing can be created. The routers still follow the engines, and the pool can be stopped."""
    cells = by_group(snapshot.workers)
    routing = observe_routing(cells, snapshot)
    removals = drain.remove_cells(None, cells, {cell.key for cell in every(cells)}, routing, memory, snapshot)
    outputs = [*outputs, *sync_routers(routing), *(removals if suspend else ())]
    verdicts, memory = conditions.derive_without_a_spec(cells, outputs, blocks.reserve_all(memory, snapshot), snapshot)
    return collect(outputs, build.partial_status(cells, verdicts, memory, snapshot), snapshot)
