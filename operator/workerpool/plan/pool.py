"""One pass over one pool, from top to bottom.

Each step is given values and returns values. What it wants done is in its result (see core/result.py), and nothing is
done until the whole plan has been returned to the controller. This is where the features meet the core.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from workerpool.plan import state
from workerpool.plan.access.condition import guarded_condition
from workerpool.plan.access.network_policies import plan_network_policies
from workerpool.plan.access.policies import keep_policies
from workerpool.plan.adapters.routes import with_adapters
from workerpool.plan.adapters.step import review_adapters, sync_adapters
from workerpool.plan.autoscaling.condition import lack_of_room, scaling_condition
from workerpool.plan.canary.routes import with_canaries
from workerpool.plan.canary.state import stable_specs
from workerpool.plan.causes import why_outdated
from workerpool.plan.core import reasons
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.history import Revision, keep_history, recall_history
from workerpool.plan.core.lifecycle import blocks, create, drain, ownership, pod_edits, recovery, retries
from workerpool.plan.core.memory import Memory, recall
from workerpool.plan.core.objects import keep_objects
from workerpool.plan.core.observed.cells import CellKey, Cells, by_group, every
from workerpool.plan.core.observed.log_ends import with_log_ends
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.placement import unschedulable
from workerpool.plan.core.result import Plan, Result, collect, remember
from workerpool.plan.core.revisions import note_served
from workerpool.plan.core.rollout import dry_run, generations
from workerpool.plan.core.rollout.pool import roll_pool
from workerpool.plan.core.routing import gate
from workerpool.plan.core.routing.changeover import routed_models
from workerpool.plan.core.routing.endpoint import TableContents, plan_endpoint
from workerpool.plan.core.routing.replicas import ObservedReplicas, observe_replicas
from workerpool.plan.core.routing.routers import Routing, observe_routing, sync_routers
from workerpool.plan.core.routing.services import EngineFacts
from workerpool.plan.core.routing.table import model_routes
from workerpool.plan.core.spec import EffectiveSpec
from workerpool.plan.core.status import build, conditions
from workerpool.plan.core.status.events import follow_changes
from workerpool.plan.core.status.progress import measure_progress
from workerpool.plan.desired import decide
from workerpool.plan.hangs.step import FAILURE_KINDS, check_hangs
from workerpool.plan.hash_migration import migrate
from workerpool.plan.job import step as job
from workerpool.plan.job.engine_list import engine_list
from workerpool.plan.job.engines import TrainedEngines, review_engines
from workerpool.plan.job.placement.step import JobPlacement, place_job
from workerpool.plan.job.successors import delay_successors, mark_new_engines
from workerpool.plan.state import FeatureState
from workerpool.plan.weights import state as weights
from workerpool.plan.weights.download_pods import keep_download_pods
from workerpool.plan.weights.moves import move_from_failing_downloads
from workerpool.plan.weights.namespace import with_namespace
from workerpool.plan.weights.peers import tell_peers
from workerpool.plan.weights.prefetch import prefetch_for_rollouts
from workerpool.plan.weights.result import Downloads
from workerpool.plan.weights.start_times import latest_starts
from workerpool.plan.weights.step import follow_weights
from workerpool.specs.blueprint import Blueprint


@dataclass(frozen=True)
class Recovered:
    """The pool once the cells that have failed are given up."""

    cells: Cells
    memory: Memory
    hung: Mapping[CellKey, str]  # the engines to keep out of routing
    result: Result


@dataclass(frozen=True)
class Rolled:
    """The pool once it is known which cells are created, moved and removed."""

    cells: Cells
    memory: Memory
    retired: frozenset[CellKey]
    routing: Routing
    downloads: Downloads
    placed: JobPlacement
    result: Result


def plan_pool(spec: EffectiveSpec, snapshot: Snapshot) -> Plan:
    snapshot = with_namespace(state.restore_status(snapshot))
    groups = spec.blueprint.groups.values() if spec.blueprint else ()
    snapshot = replace(snapshot, workers=with_log_ends(snapshot.workers, groups))
    history, recalled = recall_history(spec, recall(snapshot.status), snapshot)
    result = Result()
    if spec.error:
        result.problems.append(Problem(reasons.INVALID_SPEC, str(spec.error), outranks=True))

    # Which pods are the pool's workers? Orphans are adopted, and labels that someone has changed are put back.
    resolved = None
    if spec.blueprint:  # A pod's identity includes the revision of its weights.
        resolved = weights.with_weights(spec.blueprint, snapshot.stored)
    claimed = ownership.claim_pods(resolved, recalled, snapshot)
    result.add(claimed.result)
    other_pods = [pod for pod in snapshot.workers if not pod.readable]
    snapshot = replace(snapshot, workers=claimed.workers, other_pods=other_pods)

    # From here on, every revision, generation and release has the name that today's hash gives it.
    migrated = migrate(spec.blueprint, history, recalled, snapshot)
    result.add(migrated.result)
    snapshot = migrated.snapshot
    history = list(migrated.history)
    recalled = migrated.memory

    observed = by_group(snapshot.workers)
    if not spec.blueprint:
        return _without_a_spec(spec.suspend, observed, result, recalled, snapshot)

    # Which groups should exist, at which revision and with which cells?
    decision = decide(spec.blueprint, history, observed, recalled, snapshot)
    result.add(decision.result)
    desired = decision.desired
    blueprint = desired.blueprint

    # Which cells have failed or hang?
    recovered = _give_up_failed_cells(desired, observed, recalled, snapshot)

    # Which ready engines must get no requests?
    adapters = review_adapters(desired, recovered.cells, snapshot)
    trained = review_engines(desired, recovered.cells, snapshot)
    gated = gate.withhold(recovered.cells, {**adapters.withheld, **trained.stale.withheld, **recovered.hung})

    # Which cells are created, moved and removed?
    rolled = _roll(desired, gated.cells, trained, recovered.memory, snapshot)
    cells = rolled.cells
    memory = rolled.memory

    # What should the endpoint be, and can it answer?
    routes = with_adapters(model_routes(blueprint), blueprint, adapters.statuses)
    routes = with_canaries(routes, decision.releases.routes, blueprint, adapters.statuses)
    routed = rolled.routing.routed
    facts = EngineFacts(decision.scaling.capacities, adapters.unchecked)
    contents = TableContents(routes, spec.blueprint.spec.models, cells, routed, facts)
    endpoint = plan_endpoint(desired, contents, memory, snapshot)

    # Who may call the models' pods?
    network = plan_network_policies(blueprint, snapshot)
    result.add(network.result)
    result.add(keep_policies(blueprint, cells, endpoint_is_updating=endpoint.has_older_replicas))

    # How do downloads go? Several steps ask for pods that download, and learn what paths resolve to.
    followed = follow_weights(blueprint, desired.groups.values(), cells, snapshot)
    downloads = Downloads()
    for found in (*decision.releases.downloads, followed, Downloads(statuses=adapters.resolved), rolled.downloads):
        downloads.add(found)

    # How far is the pool from its spec? The Ray job starts only when it is complete.
    progress = measure_progress(desired, cells, rolled.retired, rolled.routing, memory)
    job_step = job.advance(progress, cells, trained, memory, snapshot)
    changes = follow_changes(progress, cells, partial(why_outdated, history, blueprint, snapshot.stored), memory)

    # The conditions name the first problem and the first few waits, so this order is one of precedence.
    result.add(pod_edits.repair_pods(desired, cells, snapshot))
    result.add(endpoint.result)
    extra_objects = [*engine_list(blueprint, cells), *network.objects, *rolled.placed.objects]
    result.add(keep_objects(desired, cells, routed, endpoint, extra_objects, snapshot))
    result.add(followed.result)
    result.add(recovered.result)
    result.add(gated.result)
    result.add(adapters.result)
    result.add(sync_adapters(desired, cells, adapters.statuses, endpoint.table_is_served, snapshot))
    result.add(trained.result)
    result.add(rolled.result)
    result.add(job_step.result)
    result.add(changes.result)
    result.problems += snapshot.failing_calls
    result.add(keep_download_pods(downloads.pods, desired, snapshot))
    result.add(tell_peers(snapshot))

    # What must be remembered on the pool's revisions?
    features = FeatureState(
        canaries=decision.releases.statuses,
        autoscaling=decision.scaling.state,
        adapters=adapters.statuses,
        job=job_step.status,
        placement=rolled.placed.status,
        weights=weights.updated(snapshot.status, downloads.statuses, history),
        starts=latest_starts(blueprint, cells, snapshot.status),
    )
    result.add(_keep_revisions(history, spec, spec.blueprint, features, cells, memory, snapshot))

    # What does the status say?
    scaling = scaling_condition(decision.scaling.sized, cells, progress)
    of_features = scaling | guarded_condition(blueprint, snapshot)
    at_rest = lack_of_room(decision.scaling.sized, cells)
    pool_conditions, to_store = conditions.derive(progress, endpoint, result, of_features, at_rest, memory, snapshot)
    to_store = replace(
        to_store, changes=changes.under_way, generations=generations.to_remember(blueprint, memory, snapshot)
    )
    status = build.full_status(desired, cells, endpoint.status, pool_conditions, to_store, snapshot)
    return collect(result, state.with_state(status, features), snapshot)


def _give_up_failed_cells(desired: Desired, cells: Cells, recalled: Memory, snapshot: Snapshot) -> Recovered:
    """A cell that is given up is deleted in this pass, and created again in a later one."""
    before = retries.expire(recalled, desired, cells, snapshot.now)
    cells = retries.mark_given_up(cells, before)

    result = recovery.give_up_failed_cells(desired, cells, before, snapshot)
    hangs = check_hangs(desired, cells, before, snapshot)
    result.add(hangs.result)
    result.add(move_from_failing_downloads(desired, cells, before, snapshot))

    after = remember(before, result)
    cells = retries.mark_given_up(cells, after)
    result.add(recovery.report_failures(desired, cells, after, snapshot.now))
    return Recovered(cells, after, hangs.withheld, result)


def _roll(desired: Desired, cells: Cells, trained: TrainedEngines, memory: Memory, snapshot: Snapshot) -> Rolled:
    before = blocks.reserve(memory, desired.blueprint, cells)
    routed = routed_models(desired.blueprint, cells, snapshot)
    routing = observe_routing(cells, observe_replicas(desired, routed, snapshot), routed, snapshot)

    # No cell is given up for a revision until the API server would take its pods and the nodes have its weights.
    dry_runs = dry_run.check_new_revisions(desired, cells, snapshot)
    downloads = prefetch_for_rollouts(desired, cells, snapshot)

    # Which cells are missing or no longer wanted?
    rollout = roll_pool(desired, cells, routing, dry_runs.unproven | downloads.held, before, snapshot)
    rollout.retired |= trained.used
    successors = delay_successors(trained, rollout.missing, routing)

    # A job's cells are made only if there is room for all of them, and the largest first.
    placed = place_job(successors.allowed, rollout.retired, desired, cells, snapshot)
    rollout.retired = placed.retired
    created = create.create_cells(placed.allowed, desired, cells, before, snapshot)

    # Would a cell that the scheduler cannot place fit with another block, or in another topology domain?
    moved = unschedulable.place(desired, cells, rollout.retired, created, before, snapshot)
    after = replace(remember(before, moved), scheduling_problem=unschedulable.to_remember(moved))
    cells = retries.mark_given_up(cells, after)
    removed = drain.remove_cells(desired, cells, rollout.retired, routing, desired.failure_kinds, after, snapshot)

    result = Result()
    result.add(placed.result)
    result.add(successors.result)
    result.add(sync_routers(routing))
    result.add(dry_runs.result)
    result.add(downloads.result)
    result.add(rollout.result)
    result.add(mark_new_engines(trained, created))
    result.add(moved)
    result.add(removed)
    result.add(retries.deadlines(after, desired, cells))
    return Rolled(cells, after, rollout.retired, routing, downloads, placed, result)


def _keep_revisions(
    history: Sequence[Revision],
    spec: EffectiveSpec,
    written: Blueprint,
    features: FeatureState,
    cells: Cells,
    memory: Memory,
    snapshot: Snapshot,
) -> Result:
    runs_from = stable_specs(features.canaries)
    resolve = partial(weights.with_weights, status=snapshot.stored)
    noted = note_served(history, written, runs_from, resolve, cells, memory)
    recorded = state.with_records(noted, features, snapshot.stored)
    return keep_history(recorded, spec, snapshot, runs_from.values())


def _without_a_spec(suspend: bool, cells: Cells, result: Result, memory: Memory, snapshot: Snapshot) -> Plan:
    """With no valid spec nothing can be created. The routers still follow the engines, and the pool can be stopped."""
    routing = observe_routing(cells, ObservedReplicas(), (), snapshot)
    result.add(sync_routers(routing))
    if suspend:
        retired = {cell.key for cell in every(cells)}
        result.add(drain.remove_cells(None, cells, retired, routing, FAILURE_KINDS, memory, snapshot))
    reserved = blocks.reserve_all(memory, snapshot)
    pool_conditions, to_store = conditions.derive_without_a_spec(cells, result, reserved, snapshot)
    status = build.partial_status(cells, pool_conditions, to_store, snapshot)
    # No other job may wait for one that can neither take room nor give it up.
    return collect(result, status.model_copy(update={"placement": None}), snapshot)
