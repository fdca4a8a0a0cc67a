"""What a pod's status says is wrong with it. Each message continues a sentence that begins with the pod's name."""

import re

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.plan.core.observed.snapshot import Problem

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
START_FAILURES = ("CreateContainerConfigError", "CreateContainerError")
SHORT_RUN_SECONDS = 600  # the kubelet forgives a crash after a run this long
LOG_END_CHARACTERS = 1000


def container(status: Json, name: str) -> Json:
    return next((entry for entry in _containers(status) if entry["name"] == name), {})


def ended(status: Json, never_restarts: bool) -> Problem | None:
    """Why the pod will not be ready again. Where the kubelet restarts nothing, the exit of any container is enough."""
    if status.get("phase") == "Failed" and (reason := status.get("reason")):
        return Problem(reason, f"was stopped by its node ({reason}): {status.get('message', '')}")
    exited = [
        c for c in status.get("containerStatuses", ()) if c.get("restartCount") or "terminated" in c.get("state", {})
    ]
    if status.get("phase") not in ("Failed", "Succeeded") and not (never_restarts and exited):
        return None
    main = container(status, names.MAIN_CONTAINER)
    failed = [entry for entry in _containers(status) if _last_exit(entry).get("exitCode")]
    return _exit(main if _last_exit(main) else next(iter(failed or exited), main), "Exited")


def problem(status: Json) -> Problem | None:
    for entry in _containers(status):
        state, last = entry.get("state", {}), _last_exit(entry)
        waiting = state.get("waiting", {})
        if waiting.get("reason") in PULL_FAILURES:
            cause = f"cannot pull {entry.get('image')}: {waiting.get('message', waiting['reason'])}"
            return Problem("ImagePullFailed", f"{cause}; check the image's name and imagePullSecrets")
        if waiting.get("reason") in START_FAILURES:
            cause = f"cannot create its container: {waiting.get('message')}"
            return Problem("ContainerConfigError", f"{cause}; create what is missing or correct the spec")
        if entry.get("ready") and "running" not in state:  # an init container that has succeeded
            continue
        crashes = entry.get("restartCount", 0) + ("running" not in state)
        repeated = crashes >= 2 and _run_seconds(last) < SHORT_RUN_SECONDS
        if repeated or waiting.get("reason") == "CrashLoopBackOff" or last.get("reason") == "OOMKilled":
            return _exit(entry, "CrashLoop")
    return None


def busy_ports(status: Json) -> tuple[int, ...]:
    """Reads the termination message of `workerpool preflight`."""
    last = _last_exit(container(status, names.PREFLIGHT_CONTAINER))
    found = last.get("exitCode") and re.match(r"ports in use: (\d+(?:,\d+)*)", last.get("message", ""))
    return tuple(map(int, found[1].split(","))) if found else ()


def _containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _last_exit(entry: Json) -> Json:
    return entry.get("state", {}).get("terminated") or entry.get("lastState", {}).get("terminated") or {}


def _run_seconds(last: Json) -> float:
    if not last:
        return SHORT_RUN_SECONDS
    # A container that could not be started at all has 1970 for its start.
    started, finished = (seconds(last[key]) if last.get(key) else 0 for key in ("startedAt", "finishedAt"))
    return finished - started if started else 0


def _exit(entry: Json, reason: str) -> Problem:
    last, name = _last_exit(entry), entry.get("name", names.MAIN_CONTAINER)
    if last.get("reason") == "OOMKilled":
        return Problem("OutOfMemory", f"ran out of memory in container {name}; raise resources.limits.memory")
    log_end = _last_lines(last.get("message", "").strip())
    cause = f"exited with code {last.get('exitCode', 'unknown')} in container {name}; check its command and its logs"
    return Problem(reason, f"{cause}, which end:\n{log_end}" if log_end else cause)


def _last_lines(log: str) -> str:
    """Whole lines, unless the last one alone is too long."""
    if len(log) <= LOG_END_CHARACTERS:
        return log
    return log[-LOG_END_CHARACTERS - 1 :].partition("\n")[2] or log[-LOG_END_CHARACTERS:]
