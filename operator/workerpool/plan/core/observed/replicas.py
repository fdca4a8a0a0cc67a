"""The endpoint's pods, reduced to what the operator uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.plan.core.observed import pod_failures
from workerpool.plan.core.observed.snapshot import Problem

UNSCHEDULABLE_SECONDS = 5  # before a pod is reported, since other pods may be on their way out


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
    meta, status = body["metadata"], body.get("status", {})
    replica_set = f"{deployment}-{meta['labels'].get('pod-template-hash')}"
    ours = any(
        (owner["kind"], owner["name"]) == ("ReplicaSet", replica_set) for owner in meta.get("ownerReferences", ())
    )
    if not ours or status.get("phase") in ("Failed", "Succeeded"):
        return None
    if "deletionTimestamp" in meta:
        return Replica(meta["name"], status.get("podIP", ""), ready=False, problem=None, stopping=True)
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    ready = conditions.get("Ready", {}).get("status") == "True"
    problem = None if ready else pod_failures.problem(status)
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("reason") == "Unschedulable" and now > seconds(meta["creationTimestamp"]) + UNSCHEDULABLE_SECONDS:
        advice = "add nodes, or change spec.endpoint.podTemplate"
        problem = Problem("Unschedulable", f"fits no node: {scheduled.get('message', '').rstrip('.')}; {advice}")
    named = problem and Problem(problem.reason, f"the endpoint's pod {meta['name']} {problem.message}")
    return Replica(
        meta["name"], status.get("podIP", ""), ready, named, started=ready or _waits(status), secrets=_secrets(body)
    )


def _waits(status: Json) -> bool:
    """Whether its own kubelet calls it started and not ready. On a lost node, its container still reads as ready."""
    for container in status.get("containerStatuses", ()):
        if container["name"] == names.ENDPOINT_NAME:
            return bool(container.get("started") and not container.get("ready"))
    return False


def _secrets(body: Json) -> dict[str, str]:
    volumes = body["spec"].get("volumes", ())
    return {volume["name"]: volume["secret"].get("secretName", "") for volume in volumes if "secret" in volume}
