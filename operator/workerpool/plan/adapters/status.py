"""Which version of an adapter is served, how far the one in the spec is, and what the pool says about that."""

from enum import Enum, auto

from workerpool.api import downloads
from workerpool.api.status import AdapterStatus
from workerpool.plan.adapters import reasons
from workerpool.plan.adapters.engines import AdapterEngines
from workerpool.plan.adapters.versions import AdapterVersion, last_served
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.plan.core.result import Pending, Result


class AdapterPhase(Enum):
    """How far the version in the spec is."""

    FAILED = auto()  # An engine cannot download or load it.
    ASLEEP = auto()  # It was served when the model's last engine left.
    LOADING = auto()  # Some serving engine lacks it, or none serves.
    UNCHANGED = auto()  # It is served, or the engines have said nothing new.


def next_status(version: AdapterVersion, before: AdapterStatus, engines: AdapterEngines, edited: bool) -> AdapterStatus:
    """`edited` means that the spec has changed since `before` was written."""
    status = _with_served_version(version, before, engines)
    match _phase(version, before, status, engines, edited):
        case AdapterPhase.FAILED:
            return status.model_copy(update={"state": "Failed", "message": _failure(version, engines)})
        case AdapterPhase.ASLEEP:
            return status.model_copy(update={"state": "Ready", "message": ""})
        case AdapterPhase.LOADING:
            return status.model_copy(update={"state": "Loading", "message": _progress(version, engines)})
        case AdapterPhase.UNCHANGED:
            return status


def report(version: AdapterVersion, before: AdapterStatus, status: AdapterStatus, engines: AdapterEngines) -> Result:
    subject = f"the adapter {status.name} of {status.model}"
    if status.state == "Failed":
        reason: str = reasons.ADAPTER_FAILED
        error = engines.first_error(version.loaded_as)
        if error:
            _, problem = error
            reason = problem.reason
        return Result(problems=[Problem(reason, f"{subject} is not loaded: {status.message}")])

    if status.loaded_as != version.loaded_as:
        if not engines.awake:
            return Result()
        verb = "downloading and loading" if downloads.is_remote(version.path) else "loading"
        return Result(pending=[Pending(reasons.LOADING_ADAPTERS, f"{verb} {subject}")])

    if before.loaded_as != status.loaded_as:
        event = RecordEvent(reasons.ADAPTER_LOADED, f"{subject} is served from {version.path}", warning=False)
        return Result(actions=[event])
    return Result()


def _with_served_version(version: AdapterVersion, before: AdapterStatus, engines: AdapterEngines) -> AdapterStatus:
    """A version is served while every serving engine has it: the one in the spec, or else the last that served."""
    if engines.all_have(version.loaded_as):
        update = {
            "loaded_as": version.loaded_as,
            "path": version.path,
            "refresh_id": version.refresh_id,
            "state": "Ready",
            "message": "",
        }
        return before.model_copy(update=update)

    last = last_served(before)
    if not last:
        return before
    if engines.having(last.loaded_as) < len(engines.loaded):
        return before.model_copy(update={"loaded_as": None})
    if engines.all_have(last.loaded_as):
        return before.model_copy(update={"loaded_as": last.loaded_as})
    return before


def _phase(
    version: AdapterVersion, before: AdapterStatus, status: AdapterStatus, engines: AdapterEngines, edited: bool
) -> AdapterPhase:
    if engines.first_error(version.loaded_as):
        return AdapterPhase.FAILED

    if not engines.reports:
        # A model that falls asleep has not mended an adapter that never loaded.
        if before.state == "Failed" and not before.path and not edited:
            return AdapterPhase.UNCHANGED
        if before.loaded_as == version.loaded_as:
            return AdapterPhase.ASLEEP
    if status.loaded_as != version.loaded_as and engines.all_answered:
        return AdapterPhase.LOADING
    return AdapterPhase.UNCHANGED


def _failure(version: AdapterVersion, engines: AdapterEngines) -> str:
    error = engines.first_error(version.loaded_as)
    assert error
    cell, problem = error
    return f"pod {cell.leader.name} {problem.message}"


def _progress(version: AdapterVersion, engines: AdapterEngines) -> str:
    if not engines.loaded:
        return "no engine serves yet"
    return f"{engines.having(version.loaded_as)} of {len(engines.loaded)} serving engines have it"
