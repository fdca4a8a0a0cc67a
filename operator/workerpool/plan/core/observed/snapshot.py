"""What a pass is shown: pods, nodes and owned objects, reduced to what the plan uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from workerpool.api.pool import Pool
from workerpool.api.record import Record
from workerpool.api.schema import Json
from workerpool.api.status import Allocation, Placement, PoolStatus, Quarantine
from workerpool.manifests.attempt import PodOptions
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.identity import Identity
from workerpool.ports.ledger import Ledger
from workerpool.specs.policy import POLICIES, Policy

Amounts = Mapping[str, float]
MetadataKey = tuple[str, str]  # "labels" or "annotations", and a key in those
Report = TypeVar("Report")


@dataclass(frozen=True)
class Request(Generic[Report]):
    """A call that is made in the background, and whose report a later pass reads. Each requests.py lists some."""


@dataclass(frozen=True)
class Unknown:
    """What stands in for the report of a request that has had no usable answer."""

    cause: str
    since: float = 0  # when the first of the failures in a row came
    refused: bool = False  # it does answer, but with an error
    pending: bool = False  # it has accepted a call, and has not acted on it yet


@dataclass(frozen=True, slots=True)
class LogEnd:
    """What a container wrote last. Only log_ends.py may put it into a message."""

    text: str = field(repr=False)
    secrets: tuple[str, ...]  # the names of those within the container's reach


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that a person has to put right. The message names the object, the cause and what to change."""

    reason: str
    message: str
    outranks: bool = False  # `Stalled` turns to it even while the problem that it has been naming lasts
    log_end: LogEnd | None = None


@dataclass(frozen=True, slots=True)
class Unplaced:
    """The scheduler has tried a pod and found no node."""

    since: float
    message: str
    node_selector: Mapping[str, str] = field(default_factory=dict)
    node_terms: Sequence[Json] = ()
    tolerations: Sequence[Json] = ()


@dataclass(frozen=True, slots=True)
class Guard:
    """The sidecar in front of a pod's program."""

    policy: str  # as the pod's annotation has it
    cell_addresses: str | None  # the same. None if the program does not wait for them.
    labelled: bool  # whether the pod has the label by which a NetworkPolicy selects it
    down: bool  # the kubelet says that it is not running


@dataclass(frozen=True, slots=True)
class Worker:
    """One pod of some pool."""

    name: str
    uid: str
    owner: str  # the UID of its pool
    orphan: bool  # no controller owns it
    identity: Identity
    readable: bool  # its identity is complete, and agrees with its name
    group: str
    cell: int
    index: int
    component: str
    model: str
    generation: str
    revision: str
    cell_id: str
    record: Record
    allocation: Allocation
    host_ports: tuple[range, ...]
    requests: Amounts
    created: float
    other_metadata: Mapping[MetadataKey, str | None]  # beyond its identity; None for what the operator still manages
    edited_images: Mapping[str, str]  # by container
    node: str | None = None
    ip: str | None = None
    node_ip: str | None = None
    host_network: bool = False
    guard: Guard | None = None
    ready_since: float | None = None
    draining_since: float | None = None
    withheld: str | None = None  # why the operator keeps it out of routing, if not to drain it
    mislabelled: bool = False  # its `serving` label does not agree with those two
    restart_asked: bool = False
    unused: bool = False  # see `names.UNUSED`
    restarts_in_place: bool = True  # whether the kubelet starts its containers again when they end
    deleted_since: float | None = None
    unplaced: Unplaced | None = None
    gated: bool = False  # waits for a queue, or for victims of preemption to go
    restarts: int = 0
    placed: float | None = None  # when it got its node
    sidecars_started: tuple[tuple[str, float], ...] = ()  # when each one that runs did
    initialized: float | None = None  # when its init containers had all ended or, as sidecars, started up
    started: float | None = None  # when the running main container did
    loading: bool = False  # its main container runs, and the pod has not been ready since that started
    down: bool = False  # the kubelet says that its main container is not running
    stopped: bool = False  # nothing of it runs any more
    ended: Problem | None = None  # why the kubelet will not bring it back
    problem: Problem | None = None  # why the kubelet's own attempts keep failing
    busy_ports: tuple[int, ...] = ()  # what the preflight found taken
    secrets: tuple[str, ...] = ()  # the names of those within its main container's reach

    @property
    def policy(self) -> Policy:
        return POLICIES.get(self.component, POLICIES["worker"])

    @property
    def incarnation(self) -> str:
        """It changes whenever the main container starts anew."""
        return f"{self.uid}/{self.restarts}"

    @property
    def block(self) -> range:
        """The ports that were chosen for it, as opposed to those that the spec pins."""
        start = self.record.start or 0
        return range(start, start + self.record.count)

    def url(self, port: str = "http", *, by_name: bool = False) -> str | None:
        host = self.ip
        if by_name and self.record.host:
            host = self.record.host
        if not host:
            return None
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{self.record.ports[port]}"


