"""The job's lines of `workerpool diff`."""

from collections.abc import Collection

from pydantic.alias_generators import to_camel

from workerpool.api.ray import Job
from workerpool.api.status import PoolStatus
from workerpool.plan.core.change import Change
from workerpool.plan.core.observed.cells import CellKey
from workerpool.plan.job.state import is_under_way
from workerpool.specs import ray
from workerpool.specs.blueprint import Blueprint

SUBJECT = "ray.job"


def changes(running: Blueprint | None, edited: Blueprint, status: PoolStatus) -> list[Change]:
    was = running.job if running else None
    now = edited.job
    if not now or edited.spec.suspend:
        if not is_under_way(status.job):
            return []
        return [Change(SUBJECT, "stop", [], "suspended" if now else "it is removed")]
    if was:
        return _edits(was, now, status)
    if status.job:
        return []
    return [Change(SUBJECT, "run", [])]


def interruptions(restarted: Collection[CellKey], status: PoolStatus) -> list[Change]:
    if (ray.HEAD, 0) in restarted and is_under_way(status.job):
        return [Change(SUBJECT, "stop", [], "the head restarts, which fails the attempt that runs")]
    return []


def _edits(was: Job, now: Job, status: PoolStatus) -> list[Change]:
    if was.run_id != now.run_id:
        cause = "runId changes"
        if is_under_way(status.job):
            cause += "; the attempt that runs is stopped"
        return [Change(SUBJECT, "run again", [], cause)]

    fields = [to_camel(field) for field, value in now if value != getattr(was, field)]
    if not fields:
        return []
    cause = "; ".join(f"{field} changes" for field in fields)
    if status.job and status.job.finished:
        obstacle = "the job has finished"
    elif is_under_way(status.job) and ("entrypoint" in fields or "runtimeEnv" in fields):
        obstacle = "only a later attempt would use it"
    else:
        return [Change(SUBJECT, "update", [], cause)]
    return [Change(SUBJECT, "not run again", [], f"{cause}, but {obstacle}; change runId to run it")]
