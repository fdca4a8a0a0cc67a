"""What a pod's status says is wrong with it. Each message continues a sentence that begins with the pod's name."""

import re
from collections.abc import Sequence

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import pod_secrets
from workerpool.plan.core.observed.snapshot import LogEnd, Problem

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
SHORT_RUN_SECONDS = 600  # the kubelet forgives a crash after a run this long


def container(status: Json, name: str) -> Json:
    for entry in _containers(status):
        if entry["name"] == name:
            return entry
    return {}


def ended(spec: Json, status: Json) -> Problem | None:
    """Why the pod will not be ready again. Where the kubelet restarts nothing, the exit of any container is enough."""
    phase = status.get("phase")
    reason = status.get("reason")
    if phase == "Failed" and reason:
        return Problem(reason, f"was stopped by its node ({reason}): {status.get('message', '')}")

    exited = [entry for entry in status.get("containerStatuses", ()) if _has_exited(entry)]
    if phase in ("Failed", "Succeeded") or (spec.get("restartPolicy") == "Never" and exited):
        return _exit(spec, _to_blame(status, exited), reasons.EXITED)
    return None


def problem(spec: Json, status: Json) -> Problem | None:
    for entry in _containers(status):
        waiting = entry.get("state", {}).get("waiting", {})
        if waiting.get("reason") in PULL_FAILURES:
            cause = f"cannot pull {entry.get('image')}: {waiting.get('message', waiting['reason'])}"
            return Problem(reasons.IMAGE_PULL_FAILED, f"{cause}; check the image's name and imagePullSecrets")
        if waiting.get("reason") == "CreateContainerConfigError":
            cause = f"cannot create its container: {waiting.get('message')}"
            return Problem(reasons.CONTAINER_CONFIG_ERROR, f"{cause}; create what is missing or correct the spec")
        if waiting.get("reason") == "CreateContainerError":  # A runtime may repeat a variable that it refuses.
            message = "cannot create its container; check the spec and the container runtime's messages"
            said = _log_end(spec, entry["name"], waiting.get("message", ""))
            return Problem(reasons.CONTAINER_CONFIG_ERROR, message, log_end=said)
        if entry["name"] == names.GUARD and "running" in entry.get("state", {}):
            continue  # It is back, and its program has run on.
        if _keeps_crashing(entry):
            return _exit(spec, entry, reasons.CRASH_LOOP)
    return None


def busy_ports(status: Json, host_ports: Sequence[range]) -> tuple[int, ...]:
    """Reads the termination message of `workerpool preflight`.

    A pool's author can write any message, and all pools heed it. So it counts only for ports that the pod holds.
    """
    last = _last_exit(container(status, names.PREFLIGHT_CONTAINER))
    if not last.get("exitCode"):
        return ()
    found = re.match(r"ports in use: (\d+(?:,\d+)*)", last.get("message", ""))
    if not found:
        return ()
    named = dict.fromkeys(int(port) for port in found[1].split(","))
    return tuple(port for port in named if any(port in run for run in host_ports))


def _has_exited(entry: Json) -> bool:
    return bool(entry.get("restartCount")) or "terminated" in entry.get("state", {})


def _to_blame(status: Json, exited: list[Json]) -> Json:
    """The main container if it has exited, or else one that failed, or else any that exited."""
    main = container(status, names.MAIN_CONTAINER)
    if _last_exit(main):
        return main
    for entry in _containers(status):
        if _last_exit(entry).get("exitCode"):
            return entry
    return exited[0] if exited else main


def _keeps_crashing(entry: Json) -> bool:
    state = entry.get("state", {})
    running = "running" in state
    if entry.get("ready") and not running:  # an init container that has succeeded
        return False

    last = _last_exit(entry)
    if state.get("waiting", {}).get("reason") == "CrashLoopBackOff" or last.get("reason") == "OOMKilled":
        return True

    crashes: int = entry.get("restartCount", 0)
    if not running:
        crashes += 1
    return crashes >= 2 and _run_seconds(last) < SHORT_RUN_SECONDS


def _containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _last_exit(entry: Json) -> Json:
    return entry.get("state", {}).get("terminated") or entry.get("lastState", {}).get("terminated") or {}


def _run_seconds(last: Json) -> float:
    if not last:
        return SHORT_RUN_SECONDS
    # A container that could not be started at all has 1970 for its start.
    started = _time(last, "startedAt")
    if not started:
        return 0
    return _time(last, "finishedAt") - started


def _time(last: Json, key: str) -> float:
    return seconds(last[key]) if last.get(key) else 0


def _exit(spec: Json, entry: Json, reason: str) -> Problem:
    last = _last_exit(entry)
    name = entry.get("name", names.MAIN_CONTAINER)
    if last.get("reason") == "OOMKilled":
        return Problem(reasons.OUT_OF_MEMORY, f"ran out of memory in container {name}; raise resources.limits.memory")

    message = f"exited with code {last.get('exitCode', 'unknown')} in container {name}; check its command and its logs"
    return Problem(reason, message, log_end=_log_end(spec, name, last.get("message", "")))


def _log_end(spec: Json, name: str, text: str) -> LogEnd | None:
    if not text.strip():
        return None
    return LogEnd(text.strip(), pod_secrets.within_reach(spec, name))
