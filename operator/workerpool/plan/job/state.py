"""The job's progress is in the status. How it ended is also on the pool's revision, so that it never runs again."""

from collections.abc import Sequence

from workerpool.api.ray import Job
from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import JobStatus, PoolStatus


def is_running(status: PoolStatus) -> bool:
    return status.job is not None and status.job.state == "Running"


def is_under_way(job: JobStatus | None) -> bool:
    """Whether an attempt has begun and has not ended."""
    return job is not None and job.state in ("Submitting", "Running")


def status_of_run(job: Job, latest: JobStatus | None) -> JobStatus:
    if latest and latest.run_id == job.run_id:
        return latest
    earlier = latest or JobStatus()  # The run before, if there is one, must be stopped first.
    return JobStatus(run_id=job.run_id, submission_id=earlier.submission_id, head=earlier.head)


def is_superseding(job: JobStatus) -> bool:
    """Whether the attempt that the status names belongs to the run before, and is not yet known to have ended."""
    return job.attempt == 0 and job.head is not None


def status_fields(job: JobStatus | None) -> dict[str, object]:
    return {"job": job}


def record_fields(job: JobStatus | None) -> dict[str, object]:
    """Progress is left out, since each change in a record is a write."""
    if not job or not job.finished:
        return {"job": None}
    return {"job": job.model_copy(update={"log_tail": None})}


def restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> dict[str, object]:
    return status_fields(status.job or records[-1].job)


def urgent(status: PoolStatus) -> object:
    return status.job


def awaited(status: PoolStatus) -> object:
    """An attempt is submitted, and the pool is shut down, only once the API server knows of it."""
    return status.job
