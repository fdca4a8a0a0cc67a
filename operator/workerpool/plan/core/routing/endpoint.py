"""The pool's endpoint: which objects it should have, the table that its replicas are sent, and whether it can answer.

Kubernetes runs and rolls the replicas, so this step creates and deletes no pod.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import Table
from workerpool.api.model import Model
from workerpool.api.schema import Json
from workerpool.api.status import Endpoint
from workerpool.manifests import endpoint as manifests
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RecordEvent
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed import drift
from workerpool.plan.core.observed.cells import Cells, every
from workerpool.plan.core.observed.snapshot import Owned, Snapshot
from workerpool.plan.core.requests import EndpointState, SyncEndpoint
from workerpool.plan.core.result import Result
from workerpool.plan.core.routing import endpoint_problems, http_route
from workerpool.plan.core.routing.services import EngineFacts, list_services
from workerpool.plan.core.routing.table import (
    STORE_SECONDS,
    Routes,
    StoredTable,
    differ_only_in_engines,
    stored_table,
    with_version,
)
from workerpool.specs.blueprint import Blueprint

WAYS_IN = ("Ingress", "HTTPRoute")
MOST_CLIENTS_NAMED = 10


@dataclass(frozen=True)
class TableContents:
    """What goes into the table beyond the blueprint."""

    routes: Routes
    written: Sequence[Model]  # the spec's own models
    cells: Cells
    routed: Collection[str]  # the models whose requests go through routers
    facts: EngineFacts


@dataclass(frozen=True)
class EndpointPlan:
    """The default is that of a pool without an endpoint."""

    objects: Sequence[Json] = ()
    frozen_kinds: Sequence[str] = ()  # objects of these kinds are neither written nor deleted
    status: Endpoint | None = None  # its entry in `status.endpoints`
    result: Result = field(default_factory=Result)
    unavailable: str = ""  # why it cannot answer, if it cannot
    pending: str = ""  # what it is still doing to match the spec, if anything
    table_is_served: bool = False  # every replica is known to have this pass's routes
    has_older_replicas: bool = False  # some are, or may be, of an earlier Deployment


@dataclass(frozen=True)
class ObservedEndpoint:
    """How the endpoint's objects compare with their manifests."""

    missing_kinds: Sequence[str]
    has_deployment: bool = False
    up_to_date: bool = False  # the Deployment matches its manifest, and has no replica of an earlier one
    deployment_status: Json = field(default_factory=dict)

    @property
    def ready_replicas(self) -> int:
        ready: int = self.deployment_status.get("readyReplicas", 0)
        return ready


def plan_endpoint(desired: Desired, contents: TableContents, memory: Memory, snapshot: Snapshot) -> EndpointPlan:
    blueprint = desired.blueprint
    spec = blueprint.spec.endpoint
    if not spec:
        return EndpointPlan()

    replicas = 0 if desired.stopped else spec.replicas
    state = snapshot.report(SyncEndpoint())
    stored = stored_table(snapshot)
    table = _table(blueprint, spec, contents, stored, state, snapshot)

    result = Result()
    to_store = table
    if stored and _may_stay_stored(stored, table, contents.cells, snapshot.now):
        to_store = stored.table
        result.deadlines.append(stored.time + STORE_SECONDS)

    # Without an image, the API server refuses the Deployment, and one that exists stays as it is.
    image = snapshot.cluster.endpoint_image or ""
    by_kind = manifests.objects(blueprint.pool, spec, to_store, image, replicas)
    observed = _observe(by_kind, snapshot)

    frozen_kinds = _frozen_kinds(spec, observed)
    objects = [*_without(by_kind, frozen_kinds), manifests.replicas_service(blueprint.pool)]
    url = manifests.url(blueprint.pool, spec)
    status = Endpoint(name=names.ENDPOINT_NAME, url=url, ready=f"{observed.ready_replicas}/{replicas}")
    if not replicas:
        return EndpointPlan(objects, frozen_kinds, status, result)

    said = _last_message(snapshot)
    message = _of_clients_without_keys(spec, state) if state else said
    if message and message != said:
        result.actions.append(RecordEvent(reasons.CLIENT_HAS_NO_KEY, message))
    result.requests.append(SyncEndpoint(table, observed.deployment_status))
    result.problems += endpoint_problems.of_deployment(by_kind["Deployment"], observed.deployment_status)
    result.problems += http_route.problems(snapshot)
    if state:
        result.add(endpoint_problems.of_replicas(spec, state, snapshot.now))

    unavailable = _why_unavailable(spec, observed, state, memory)
    return EndpointPlan(
        objects=objects,
        frozen_kinds=frozen_kinds,
        status=status.model_copy(update={"message": message}),
        result=result,
        unavailable=unavailable,
        pending=_pending_work(replicas, table, observed, state) or unavailable or http_route.pending(snapshot),
        table_is_served=_is_served(table, state),
        has_older_replicas=observed.has_deployment and not observed.up_to_date,
    )


