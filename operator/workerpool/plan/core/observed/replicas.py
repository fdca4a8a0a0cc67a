"""The endpoint's pods, reduced to what the operator uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import log_ends, pod_failures
from workerpool.plan.core.observed.snapshot import Problem

UNSCHEDULABLE_SECONDS = 5  # before a pod is reported, since other pods may be on their way out
GENERATED_VOLUMES = ("push-token", "pool-key")  # those with the operator's own tokens


@dataclass(frozen=True)
class Replica:
    name: str
    ip: str
    ready: bool
    problem: Problem | None
    stopping: bool = False  # It still has its requests, and takes more on connections that are open.
    started: bool = False  # It listens, though it may not be ready, as when it has no keys.
    secrets: Mapping[str, str] = field(default_factory=dict)  # the name of each Secret that it mounts, by volume


def replica(body: Json, deployment: str, now: float) -> Replica | None:
    """None for a pod that has ended, and for one that has the endpoint's label but is not of its Deployment."""
    meta = body["metadata"]
    status = body.get("status", {})
    if not _belongs_to(deployment, meta) or status.get("phase") in ("Failed", "Succeeded"):
        return None

    ip = status.get("podIP", "")
    if "deletionTimestamp" in meta:
        if now > seconds(meta["deletionTimestamp"]):  # That is the end of its grace period, so its node is dead.
            return None
        return Replica(meta["name"], ip, ready=False, problem=None, stopping=True)

    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    ready = conditions.get("Ready", {}).get("status") == "True"

    problem = _unschedulable(conditions.get("PodScheduled", {}), meta, now)
    if not problem and not ready:
        problem = _failure(body)
    if problem:
        problem = Problem(problem.reason, f"the endpoint's pod {meta['name']} {problem.message}")
    return Replica(meta["name"], ip, ready, problem, started=ready or _waits(status), secrets=_secrets(body))


def _belongs_to(deployment: str, meta: Json) -> bool:
    replica_set = f"{deployment}-{meta['labels'].get('pod-template-hash')}"
    owners = meta.get("ownerReferences", ())
    return any(owner["kind"] == "ReplicaSet" and owner["name"] == replica_set for owner in owners)


def _unschedulable(scheduled: Json, meta: Json, now: float) -> Problem | None:
    if scheduled.get("reason") != "Unschedulable":
        return None
    if now <= seconds(meta["creationTimestamp"]) + UNSCHEDULABLE_SECONDS:
        return None
    said = scheduled.get("message", "").rstrip(".")
    return Problem(reasons.UNSCHEDULABLE, f"fits no node: {said}; add nodes, or change spec.endpoint.podTemplate")


def _failure(body: Json) -> Problem | None:
    problem = pod_failures.problem(body["spec"], body.get("status", {}))
    if not problem or not problem.log_end:
        return problem
    generated = [name for volume, name in _secrets(body).items() if volume in GENERATED_VOLUMES]
    return log_ends.quoted(problem, [name for name in problem.log_end.secrets if name not in generated])


def _waits(status: Json) -> bool:
    """Whether its own kubelet calls it started and not ready. On a lost node, its container still reads as ready."""
    for container in status.get("containerStatuses", ()):
        if container["name"] == names.ENDPOINT_NAME:
            return bool(container.get("started") and not container.get("ready"))
    return False


def _secrets(body: Json) -> dict[str, str]:
    volumes = body["spec"].get("volumes", ())
    return {volume["name"]: volume["secret"].get("secretName", "") for volume in volumes if "secret" in volume}
