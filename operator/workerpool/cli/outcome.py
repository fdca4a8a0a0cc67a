"""Whether a pool's rollout or job has succeeded, has failed or goes on, judged from one look at it and its pods."""

from typing import Literal, NamedTuple

from workerpool.api import names
from workerpool.api.status import Condition, GroupStatus, JobStatus, seconds
from workerpool.cli.cluster import LivePool
from workerpool.plan.canary import reasons as canary_reasons
from workerpool.plan.core import reasons
from workerpool.plan.core.lifecycle import failing_nodes
from workerpool.plan.core.observed.cells import Cell, every
from workerpool.plan.job import reasons as job_reasons

STEADY_SECONDS = 5  # A container without a probe is ready for a moment before each crash.
RECOVERY_SECONDS = 20  # how long an edit is given to clear a stall that is older than the edit
# The first pass after an edit decides these anew.
FROM_THE_SPEC = (reasons.INVALID_SPEC, job_reasons.JOB_FAILED, canary_reasons.ROLLED_BACK)
STOPPED = {reasons.SUSPENDED: "is suspended", job_reasons.JOB_FINISHED: "has shut down after its job"}


class Outcome(NamedTuple):
    state: Literal["Waiting", "Succeeded", "Failed", "TimedOut"]
    reason: str
    message: str


def of_rollout(live: LivePool) -> Outcome:
    unfinished = _unseen(live) or _stall(live) or _under_way(live) or _lacking_cells(live)
    if unfinished:
        return unfinished

    conditions = {condition.type: condition for condition in live.status.conditions}
    ready = conditions.get("Ready")
    if not ready:
        return Outcome("Waiting", reasons.STARTING, "")
    if ready.reason in STOPPED:
        return Outcome("Succeeded", ready.reason, f"{live.title} {STOPPED[ready.reason]}, and has no pods")
    if ready.status != "True":
        return Outcome("Waiting", ready.reason, ready.message)

    message = f"{live.title} is rolled out at generation {live.generation}"
    outdated = [group.name for group in live.status.groups if _keeps_outdated_cells(live, group)]
    if outdated:
        message += f", but for the outdated cells of {', '.join(outdated)}, which OnDelete leaves to you"
    return Outcome("Succeeded", "RolledOut", message)


def of_job(live: LivePool) -> Outcome:
    written = live.spec.get("ray", {}).get("job")
    if not written:
        return Outcome("Failed", "NoJob", f"{live.title} has no spec.ray.job to wait for")
    unseen = _unseen(live)
    if unseen:
        return unseen

    job = live.status.job
    stall = _stall(live)
    if stall and stall.reason == reasons.INVALID_SPEC:
        return stall
    if not job or job.run_id != written.get("runId", ""):
        return stall or Outcome("Waiting", "Waiting", "the job has not begun")
    if job.state == "Succeeded":
        message = f"the job {job.submission_id} succeeded at {job.end_time}"
        return Outcome("Succeeded", job_reasons.JOB_SUCCEEDED, message)
    if job.state == "Failed":
        message = _with_log_end(live, f"the job {job.submission_id} failed: {job.message}")
        return Outcome("Failed", job_reasons.JOB_FAILED, message)
    return stall or Outcome("Waiting", job.state, _job_progress(live, job))


def _job_progress(live: LivePool, job: JobStatus) -> str:
    if job.state == "Waiting":
        details = [job.message]
        under_way = live.status.condition("Reconciling")
        if under_way:
            details.append(under_way.message)
        return "; ".join(filter(None, details))

    attempt = f"attempt {job.attempt} of the job, {job.submission_id}"
    if job.message:
        return f"{attempt}: {job.message}"
    return attempt


def _unseen(live: LivePool) -> Outcome | None:
    if "deletionTimestamp" in live.body["metadata"]:
        return Outcome("Failed", "Deleted", f"{live.title} is being deleted")
    if live.status.observed_generation != live.generation:
        return Outcome("Waiting", "NotObserved", f"the operator has not seen generation {live.generation} yet")
    return None


def _stall(live: LivePool) -> Outcome | None:
    if not (stalled := live.status.condition("Stalled")):
        return None
    if _may_be_over(live, stalled):
        return Outcome("Waiting", "Recovering", f"the pool was stalled ({stalled.reason}) before the last change")
    message = _with_log_end(live, stalled.message) if stalled.reason == job_reasons.JOB_FAILED else stalled.message
    return Outcome("Failed", stalled.reason, message)


