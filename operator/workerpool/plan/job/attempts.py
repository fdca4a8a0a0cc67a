"""How one attempt begins, goes on, fails and is stopped."""

from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, seconds, timestamp
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.lifecycle.retries import backoff
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.job import reasons
from workerpool.plan.job.head import RayHead
from workerpool.plan.job.requests import JobReport
from workerpool.plan.job.stale_weights import StaleWeights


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

    if head.pod.created < snapshot.created:
        cause = f"pod {head.pod.name} was adopted from an earlier pool of this name, and may still run that pool's job"
        message = f"{cause}; delete the pod to run the job on a new head"
        problem = Problem(reasons.HEAD_ADOPTED, message)
        return JobStep(changed(status, message=message), Result(problems=[problem]))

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
        end_time=None,
        trained=None,
        engines=stale.engines,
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


def apply_report(job: Job, status: JobStatus, report: JobReport | None, now: float) -> JobStep:
    if not report:
        return JobStep(status)
    if report.state == "succeeded":
        return _succeed(status, now)
    if report.state == "failed":
        return fail(job, status, report.message, now, report.log_tail)
    if report.state == "running":
        return JobStep(changed(status, state="Running", message=report.message))
    if report.state == "absent" and status.state == "Running":
        return fail(job, status, "the Ray head no longer knows the job", now)
    return JobStep(changed(status, message=report.message))


def fail(job: Job, status: JobStatus, cause: str, now: float, log_tail: str | None = None) -> JobStep:
    failures = status.failures + 1
    message = f"attempt {status.attempt}: {cause}"
    failed = changed(
        status,
        state="Failed" if failures > job.backoff_limit else "Waiting",
        failures=failures,
        end_time=timestamp(now),
        message=message,
        log_tail=log_tail,
    )
    return JobStep(failed, Result(actions=[RecordEvent(reasons.JOB_ATTEMPT_FAILED, message)]))


def _succeed(status: JobStatus, now: float) -> JobStep:
    succeeded = changed(status, state="Succeeded", end_time=timestamp(now), message="", log_tail=None)
    event = RecordEvent(reasons.JOB_SUCCEEDED, f"the Ray job {status.submission_id} succeeded", warning=False)
    return JobStep(succeeded, Result(actions=[event]))
