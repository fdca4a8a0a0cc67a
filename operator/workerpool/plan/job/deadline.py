"""`activeDeadlineSeconds`, which counts from the start of a run's first attempt."""

import math

from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, seconds

# A head that does not answer this long after the deadline is deleted, which ends the job too.
STOP_SECONDS = 60


def due_at(job: Job, status: JobStatus) -> float:
    if not job.active_deadline_seconds or not status.first_start_time:
        return math.inf
    return seconds(status.first_start_time) + job.active_deadline_seconds


def cause(job: Job) -> str:
    return f"activeDeadlineSeconds ({job.active_deadline_seconds}) has passed"
