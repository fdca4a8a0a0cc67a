"""The job's lines of `workerpool diff`."""

from collections.abc import Collection

from pydantic.alias_generators import to_camel

from workerpool.api.ray import Job
from workerpool.api.status import PoolStatus
from workerpool.plan.core.change import Change
from workerpool.plan.core.observed.cells import CellKey
from workerpool.plan.job import protection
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
        return _edits(was, now, _fresh_engines(running, edited), status)
    if status.job:
        return []
    return [Change(SUBJECT, "run", [], "".join(_fresh_engines(running, edited)))]


def interruptions(restarted: Collection[CellKey], status: PoolStatus) -> list[Change]:
    if not status.job or not is_under_way(status.job):
        return []
    if (ray.HEAD, 0) in restarted:
        return [Change(SUBJECT, "stop", [], "the head restarts, which ends the attempt that runs")]

    groups = {group for group, _ in restarted}
    for model in status.job.models or ():
        if model.protection == "FailAttempt" and not groups.isdisjoint(model.groups):
            return [Change(SUBJECT, "stop", [], f"engines of {model.name} restart, which ends the attempt that runs")]
    return []


def _fresh_engines(running: Blueprint | None, edited: Blueprint) -> list[str]:
    trained = [group.name for group in protection.all_trained_groups(edited)]
    replaced = [name for name in trained if running and name in running.groups]
    return [f"all cells of {', '.join(replaced)} are replaced first"] if replaced else []


def _edits(was: Job, now: Job, replacements: list[str], status: PoolStatus) -> list[Change]:
    if was.run_id != now.run_id:
        cause = "runId changes"
        if is_under_way(status.job):
            cause += "; the attempt that runs is stopped"
        return [Change(SUBJECT, "run again", [], "; ".join([cause, *replacements]))]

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
