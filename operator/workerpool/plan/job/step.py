"""The Ray job. An attempt is stored in status before it is submitted, and under a name that Ray takes only once."""

from dataclasses import dataclass
from enum import Enum, auto

from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, PoolStatus, seconds, timestamp
from workerpool.plan.core.actions import Delete
from workerpool.plan.core.desired import Stop
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.core.status.progress import Progress
from workerpool.plan.job import attempts, deadline, disruptions, protection, reasons
from workerpool.plan.job.attempts import JobStep, changed
from workerpool.plan.job.disruptions import Disruption, find_disruption
from workerpool.plan.job.engines import Reach, TrainedEngines
from workerpool.plan.job.head import RayHead, find_head, how_it_was_lost, is_adopted
from workerpool.plan.job.processes import to_status
from workerpool.plan.job.quoting import quotable_report
from workerpool.plan.job.requests import JobReport
from workerpool.plan.job.state import is_superseding, is_under_way, status_of_run
from workerpool.plan.job.submission import build_submission, is_due, lost_nodes_noticed_at, ray_nodes
from workerpool.specs.blueprint import Blueprint


class JobPhase(Enum):
    FINISHED = auto()  # It has succeeded, or has no attempt left.
    SUSPENDED = auto()  # The pool is suspended, which does not count as a failure.
    UNDER_WAY = auto()  # An attempt has begun and has not ended.
    OVERDUE = auto()  # Its deadline has passed between two attempts.
    HEAD_ADOPTED = auto()  # The head comes from an earlier pool, whose job it may still run.
    SUPERSEDING = auto()  # The head may still have an attempt of the run before.
    WAITING_FOR_GROUPS = auto()  # The pool is not complete, or its engines are not fresh.
    BETWEEN_ATTEMPTS = auto()  # The pool could run an attempt.


@dataclass(frozen=True)
class Situation:
    """What the job's step decides from."""

    job: Job
    head: RayHead | None
    cells: Cells
    progress: Progress
    engines: TrainedEngines
    memory: Memory
    snapshot: Snapshot

    @property
    def blueprint(self) -> Blueprint:
        return self.progress.desired.blueprint


def why_shut_down(blueprint: Blueprint, stored: PoolStatus) -> Stop | None:
    """Only the result that the API server holds counts: were it lost with the pods, the job would run again."""
    job = blueprint.job
    if not job or not job.shutdown_after_finish:
        return None
    if stored.job and stored.job.finished and stored.job.run_id == job.run_id:
        return Stop(reasons.JOB_FINISHED, "its job has finished", "the job has finished")
    return None


def groups_in_use(blueprint: Blueprint, status: PoolStatus) -> frozenset[str]:
    """The groups in which an eviction may cost the attempt that is under way."""
    if not blueprint.job or not is_under_way(status.job):
        return frozenset()
    nodes = [group for group in blueprint.groups.values() if group.policy.ray_node]
    return frozenset(group.name for group in (*nodes, *protection.all_trained_groups(blueprint)))


def advance(progress: Progress, cells: Cells, engines: TrainedEngines, memory: Memory, snapshot: Snapshot) -> JobStep:
    blueprint = progress.desired.blueprint
    job = blueprint.job
    head = find_head(blueprint, cells)
    if not job:
        return _without_a_job(head, snapshot)

    situation = Situation(job, head, cells, progress, engines, memory, snapshot)
    status = status_of_run(job, snapshot.status.job)
    if not status.finished:
        status = changed(status, models=engines.stale.models or None)
    return _conclude(job, _step(status, situation))


def _step(status: JobStatus, situation: Situation) -> JobStep:
    head, snapshot = situation.head, situation.snapshot
    match _phase(status, situation):
        case JobPhase.FINISHED:
            return JobStep(status)
        case JobPhase.SUSPENDED:
            return attempts.suspend(status, snapshot.now)
        case JobPhase.UNDER_WAY:
            return _go_on(status, situation)
        case JobPhase.OVERDUE:
            return JobStep(changed(status, state="Failed", message=deadline.cause(situation.job)))
        case JobPhase.HEAD_ADOPTED:
            assert head
            return attempts.refuse_adopted(head, status)
        case JobPhase.SUPERSEDING:
            assert head
            return attempts.stop(head, status, snapshot) or JobStep(changed(status, head=None, message=""))
        case JobPhase.WAITING_FOR_GROUPS:
            return JobStep(changed(status, message=status.message or "waiting for every group to be ready"))
        case JobPhase.BETWEEN_ATTEMPTS:
            assert head
            return attempts.begin(head, status, situation.engines.stale, snapshot)


def _without_a_job(head: RayHead | None, snapshot: Snapshot) -> JobStep:
    """Were a job that has left the spec forgotten while it ran, the next job would run beside it."""
    status = snapshot.status.job
    if not head or not status:
        return JobStep(None)
    return attempts.stop(head, status, snapshot) or JobStep(None)