def _without(by_kind: Mapping[str, Json], kinds: Sequence[str]) -> list[Json]:
    return [manifest for kind, manifest in by_kind.items() if kind not in kinds]


def is_down(snapshot: Snapshot) -> bool:
    """Whether the pool has an endpoint with no ready replica. This needs no valid spec."""
    deployment = _deployment(snapshot)
    if not deployment:
        return False
    return not deployment.status.get("readyReplicas")


def _table(
    blueprint: Blueprint,
    spec: EndpointSpec,
    contents: TableContents,
    stored: StoredTable | None,
    state: EndpointState | None,
    snapshot: Snapshot,
) -> Table:
    known = [source.table for source in (state, stored) if source]
    last = max(known, key=lambda each: each.version, default=None)
    services = list_services(blueprint, contents.cells, contents.routed, contents.facts, last)

    table = manifests.table(blueprint, spec, version=0, written=contents.written)
    table = table.model_copy(update={"routes": dict(contents.routes), "services": services})
    return with_version(table, known, state.newest_version if state else 0, snapshot.pool_generation)


def _may_stay_stored(stored: StoredTable, table: Table, cells: Cells, now: float) -> bool:
    if abs(now - stored.time) >= STORE_SECONDS or not differ_only_in_engines(stored.table, table):
        return False
    return not all(cell.serving for cell in every(cells) if cell.leader.policy.is_engine)


def _last_message(snapshot: Snapshot) -> str | None:
    return next((entry.message for entry in snapshot.status.endpoints if entry.name == names.ENDPOINT_NAME), None)


def _of_clients_without_keys(spec: EndpointSpec, state: EndpointState) -> str | None:
    """The other clients are served, so this is no problem of the pool's."""
    lacking = [client.name for client in spec.clients if client.name in state.clients_without_keys]
    if not lacking:
        return None
    named = ", ".join(lacking[:MOST_CLIENTS_NAMED])
    return f"spec.endpoint.clients: the Secret {spec.keys_secret} has no key for {named}; add one, or correct the name"


def _observe(by_kind: Mapping[str, Json], snapshot: Snapshot) -> ObservedEndpoint:
    existing = {(owned.kind, owned.name) for owned in snapshot.objects}
    missing_kinds = []
    for kind, manifest in by_kind.items():
        if (kind, manifest["metadata"]["name"]) not in existing:
            missing_kinds.append(kind)

    deployment = _deployment(snapshot)
    if not deployment:
        return ObservedEndpoint(missing_kinds)

    up_to_date = drift.matches(deployment, by_kind["Deployment"]) and _has_only_updated_replicas(deployment)
    return ObservedEndpoint(
        missing_kinds, has_deployment=True, up_to_date=up_to_date, deployment_status=deployment.status
    )


def _deployment(snapshot: Snapshot) -> Owned | None:
    for owned in snapshot.objects:
        if owned.kind == "Deployment" and owned.owner:
            return owned
    return None


def _has_only_updated_replicas(deployment: Owned) -> bool:
    status = deployment.status
    if status.get("observedGeneration", 0) < deployment.generation:
        return False
    return bool(status.get("replicas", 0) == status.get("updatedReplicas", 0))


def _frozen_kinds(spec: EndpointSpec, observed: ObservedEndpoint) -> Sequence[str]:
    """The way in stays as it is until it is known to lead only to replicas of this spec.

    One edit may set both host and keysSecret, and the replicas from before it ask for no key. Nor does the Service ask
    for one if its name turns out to be another pool's.
    """
    if not spec.host:
        return ()
    if observed.up_to_date and "Service" not in observed.missing_kinds:
        return ()
    return WAYS_IN


def _why_unavailable(
    spec: EndpointSpec, observed: ObservedEndpoint, state: EndpointState | None, memory: Memory
) -> str:
    if not observed.ready_replicas:
        return "no replica of the endpoint is ready"
    if "Service" in observed.missing_kinds:
        return "the endpoint has no Service"
    if not spec.keys_secret:
        return ""

    # Only a replica can tell whether it has keys. While none has answered, a pool stays as ready as it was.
    if not state or state.lets_clients_in is None:
        if memory.was_complete:
            return ""
        return "no replica of the endpoint has said whether it has keys"
    if not state.lets_clients_in:
        return "the endpoint has no keys"
    return ""


def _pending_work(replicas: int, table: Table, observed: ObservedEndpoint, state: EndpointState | None) -> str:
    if not observed.has_deployment:
        return "creating the endpoint"
    if not observed.up_to_date:
        return "updating the endpoint"
    if observed.ready_replicas < replicas:
        return f"the endpoint has {observed.ready_replicas} of {replicas} replicas ready"
    if observed.missing_kinds:
        return f"creating the endpoint's {observed.missing_kinds[0]}"
    if not state:
        return ""
    if not differ_only_in_engines(state.table, table) or state.deployment_status != observed.deployment_status:
        return "sending the routing table to the endpoint"
    return ""


def _is_served(table: Table, state: EndpointState | None) -> bool:
    if not state or state.failure:
        return False
    return differ_only_in_engines(state.table, table)
