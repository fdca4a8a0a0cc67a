"""The Ray job. An attempt is stored in status before it is submitted, and under a name that Ray takes only once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workerpool.api import names
from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, PoolStatus, seconds, timestamp
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Stop
from workerpool.plan.core.lifecycle.create import engine_addresses
from workerpool.plan.core.lifecycle.retries import backoff
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, find
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.core.result import Deadline, Output
from workerpool.plan.job.requests import FollowJob, JobReport, Submission
from workerpool.plan.job.stale_weights import UNDER_WAY, StaleWeights
from workerpool.specs import placeholders, ray
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import SecretRef

# Ray lists a lost node as alive until five checks have failed, which by default takes up to 70 s. An attempt that began
# sooner would count on its GPUs. Any extra node that is still there after this long has joined from outside the pool.
LOST_NODE_SECONDS = 90


class Step(NamedTuple):
    status: JobStatus | None
    outputs: Sequence[Output] = ()


@dataclass(frozen=True)
class Head:
    """The Ray head, once it has an address."""

    pod: Worker
    token: SecretRef | None

    @property
    def run(self) -> str:
        """A head that restarts forgets its jobs, so each run of its container is another head."""
        return self.pod.incarnation

    def request(self, status: JobStatus, *, stop: bool = False, submission: Submission | None = None) -> FollowJob:
        return FollowJob(self.pod.url("dashboard") or "", self.token, status.submission_id or "", stop, submission)


def why_shut_down(blueprint: Blueprint, stored: PoolStatus) -> Stop | None:
    """Only the result that the API server holds counts: were it lost with the pods, the job would run again."""
    job = blueprint.job
    if not job or not job.shutdown_after_finish:
        return None
    if stored.job and stored.job.finished and stored.job.run_id == job.run_id:
        return Stop("JobFinished", "its job has finished", "the job has finished")
    return None


def advance(
    blueprint: Blueprint, cells: Cells, settled: bool, stale: StaleWeights, memory: Memory, snapshot: Snapshot
) -> Step:
    """`settled` means that every group is ready and no rollout is under way."""
    job, status, head = blueprint.job, snapshot.status.job, _head(blueprint, cells)
    if not job:
        # Were a job that has left the spec forgotten while it ran, the next job would run beside it.
        return (head and status and _stopping(head, status, snapshot)) or Step(None)
    if not status or status.run_id != job.run_id:
        earlier = status or JobStatus()  # The run before, if there is one, must be stopped first.
        status = JobStatus(run_id=job.run_id, submission_id=earlier.submission_id, head=earlier.head)

    if status.finished:
        step = Step(status)
    elif status.state == "Waiting":
        step = _begin_attempt(head if settled else None, status, stale, snapshot)
    elif blueprint.spec.suspend:
        step = Step(_with(status, state="Waiting", end_time=timestamp(snapshot.now), message="the pool was suspended"))
    elif not head or head.run != status.head:
        step = _fail_attempt(job, status, JobReport("failed", _how_the_head_was_lost(head, status)), snapshot.now)
    else:
        stored = snapshot.stored.job
        due = status.state == "Submitting" and stored and stored.submission_id == status.submission_id
        noticed = seconds(status.start_time) + LOST_NODE_SECONDS if status.start_time else snapshot.now
        submission = _submission(job, blueprint, cells, memory, snapshot.now >= noticed) if due else None
        request = head.request(status, stop=bool(stale.fails_attempt), submission=submission)
        report = snapshot.report(request)
        if report and report.state == "failed" and stale.fails_attempt:
            report = replace(report, message=f"it was stopped because {stale.fails_attempt}")
        status = _with(status, trained=stale.trained or None, engines=stale.engines)
        step = _apply_report(job, status, report, snapshot.now)
        step = Step(
            step.status, [request, *step.outputs, *([Deadline(noticed)] if due and snapshot.now < noticed else [])]
        )

    if step.status and step.status.engines and step.status.state not in UNDER_WAY:
        step = Step(_with(step.status, engines=None), step.outputs)
    if step.status and step.status.state == "Failed":
        run = f" with runId {job.run_id}" if job.run_id else ""
        message = f"the Ray job{run} failed: {step.status.message}; change ray.job.runId to run it again"
        return Step(step.status, [*step.outputs, Problem("JobFailed", message)])
    return step


def _with(status: JobStatus, **fields: Any) -> JobStatus:
    return status.model_copy(update=fields)


def _head(blueprint: Blueprint, cells: Cells) -> Head | None:
    cell = find(cells, ray.HEAD, 0)
    if not blueprint.spec.ray or not cell or cell.leaving or not cell.leader.ip:
        return None
    return Head(cell.leader, ray.token(blueprint.pool, blueprint.spec.ray))


def _stopping(head: Head, status: JobStatus, snapshot: Snapshot) -> Step | None:
    """The step that stops the latest attempt, or None once this head is known not to run it."""
    if status.finished or status.head != head.run:
        return None
    request = head.request(status, stop=True)
    if not (report := snapshot.report(request)):
        return Step(status, [request])
    if report.state not in ("running", "unreachable"):
        return None
    message = f"stopping {status.submission_id}" + (f": {report.message}" if report.message else "")
    return Step(_with(status, message=message), [request])


def _begin_attempt(head: Head | None, status: JobStatus, stale: StaleWeights, snapshot: Snapshot) -> Step:
    if not head:
        return Step(_with(status, message=status.message or "waiting for every group to be ready"))
    if status.end_time and snapshot.now < (due := seconds(status.end_time) + backoff(status.failures)):
        return Step(status, [Deadline(due)])
    if head.pod.created < snapshot.created:
        cause = f"pod {head.pod.name} was adopted from an earlier pool of this name, and may still run that pool's job"
        message = f"{cause}; delete the pod to run the job on a new head"
        return Step(_with(status, message=message), [Problem("HeadAdopted", message)])
    if stopping := _stopping(head, status, snapshot):
        return stopping
    attempt, run = status.attempt + 1, names.digest([snapshot.pool.uid, status.run_id, snapshot.pool_generation], 6)
    name = f"{names.label(snapshot.pool.name)}-{run}-{attempt}"
    fresh = {"start_time": timestamp(snapshot.now), "end_time": None, "trained": None, "engines": stale.engines}
    return Step(
        _with(status, state="Submitting", attempt=attempt, submission_id=name, head=head.run, message="", **fresh)
    )


def _submission(
    job: Job, blueprint: Blueprint, cells: Cells, memory: Memory, more_nodes_allowed: bool
) -> Submission | None:
    addresses = engine_addresses(blueprint.job_uses, blueprint, cells, memory)
    if addresses is None:
        return None
    values: placeholders.Values = {**blueprint.values, **addresses}
    runtime_env = dict(job.runtime_env)
    if isinstance(variables := runtime_env.get("env_vars"), dict):
        runtime_env["env_vars"] = {name: placeholders.expand(str(text), values) for name, text in variables.items()}
    nodes = sum(group.cells for group in blueprint.groups.values() if group.policy.ray_node)
    return Submission(placeholders.expand_shell(job.entrypoint, values), runtime_env, nodes, more_nodes_allowed)


def _apply_report(job: Job, status: JobStatus, report: JobReport | None, now: float) -> Step:
    if not report:
        return Step(status)
    if report.state == "succeeded":
        event = RecordEvent("JobSucceeded", f"the Ray job {status.submission_id} succeeded", warning=False)
        return Step(_with(status, state="Succeeded", end_time=timestamp(now), message="", log_tail=None), [event])
    if report.state == "failed":
        return _fail_attempt(job, status, report, now)
    if report.state == "absent" and status.state == "Running":
        return _fail_attempt(job, status, JobReport("failed", "the Ray head no longer knows the job"), now)
    return Step(_with(status, state="Running" if report.state == "running" else status.state, message=report.message))


def _fail_attempt(job: Job, status: JobStatus, report: JobReport, now: float) -> Step:
    failures, message = status.failures + 1, f"attempt {status.attempt}: {report.message}"
    state = "Failed" if failures > job.backoff_limit else "Waiting"
    ending = {"end_time": timestamp(now), "message": message, "log_tail": report.log_tail}
    return Step(_with(status, state=state, failures=failures, **ending), [RecordEvent("JobAttemptFailed", message)])


def _how_the_head_was_lost(head: Head | None, status: JobStatus) -> str:
    restarted = head and (status.head or "").startswith(f"{head.pod.uid}/")
    how = f"pod {head.pod.name} restarted" if head and restarted else "its pod was deleted or replaced"
    return f"the Ray head was lost ({how}), and the job with it"
