"""The pool's endpoint: which objects it should have, the table that its replicas are sent, and whether it can answer.

Kubernetes runs and rolls the replicas, so this step creates and deletes no pod.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.schema import Json
from workerpool.api.status import Endpoint
from workerpool.manifests import endpoint as manifests
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed import drift, parse
from workerpool.plan.core.observed.snapshot import Owned, Problem, Snapshot
from workerpool.plan.core.requests import EndpointState, SyncEndpoint
from workerpool.plan.core.result import Output
from workerpool.plan.core.routing import unreachable
from workerpool.plan.core.routing.table import Routes, routing_table

WAYS_IN = ("Ingress", "HTTPRoute")


@dataclass(frozen=True)
class EndpointPlan:
    """The default is that of a pool without an endpoint."""

    objects: Sequence[Json] = ()
    frozen_kinds: Sequence[str] = ()  # objects of these kinds are neither written nor deleted
    status: Endpoint | None = None  # its entry in `status.endpoints`
    outputs: Sequence[Output] = ()
    unavailable: str = ""  # why it cannot answer, if it cannot
    pending: str = ""  # what it is still doing to match the spec, if anything
    table_is_served: bool = False  # every replica is known to have this pass's table


def plan_endpoint(desired: Desired, routes: Routes, memory: Memory, snapshot: Snapshot) -> EndpointPlan:
    blueprint = desired.blueprint
    if not (spec := blueprint.spec.endpoint):
        return EndpointPlan()
    state, wanted = snapshot.report(SyncEndpoint()), 0 if desired.stopped else spec.replicas
    table = routing_table(blueprint, spec, routes, state.newest_version if state else 0, snapshot)
    # Without an image, the API server refuses the Deployment, and one that exists stays as it is.
    by_kind = manifests.objects(blueprint.pool, spec, table, snapshot.cluster.endpoint_image or "", wanted)
    deployment, found = by_kind["Deployment"], _deployment(snapshot)
    status = found.status if found else {}
    ready = status.get("readyReplicas", 0)
    up_to_date = bool(found and drift.matches(found, deployment) and _has_only_updated_replicas(found))

    existing = {(owned.kind, owned.name) for owned in snapshot.objects}
    missing = [kind for kind, manifest in by_kind.items() if (kind, manifest["metadata"]["name"]) not in existing]

    # One edit may set both host and keysSecret, and the replicas from before it ask for no key. Nor does the Service
    # ask for one if its name turns out to be another pool's. Until both are known, the way in stays as it is.
    frozen = WAYS_IN if spec.host and (not up_to_date or "Service" in missing) else ()
    objects = [manifest for kind, manifest in by_kind.items() if kind not in frozen]
    entry = Endpoint(name=names.ENDPOINT_NAME, url=manifests.url(blueprint.pool, spec), ready=f"{ready}/{wanted}")
    if not wanted:
        return EndpointPlan(objects, frozen, entry)

    unavailable = _why_unavailable(spec, ready, missing, state, memory)
    if not up_to_date:
        pending = f"{'updating' if found else 'creating'} the endpoint"
    elif ready < wanted:
        pending = f"the endpoint has {ready} of {wanted} replicas ready"
    elif missing:
        pending = f"creating the endpoint's {missing[0]}"
    elif state and (state.table_version, state.deployment_status) != (table.version, status):
        pending = "sending the routing table to the endpoint"
    else:
        pending = unavailable
    outputs = [
        SyncEndpoint(table, status),
        *_deployment_problems(deployment, status),
        *_replica_problems(spec, state, snapshot.now),
    ]
    served = bool(state and state.table_version == table.version and not state.failure)
    return EndpointPlan(objects, frozen, entry, outputs, unavailable, pending, served)


def is_down(snapshot: Snapshot) -> bool:
    """Whether the pool has an endpoint with no ready replica. This needs no valid spec."""
    found = _deployment(snapshot)
    return bool(found and not found.status.get("readyReplicas"))


def _deployment(snapshot: Snapshot) -> Owned | None:
    return next((owned for owned in snapshot.objects if owned.kind == "Deployment" and owned.owner), None)


def _has_only_updated_replicas(deployment: Owned) -> bool:
    status = deployment.status
    counted = status.get("observedGeneration", 0) >= deployment.generation
    return bool(counted and status.get("replicas", 0) == status.get("updatedReplicas", 0))


def _why_unavailable(
    spec: EndpointSpec, ready: int, missing: Sequence[str], state: EndpointState | None, memory: Memory
) -> str:
    if not ready:
        return "no replica of the endpoint is ready"
    if "Service" in missing:
        return "the endpoint has no Service"
    if not spec.keys_secret:
        return ""
    # Only a replica can tell whether it has keys. While none has answered, a pool stays as ready as it was.
    if not state or state.lets_clients_in is None:
        return "" if memory.was_complete else "no replica of the endpoint has said whether it has keys"
    return "" if state.lets_clients_in else "the endpoint has no keys"


def _deployment_problems(deployment: Json, status: Json) -> Iterator[Problem]:
    if not all(container["image"] for container in deployment["spec"]["template"]["spec"]["containers"]):
        message = "spec.endpoint runs from the operator's image, which it was not told; start it with --endpoint-image"
        yield Problem("NoEndpointImage", message)
    # The condition of an earlier ReplicaSet stays until its successor's pods are ready.
    starting = status.get("updatedReplicas") and status.get("readyReplicas", 0) < status.get("replicas", 0)
    for condition in () if starting else status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            # The usual advice for Pod Security is about the host network, which these pods do not use.
            refusal = parse.refusal(403, message := condition.get("message", ""))
            advice = "correct spec.endpoint.podTemplate, or whatever refuses it"
            yield Problem(
                refusal.reason if refusal else "Refused", f"the endpoint's pods are refused: {message}; {advice}"
            )


def _replica_problems(spec: EndpointSpec, state: EndpointState | None, now: float) -> Iterator[Output]:
    if not state:
        return
    if state.problem:
        yield state.problem
    yield from _key_problems(spec, state)
    if state.failure:
        yield from unreachable.report_replica(state.unreachable_pod, state.failure, now)


def _key_problems(spec: EndpointSpec, state: EndpointState) -> Iterator[Problem]:
    """Replicas from before an edit may lack the keys of a Secret that the spec no longer names, which is no problem."""
    secrets = [("keysSecret", spec.keys_secret, "NAME"), ("engineKeysSecret", spec.engine_keys_secret, "MODEL")]
    for field, name, entry in secrets:
        if name not in state.without_keys:
            continue
        effect = "no replica that needs it can serve"
        if spec.keys_secret and state.lets_anyone_in:
            effect += ", and those from before the edit still ask for no key"
        yield Problem(
            "EndpointHasNoKeys",
            f"spec.endpoint.{field}: the Secret {name} is missing or has no key, so {effect}; correct the name, or "
            f"create it with `kubectl create secret generic {name} --from-literal={entry}=KEY` and allow 90 s for it "
            "to reach the pods",
        )
