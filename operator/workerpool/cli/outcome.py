"""Whether a pool's rollout or job has succeeded, has failed or goes on, judged from one look at it and its pods."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from workerpool.api import names
from workerpool.api.status import Condition, GroupStatus, seconds
from workerpool.cli.cluster import LivePool
from workerpool.plan.core.observed.cells import Cell, every
from workerpool.plan.core.placement import failing_nodes

STEADY_SECONDS = 5  # A container without a probe is ready for a moment before each crash.
RECOVERY_SECONDS = 20  # how long an edit is given to clear a stall that is older than the edit
FROM_THE_SPEC = ("InvalidSpec", "JobFailed", "RolledBack")  # The first pass after an edit decides these anew.
STOPPED = {"Suspended": "is suspended", "JobFinished": "has shut down after its job"}


class Outcome(NamedTuple):
    state: Literal["Waiting", "Succeeded", "Failed", "TimedOut"]
    reason: str
    message: str


def of_rollout(live: LivePool) -> Outcome:
    if early := _unseen(live) or _stall(live):
        return early
    if pending := next(_unfinished(live), None):
        return pending
    ready = next((c for c in live.status.conditions if c.type == "Ready"), None)
    if ready and ready.reason in STOPPED:
        return Outcome("Succeeded", ready.reason, f"{live.title} {STOPPED[ready.reason]}, and has no pods")
    if not ready or ready.status != "True":
        return Outcome("Waiting", ready.reason if ready else "Starting", ready.message if ready else "")
    held = [group.name for group in live.status.groups if _keeps_outdated_cells(live, group)]
    note = f", but for the outdated cells of {', '.join(held)}, which OnDelete leaves to you" if held else ""
    return Outcome("Succeeded", "RolledOut", f"{live.title} is rolled out at generation {live.generation}{note}")


def of_job(live: LivePool) -> Outcome:
    if not (written := live.spec.get("ray", {}).get("job")):
        return Outcome("Failed", "NoJob", f"{live.title} has no spec.ray.job to wait for")
    if unseen := _unseen(live):
        return unseen
    job, stall = live.status.job, _stall(live)
    if not job or job.run_id != written.get("runId", "") or (stall and stall.reason == "InvalidSpec"):
        return stall or Outcome("Waiting", "Waiting", "the job has not begun")
    if job.state == "Succeeded":
        return Outcome("Succeeded", "JobSucceeded", f"the job {job.submission_id} succeeded at {job.end_time}")
    if job.state == "Failed":
        return Outcome("Failed", "JobFailed", _with_log_end(live, f"the job {job.submission_id} failed: {job.message}"))
    if job.state == "Waiting":
        under_way = live.status.condition("Reconciling")
        details = filter(None, [job.message, under_way.message if under_way else ""])
        return stall or Outcome("Waiting", "Waiting", "; ".join(details))
    attempt = f"attempt {job.attempt} of the job, {job.submission_id}"
    return stall or Outcome("Waiting", job.state, f"{attempt}: {job.message}" if job.message else attempt)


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
    message = _with_log_end(live, stalled.message) if stalled.reason == "JobFailed" else stalled.message
    return Outcome("Failed", stalled.reason, message)


def _may_be_over(live: LivePool, stalled: Condition) -> bool:
    """The status names a pod's failure until that pod is gone, which is a little after the edit that mends it."""
    if stalled.reason == "RolledBack":
        rejected = {canary.release for canary in live.status.canaries or () if canary.state == "RolledBack"}
        return bool(rejected) and rejected <= set(live.releases(names.PROMOTE))
    if stalled.reason in FROM_THE_SPEC:
        return False
    unchanged = {w.uid for c in every(live.cells) if not c.leader.restart_asked for w in c.workers}
    named = [entry for entry in live.status.allocations if stalled.message.startswith(f"pod {entry.worker} ")]
    if any(entry.uid not in unchanged for entry in named):
        return True
    writers = live.body["metadata"].get("managedFields", ())
    edited = max((seconds(w["time"]) for w in writers if "time" in w and "f:spec" in w.get("fieldsV1", ())), default=0)
    return live.generation > 1 and seconds(stalled.last_transition_time) <= edited > live.now - RECOVERY_SECONDS


def _with_log_end(live: LivePool, message: str) -> str:
    tail = live.status.job and live.status.job.log_tail
    return f"{message}\nIts log ends:\n{tail.rstrip()}" if tail else message


def _unfinished(live: LivePool) -> Iterator[Outcome]:
    """What the status says is left to do, and then what only the pods show."""
    status = live.status
    if under_way := status.condition("Reconciling"):
        yield Outcome("Waiting", under_way.reason, under_way.message)
    if marked := [cell.leader.name for cell in every(live.cells) if cell.leader.restart_asked]:
        yield Outcome("Waiting", "Restarting", f"pod {marked[0]} is still to be restarted")

    reported = {entry.uid for entry in status.allocations}
    workers = {worker.uid for cell in every(live.cells) for worker in cell.workers}
    if not workers <= reported <= {pod["metadata"]["uid"] for pod in live.pods}:
        yield Outcome("Waiting", "NotObserved", "the operator has not reported on the latest pods yet")
    autoscaled = {entry.group for entry in status.autoscaling or ()}
    for group in status.groups:
        cells = live.cells.get(group.name, {}).values()
        # One cell shows that a revision works. How many more there are is up to the demand, and never settles.
        needed = min(1, group.desired_replicas) if group.name in autoscaled else group.ready_replicas
        if (ready := sum(cell.serving for cell in cells)) < needed:
            yield Outcome("Waiting", "Starting", f"{group.name} has {ready} of {group.desired_replicas} cells ready")
        elif sum(_is_steady(live, cell) for cell in cells) < needed:
            yield Outcome("Waiting", "Settling", "the new cells are ready, and must stay so for a few seconds")


def _is_steady(live: LivePool, cell: Cell) -> bool:
    group = live.blueprint.groups.get(cell.leader.group) if live.blueprint else None
    least = failing_nodes.STEADY_SECONDS if any(worker.restarts for worker in cell.workers) else STEADY_SECONDS
    needed = max(least, group.settings.group.rollout.min_ready_seconds if group else 0)
    return cell.serving and live.now >= (cell.ready_since or 0) + needed


def _keeps_outdated_cells(live: LivePool, reported: GroupStatus) -> bool:
    group = live.blueprint.groups.get(reported.name) if live.blueprint else None
    on_delete = group is not None and group.settings.group.rollout.type == "OnDelete"
    return on_delete and reported.updated_replicas < reported.replicas
