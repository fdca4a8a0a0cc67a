"""How one attempt begins, goes on, fails and is stopped."""

from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, seconds, timestamp
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.lifecycle.retries import backoff
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.job import deadline, reasons
from workerpool.plan.job.head import RayHead
from workerpool.plan.job.processes import to_status
from workerpool.plan.job.requests import JobReport
from workerpool.plan.job.stale_weights import StaleWeights
from workerpool.plan.job.state import is_under_way


@dataclass
class JobStep:
    status: JobStatus | None
    result: Result = field(default_factory=Result)


def changed(status: JobStatus, **fields: object) -> JobStatus:
    return status.model_copy(update=fields)


def begin(head: RayHead, status: JobStatus, stale: StaleWeights, snapshot: Snapshot) -> JobStep:
    """Names the next attempt, unless something must happen first."""
    if status.end_time:
        due = seconds(status.end_time) + backoff(status.failures)
        if snapshot.now < due:
            return JobStep(status, Result(deadlines=[due]))

    stopping = stop(head, status, snapshot)
    if stopping:
        return stopping

    attempt = status.attempt + 1
    run = names.digest([snapshot.pool.uid, status.run_id, snapshot.pool_generation], 6)
    begun = changed(
        status,
        state="Submitting",
        attempt=attempt,
        submission_id=f"{names.label(snapshot.pool.name)}-{run}-{attempt}",
        head=head.run,
        message="",
        start_time=timestamp(snapshot.now),
        first_start_time=status.first_start_time or timestamp(snapshot.now),
        end_time=None,
        trained=None,
        engines=to_status(stale.processes),
    )
    return JobStep(begun)


def stop(head: RayHead, status: JobStatus, snapshot: Snapshot) -> JobStep | None:
    """The step that stops the latest attempt, or None once this head is known not to run it."""
    if status.finished or status.head != head.run:
        return None

    request = head.request(status, stop=True)
    report = snapshot.report(request)
    if not report:
        return JobStep(status, Result(requests=[request]))
    if report.state not in ("running", "unreachable"):
        return None

    message = f"stopping {status.submission_id}"
    if report.message:
        message += f": {report.message}"
    return JobStep(changed(status, message=message), Result(requests=[request]))


def refuse_adopted(head: RayHead, status: JobStatus) -> JobStep:
    cause = f"pod {head.pod.name} was adopted from an earlier pool of this name, and may still run that pool's job"
    message = f"{cause}; delete the pod to run the job on a new head"
    return JobStep(changed(status, message=message), Result(problems=[Problem(reasons.HEAD_ADOPTED, message)]))


def suspend(status: JobStatus, now: float) -> JobStep:
    """As for a Kubernetes Job, the deadline starts anew on resuming."""
    if is_under_way(status):
        status = changed(status, state="Waiting", end_time=timestamp(now), message="the pool was suspended")
    return JobStep(changed(status, first_start_time=None, message=status.message or "the pool is suspended"))


def apply_report(job: Job, status: JobStatus, report: JobReport | None, now: float) -> JobStep:
    if not report:
        return JobStep(status)
    if report.state == "succeeded":
        return _succeed(status, now, report.log_tail)
    if status.stopping and report.state in ("failed", "absent"):
        return fail(job, status, f"it was stopped because {status.stopping}", now, report.log_tail)
    if report.state == "failed":
        return fail(job, status, report.message, now, report.log_tail)
    if report.state == "running":
        return JobStep(changed(status, state="Running", message=report.message))
    if report.state == "absent" and status.state == "Running":
        return fail(job, status, "the Ray head no longer knows the job", now)
    return JobStep(changed(status, message=report.message))


def fail(job: Job, status: JobStatus, cause: str, now: float, log_tail: str | None = None) -> JobStep:
    message = f"attempt {status.attempt}: {cause}"
    ended = changed(status, state="Waiting", end_time=timestamp(now), log_tail=log_tail)
    overdue = now >= deadline.due_at(job, status)

    if status.disruption and not overdue:
        if status.disruptions < job.disruption_limit:
            message += f"; {status.disruption}, so this is no failure"
            disrupted = changed(ended, disruptions=status.disruptions + 1, message=message)
            return JobStep(disrupted, Result(actions=[RecordEvent(reasons.JOB_ATTEMPT_DISRUPTED, message)]))
        message += f"; {status.disruption}, but disruptionLimit ({job.disruption_limit}) is used up"

    failed = changed(ended, failures=status.failures + 1, message=message)
    if overdue or failed.failures > job.backoff_limit:
        failed = changed(failed, state="Failed")
    return JobStep(failed, Result(actions=[RecordEvent(reasons.JOB_ATTEMPT_FAILED, message)]))


def _succeed(status: JobStatus, now: float, log_tail: str | None) -> JobStep:
    succeeded = changed(status, state="Succeeded", end_time=timestamp(now), message="", log_tail=log_tail)
    event = RecordEvent(reasons.JOB_SUCCEEDED, f"the Ray job {status.submission_id} succeeded", warning=False)
    return JobStep(succeeded, Result(actions=[event]))