def _may_be_over(live: LivePool, stalled: Condition) -> bool:
    """The status names a pod's failure until that pod is gone, which is a little after the edit that mends it."""
    if stalled.reason == canary_reasons.ROLLED_BACK:
        rejected = {canary.release for canary in live.status.canaries or () if canary.state == "RolledBack"}
        return bool(rejected) and rejected <= set(live.releases(names.PROMOTE))
    if stalled.reason in FROM_THE_SPEC:
        return False
    if _blames_a_pod_that_goes(live, stalled):
        return True
    if live.generation <= 1:
        return False

    edited = _last_edit(live)
    return seconds(stalled.last_transition_time) <= edited and live.now - RECOVERY_SECONDS < edited


def _blames_a_pod_that_goes(live: LivePool, stalled: Condition) -> bool:
    staying: set[str] = set()
    for cell in every(live.cells):
        if not cell.leader.restart_asked:
            staying.update(worker.uid for worker in cell.workers)

    for entry in live.status.allocations:
        if stalled.message.startswith(f"pod {entry.worker} ") and entry.uid not in staying:
            return True
    return False


def _last_edit(live: LivePool) -> float:
    """When the spec was last written, or 0 if the API server has no record of that."""
    latest = 0.0
    for writer in live.body["metadata"].get("managedFields", ()):
        if "time" in writer and "f:spec" in writer.get("fieldsV1", ()):
            latest = max(latest, seconds(writer["time"]))
    return latest


def _with_log_end(live: LivePool, message: str) -> str:
    tail = live.status.job and live.status.job.log_tail
    return f"{message}\nIts log ends:\n{tail.rstrip()}" if tail else message


def _under_way(live: LivePool) -> Outcome | None:
    """What the operator is doing, or has yet to notice."""
    reconciling = live.status.condition("Reconciling")
    if reconciling:
        return Outcome("Waiting", reconciling.reason, reconciling.message)

    workers: set[str] = set()
    for cell in every(live.cells):
        if cell.leader.restart_asked:
            return Outcome("Waiting", "Restarting", f"pod {cell.leader.name} is still to be restarted")
        workers.update(worker.uid for worker in cell.workers)

    reported = {entry.uid for entry in live.status.allocations}
    existing = {pod["metadata"]["uid"] for pod in live.pods}
    if not workers <= reported <= existing:
        return Outcome("Waiting", "NotObserved", "the operator has not reported on the latest pods yet")
    return None


def _lacking_cells(live: LivePool) -> Outcome | None:
    """What only the pods show: a cell that the status counts as ready is not, or has only just become so."""
    autoscaled = {entry.group for entry in live.status.autoscaling or ()}
    for group in live.status.groups:
        needed = group.ready_replicas
        if group.name in autoscaled:
            # One cell shows that a revision works. How many more there are is up to the demand, and never settles.
            needed = min(1, group.desired_replicas)

        cells = live.cells.get(group.name, {}).values()
        ready = sum(cell.serving for cell in cells)
        if ready < needed:
            message = f"{group.name} has {ready} of {group.desired_replicas} cells ready"
            return Outcome("Waiting", reasons.STARTING, message)
        steady = sum(_is_steady(live, cell) for cell in cells)
        if steady < needed:
            return Outcome("Waiting", "Settling", "the new cells are ready, and must stay so for a few seconds")
    return None


def _is_steady(live: LivePool, cell: Cell) -> bool:
    group = live.blueprint.groups.get(cell.leader.group) if live.blueprint else None
    least = failing_nodes.STEADY_SECONDS if any(worker.restarts for worker in cell.workers) else STEADY_SECONDS
    needed = max(least, group.settings.group.rollout.min_ready_seconds if group else 0)
    return cell.serving and live.now >= (cell.ready_since or 0) + needed


def _keeps_outdated_cells(live: LivePool, reported: GroupStatus) -> bool:
    group = live.blueprint.groups.get(reported.name) if live.blueprint else None
    on_delete = group is not None and group.settings.group.rollout.type == "OnDelete"
    return on_delete and reported.updated_replicas < reported.replicas
