"""The Ray job. An attempt is stored in status before it is submitted, and under a name that Ray takes only once."""

from dataclasses import replace
from enum import Enum, auto

from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, PoolStatus, timestamp
from workerpool.plan.core.desired import Stop
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.job import attempts, reasons
from workerpool.plan.job.attempts import JobStep, changed
from workerpool.plan.job.head import RayHead, find_head, how_it_was_lost
from workerpool.plan.job.quoting import quotable_report
from workerpool.plan.job.stale_weights import StaleWeights
from workerpool.plan.job.state import is_under_way
from workerpool.plan.job.submission import build_submission, is_due, lost_nodes_noticed_at
from workerpool.specs.blueprint import Blueprint


class JobPhase(Enum):
    FINISHED = auto()  # It has succeeded, or has no attempt left.
    WAITING_FOR_GROUPS = auto()  # No attempt is under way, and the pool is not complete.
    BETWEEN_ATTEMPTS = auto()  # No attempt is under way, and the pool could run one.
    SUSPENDED = auto()  # The pool was suspended under an attempt, which does not count as a failure.
    HEAD_LOST = auto()  # The head that had the attempt has restarted or is gone.
    UNDER_WAY = auto()  # The head has the attempt, or is about to get it.


def why_shut_down(blueprint: Blueprint, stored: PoolStatus) -> Stop | None:
    """Only the result that the API server holds counts: were it lost with the pods, the job would run again."""
    job = blueprint.job
    if not job or not job.shutdown_after_finish:
        return None
    if stored.job and stored.job.finished and stored.job.run_id == job.run_id:
        return Stop(reasons.JOB_FINISHED, "its job has finished", "the job has finished")
    return None


def advance(
    blueprint: Blueprint, cells: Cells, settled: bool, stale: StaleWeights, memory: Memory, snapshot: Snapshot
) -> JobStep:
    """`settled` means that every group is ready and no rollout is under way."""
    job = blueprint.job
    head = find_head(blueprint, cells)
    if not job:
        return _without_a_job(head, snapshot)

    status = _status_of_run(job, snapshot.status.job)
    match _phase(status, head, settled, blueprint.spec.suspend):
        case JobPhase.FINISHED:
            step = JobStep(status)
        case JobPhase.WAITING_FOR_GROUPS:
            step = JobStep(changed(status, message=status.message or "waiting for every group to be ready"))
        case JobPhase.BETWEEN_ATTEMPTS:
            assert head
            step = attempts.begin(head, status, stale, snapshot)
        case JobPhase.SUSPENDED:
            ended = changed(status, state="Waiting", end_time=timestamp(snapshot.now), message="the pool was suspended")
            step = JobStep(ended)
        case JobPhase.HEAD_LOST:
            step = attempts.fail(job, status, how_it_was_lost(head, status), snapshot.now)
        case JobPhase.UNDER_WAY:
            assert head
            step = _follow(job, head, status, blueprint, cells, stale, memory, snapshot)
    return _conclude(job, step)


def _without_a_job(head: RayHead | None, snapshot: Snapshot) -> JobStep:
    """Were a job that has left the spec forgotten while it ran, the next job would run beside it."""
    status = snapshot.status.job
    if not head or not status:
        return JobStep(None)
    return attempts.stop(head, status, snapshot) or JobStep(None)


def _status_of_run(job: Job, latest: JobStatus | None) -> JobStatus:
    if latest and latest.run_id == job.run_id:
        return latest
    earlier = latest or JobStatus()  # The run before, if there is one, must be stopped first.
    return JobStatus(run_id=job.run_id, submission_id=earlier.submission_id, head=earlier.head)


def _phase(status: JobStatus, head: RayHead | None, settled: bool, suspended: bool) -> JobPhase:
    if status.finished:
        return JobPhase.FINISHED
    if status.state == "Waiting":
        if head and settled:
            return JobPhase.BETWEEN_ATTEMPTS
        return JobPhase.WAITING_FOR_GROUPS
    if suspended:
        return JobPhase.SUSPENDED
    if not head or head.run != status.head:
        return JobPhase.HEAD_LOST
    return JobPhase.UNDER_WAY


def _follow(
    job: Job,
    head: RayHead,
    status: JobStatus,
    blueprint: Blueprint,
    cells: Cells,
    stale: StaleWeights,
    memory: Memory,
    snapshot: Snapshot,
) -> JobStep:
    """Submits the attempt if that is due, stops it if an engine has lost its weights, and takes the head's report."""
    submission = None
    deadlines = []
    if is_due(status, snapshot.stored):
        noticed_at = lost_nodes_noticed_at(status, snapshot.now)
        submission = build_submission(job, blueprint, cells, memory, more_nodes_allowed=snapshot.now >= noticed_at)
        deadlines.append(noticed_at)

    request = head.request(status, stop=bool(stale.fails_attempt), submission=submission)
    report = quotable_report(snapshot.report(request), blueprint, cells)
    if report and report.state == "failed" and stale.fails_attempt:
        report = replace(report, message=f"it was stopped because {stale.fails_attempt}")

    status = changed(status, trained=stale.trained or None, engines=stale.engines)
    step = attempts.apply_report(job, status, report, snapshot.now)
    step.result.requests.append(request)
    step.result.deadlines += deadlines
    return step


def _conclude(job: Job, step: JobStep) -> JobStep:
    """An attempt that is over relies on no engine, and a job that has failed stalls the pool."""
    status = step.status
    if not status or is_under_way(status):
        return step
    if status.engines:
        status = changed(status, engines=None)
    if status.state == "Failed":
        run = f" with runId {job.run_id}" if job.run_id else ""
        message = f"the Ray job{run} failed: {status.message}; change ray.job.runId to run it again"
        step.result.problems.append(Problem(reasons.JOB_FAILED, message))
    return JobStep(status, step.result)