@dataclass(frozen=True, slots=True)
class Node:
    """A node, less what pods outside the cache use of it."""

    name: str
    labels: Mapping[str, str]
    taints: Sequence[Json]
    free: Amounts
    taken: Sequence[range] = ()


@dataclass(frozen=True, slots=True)
class Owned:
    """An object with a pool's label that is not a pod, such as a Service."""

    kind: str
    name: str
    uid: str
    owner: str  # the UID of the pool that owns it, if one does
    owners: frozenset[str]  # the UIDs of all its owners
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    content: Json  # all but its metadata and its status
    managed_fields: Json | None  # the fields that the operator set and nobody has changed, in the FieldsV1 format
    generation: int = 0
    created: float | None = None
    written: float | None = None  # when the operator last changed it
    status: Json = field(default_factory=dict)  # kept for a Deployment and an HTTPRoute only

    @property
    def orphaned(self) -> bool:
        """Whether the operator made it, and it has lost its owner."""
        return not self.owners and self.managed_fields is not None


@dataclass(frozen=True)
class WriteRefusal:
    """The API server would not create something. Without `problem` the cause is expected to pass."""

    problem: Problem | None
    retry_at: float
    under_way: bool = False  # it is being tried again right now


@dataclass(frozen=True)
class Cluster:
    """What all pools share. The functions are costly, and most passes call none."""

    port_ranges: Sequence[range]
    ledger: Callable[[], Ledger]
    workers: Callable[[], Sequence[Worker]]
    quarantine: Callable[[str], Sequence[Quarantine]]  # of every pool but the one with this UID
    preflight_image: str | None = None
    endpoint_image: str | None = None
    pod_options: PodOptions = field(default_factory=PodOptions)
    placements: Callable[[str], Mapping[str, Placement]] = lambda _: {}  # by UID, of every pool but this one
    pools_in: Callable[[str], Mapping[Pool, Sequence[Worker]]] = lambda _: {}  # a namespace's, with their pods


@dataclass(frozen=True)
class Snapshot:
    pool: Pool
    pool_generation: int  # its metadata.generation
    now: float
    cluster: Cluster
    status: PoolStatus  # as the last pass left it
    stored: PoolStatus  # as the API server has it, which may be a second older
    workers: Sequence[Worker] = ()  # its own pods, and orphans that bear its name
    objects: Sequence[Owned] = ()
    refusals: Mapping[str, WriteRefusal] = field(default_factory=dict)
    reports: Mapping[Any, Any] = field(default_factory=dict)  # by request
    failing_calls: Sequence[Problem] = ()  # deletions, drains and requests that keep failing
    created: float = 0  # when the pool was created
    annotations: Mapping[str, str] = field(default_factory=dict)  # the pool's, of those with the operator's prefix
    other_pods: Sequence[Worker] = ()  # its pods that belong to no cell, which `workers` then lacks

    def report(self, request: Request[Report]) -> Report | None:
        """The latest report of a request that an earlier pass made. None means unknown, and never "no" or "empty"."""
        found: Report | Unknown | None = self.reports.get(request)
        return None if isinstance(found, Unknown) else found

    def unknown(self, request: Request[Any]) -> Unknown | None:
        """Why there is no report, if the call has been tried and has failed."""
        found = self.reports.get(request)
        return found if isinstance(found, Unknown) else None

    def quota_problem(self, group: str) -> Problem | None:
        """Why the group's last cell was refused, if that was for a quota."""
        refusal = self.refusals.get(group)
        if refusal and refusal.problem and refusal.problem.reason == reasons.QUOTA_EXCEEDED:
            return refusal.problem
        return None

    def is_over_quota(self, group: str) -> bool:
        if not self.quota_problem(group):
            return False
        return not self.refusals[group].under_way

    def may_write(self, key: str) -> bool:
        """Whether a write that was refused, if it was, is due again."""
        return key not in self.refusals or self.now >= self.refusals[key].retry_at
