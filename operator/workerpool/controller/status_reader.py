"""Reads a stored status, of which a later release or someone's edit may have made parts unreadable.

Status is also the operator's memory, so everything that can be read is kept. The next pass works the rest out again.
"""

import re
from typing import Any

from pydantic import ValidationError

from workerpool.api.schema import Json
from workerpool.api.status import PoolStatus, seconds, timestamp

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
UNKNOWN_OUTCOME = "its stored state could not be read, so it may have run already"


def read_status(stored: Json, now: float) -> tuple[PoolStatus, bool]:
    """Returns the status, and whether any of it had to be repaired."""
    repaired = _with_valid_times(stored, now)
    while True:
        try:
            return PoolStatus.model_validate(repaired), repaired != stored
        except ValidationError as error:
            problem = error.errors()[0]
            # A bad value falls back to its default. An entry that then lacks a required field is dropped.
            path = problem["loc"][:-1] if problem["type"] == "missing" else problem["loc"]
            if path == ("job", "state"):
                repaired["job"] |= _safe_job_state(repaired["job"])
            elif path:
                _remove(repaired, path)
            else:
                return PoolStatus(), True


def is_time_field(name: str) -> bool:
    return name in ("time", "notBefore", "since", "until") or name.endswith("Time")


def _with_valid_times(value: Any, now: float) -> Any:
    """Returns a copy with only such times as the CRD takes, since one other would keep the status from being stored."""
    if isinstance(value, list):
        return [_with_valid_times(item, now) for item in value]
    if not isinstance(value, dict):
        return value

    copied = dict(value)
    for name, item in value.items():
        if isinstance(item, dict | list):
            copied[name] = _with_valid_times(item, now)
        elif isinstance(item, str) and is_time_field(name):
            copied[name] = _valid_time(item, now)
    return copied


def _valid_time(text: str, now: float) -> str:
    """The same moment as the operator would write it, or the present if it cannot be read."""
    try:
        written = timestamp(seconds(text))
    except (ValueError, OverflowError, OSError):
        return timestamp(now)
    if not TIME.fullmatch(written):  # A year before 1000 has too few digits.
        return timestamp(now)
    return written


def _safe_job_state(job: Json) -> Json:
    """Chooses a state in which the job does not run a second time. Ray is asked about an attempt that has not ended."""
    if not job.get("submissionId") or not job.get("attempt"):
        return {"state": "Waiting"}
    if not job.get("endTime"):
        return {"state": "Running"}
    return {"state": "Failed", "message": UNKNOWN_OUTCOME}


def _remove(value: Any, path: tuple[int | str, ...]) -> None:
    for step in path[:-1]:
        value = value[step]
    del value[path[-1]]