def _phase(status: JobStatus, situation: Situation) -> JobPhase:
    head, engines = situation.head, situation.engines
    if status.finished:
        return JobPhase.FINISHED
    if situation.blueprint.spec.suspend:
        return JobPhase.SUSPENDED
    if is_under_way(status):
        return JobPhase.UNDER_WAY
    if situation.snapshot.now >= deadline.due_at(situation.job, status):
        return JobPhase.OVERDUE
    if not head:
        return JobPhase.WAITING_FOR_GROUPS
    if is_adopted(head.pod, situation.snapshot):
        return JobPhase.HEAD_ADOPTED
    if is_superseding(status):
        return JobPhase.SUPERSEDING
    if not situation.progress.settled or engines.used or engines.reach != Reach.NOTHING:
        return JobPhase.WAITING_FOR_GROUPS
    return JobPhase.BETWEEN_ATTEMPTS


def _go_on(status: JobStatus, situation: Situation) -> JobStep:
    """Notes what has happened to the attempt's pods, and then to the attempt."""
    job, head, now = situation.job, situation.head, situation.snapshot.now
    stale = situation.engines.stale
    short = [situation.blueprint.groups[name] for name in situation.progress.short]
    disruption = find_disruption(short, situation.cells, situation.memory, situation.snapshot)

    # An attempt that an earlier release began has only its own start.
    status = changed(status, first_start_time=status.first_start_time or status.start_time)
    overdue = deadline.cause(job) if now >= deadline.due_at(job, status) else ""
    if not status.disruption and not status.stopping:  # What goes after that is not why the attempt ends.
        status = changed(status, disruption=disruption.cause or None)
    status = changed(
        status,
        trained=stale.trained or None,
        engines=to_status(stale.processes),
        stopping=overdue or status.stopping or stale.fails_attempt or None,
    )

    if head and head.run == status.head:
        step = _follow(head, status, disruption, situation)
    else:
        step = attempts.fail(job, status, overdue or how_it_was_lost(head, status), now)
    step.result.add(disruption.result)
    return step


def _follow(head: RayHead, status: JobStatus, disruption: Disruption, situation: Situation) -> JobStep:
    """Submits the attempt if that is due, stops it if it must end, and takes the head's report."""
    blueprint, cells, snapshot = situation.blueprint, situation.cells, situation.snapshot
    result = _enforce_deadline(head, status, situation)

    submission = None
    if is_due(status, snapshot.stored) and not situation.engines.has_unused:
        noticed_at = lost_nodes_noticed_at(status, snapshot.now)
        allows_more = snapshot.now >= noticed_at
        submission = build_submission(situation.job, blueprint, cells, situation.memory, allows_more)
        result.deadlines.append(noticed_at)

    request = head.request(status, stop=bool(status.stopping), submission=submission)
    result.requests.append(request)
    report = quotable_report(snapshot.report(request), blueprint, cells)

    step = None
    if report and _may_be_a_lost_node(report, status, disruption, situation):
        step = _await_lost_node(status, snapshot.now)
    step = step or attempts.apply_report(situation.job, status, report, snapshot.now)
    step.result.add(result)
    return step


def _enforce_deadline(head: RayHead, status: JobStatus, situation: Situation) -> Result:
    given_up_at = deadline.due_at(situation.job, status) + deadline.STOP_SECONDS
    if situation.snapshot.now < given_up_at:
        return Result(deadlines=[given_up_at])
    report = situation.snapshot.report(head.request(status, stop=True))
    if not report or report.state != "unreachable":
        return Result()
    return Result(actions=[Delete([head.pod], "it does not stop a job that is past its deadline")])


def _may_be_a_lost_node(report: JobReport, status: JobStatus, disruption: Disruption, situation: Situation) -> bool:
    """A job may fail for a lost node before Kubernetes has noticed the loss."""
    if report.state != "failed" or status.disruption or status.stopping:
        return False
    if disruption.unasked or situation.engines.stale.silent:
        return True
    groups = situation.blueprint.groups
    all_seem_ready = not any(groups[name].policy.ray_node for name in situation.progress.short)
    return all_seem_ready and report.nodes is not None and report.nodes < ray_nodes(situation.blueprint)


def _await_lost_node(status: JobStatus, now: float) -> JobStep | None:
    """None once Kubernetes has had the time to notice."""
    ended = status.end_time or timestamp(now)
    noticed_at = seconds(ended) + disruptions.LOST_NODE_SECONDS
    if now >= noticed_at:
        return None
    waiting = changed(status, end_time=ended, message="it has failed; waiting to see whether a node was lost")
    return JobStep(waiting, Result(deadlines=[noticed_at]))


def _conclude(job: Job, step: JobStep) -> JobStep:
    """An attempt that is over relies on no engine, and a job that has failed stalls the pool."""
    status = step.status
    assert status
    if not status.finished:
        step.result.deadlines.append(deadline.due_at(job, status))
    if is_under_way(status):
        return step

    status = changed(status, engines=None, stopping=None, disruption=None)
    if status.state == "Failed":
        run = f" with runId {job.run_id}" if job.run_id else ""
        message = f"the Ray job{run} failed: {status.message}; change ray.job.runId to run it again"
        step.result.problems.append(Problem(reasons.JOB_FAILED, message))
    return JobStep(status, step.result)
