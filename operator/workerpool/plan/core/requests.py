"""Slow calls that a pass wants made in the background, again and again for as long as passes keep asking.

Each has a report, which a later pass reads, or is `Unknown` if the call fails. Equal requests are the same request: a
change in a field that is left out of the comparison changes what the next call does, and keeps the last report.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from workerpool.api.downloads import Download
from workerpool.api.endpoint_table import Comparison, Table
from workerpool.api.schema import Json
from workerpool.plan.autoscaling import policy
from workerpool.plan.core.observed.snapshot import Node, Problem, Unknown, Worker
from workerpool.plan.core.observed.snapshot import Request as Request
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.group import SecretRef, Upstream


@dataclass(frozen=True)
class RouterState:
    urls: frozenset[str] = frozenset()  # the engines that it holds
    failure: Unknown | None = None  # why those are not the engines that it should hold


@dataclass(frozen=True)
class SyncRouter(Request[RouterState]):
    """Makes a router hold these engines and no others."""

    uid: str
    url: str
    protocol: str
    key: str | None
    engines: frozenset[Upstream] = field(compare=False)


@dataclass(frozen=True)
class EndpointState:
    # These two repeat the request, so that a report from before a change can be told from one after it.
    table_version: int
    deployment_status: Json
    lets_clients_in: bool | None = None  # false if a replica asks for a key and has none; None if no replica answered
    problem: Problem | None = None  # why a replica does not start
    unreachable_pod: str = ""  # a ready replica that did not take the table
    failure: Unknown | None = None  # why it did not
    newest_version: int = 0  # the highest that a replica serves
    without_keys: frozenset[str] = frozenset()  # the Secrets in which some replica, ready or not, finds no key
    lets_anyone_in: bool = False  # whether a ready replica asks for no key


@dataclass(frozen=True)
class SyncEndpoint(Request[EndpointState]):
    """Sends this table to each ready replica of the pool's endpoint."""

    table: Table | None = field(default=None, compare=False)  # none in a request that is only looked up
    deployment_status: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ReadComparison(Request[Comparison]):
    """Adds up what the endpoint's replicas have counted for a canary and for its stable revision."""

    release: str


@dataclass(frozen=True)
class GroupToSize:
    name: str
    settings: policy.Settings
    cells: int  # The policy begins from these two.
    capacity: float | None
    serving: tuple[Worker, ...]  # leaders
    starting: int
    revision: str | None = None  # What was learned holds only for this one.


@dataclass(frozen=True)
class Recommendation:
    cells: int
    reason: str
    capacity: float | None
    known: bool  # whether every source of the last sample answered
    least_busy: tuple[int, ...] = ()  # the serving cells in that order, if some are to go
    revision: str | None = None  # that `capacity` was learned on


@dataclass(frozen=True)
class MeasureDemand(Request[Mapping[str, Recommendation]]):
    """Samples a model's demand at the endpoint and at its engines, and takes each group through the policy's `step`."""

    model: str
    groups: tuple[GroupToSize, ...] = field(default=(), compare=False)
    engines: tuple[tuple[Worker, EngineApi], ...] = field(default=(), compare=False)  # all that may have requests


@dataclass(frozen=True)
class WatchProgress(Request[Mapping[str, bool | None]]):
    """Reports the incarnations that have had work and made no progress for so long, and whether each is paused."""

    group: str
    api: EngineApi
    seconds: int
    leaders: tuple[Worker, ...] = field(compare=False)


@dataclass(frozen=True)
class ProbeResult:
    hung: bool
    log_end: str = ""


@dataclass(frozen=True)
class ProbeEngine(Request[ProbeResult]):
    """Asks an engine for one token. It hangs only if that fails while its counters can be read and stand still."""

    incarnation: str
    api: EngineApi
    seconds: int
    under_job: bool  # If so, an engine that cannot say whether it is paused does not count as hung.
    leader: Worker = field(compare=False)


@dataclass(frozen=True)
class ReadWeightVersions(Request[Mapping[str, str | None]]):
    """Reports the version of each incarnation that answers, which is None for the weights that it started with."""

    group: str
    api: EngineApi
    leaders: tuple[Worker, ...] = field(compare=False)


@dataclass(frozen=True)
class ReadDownloads(Request[tuple[Download, ...]]):
    """Asks a pod's `weights` container how far it is."""

    uid: str
    url: str
    token: SecretRef


@dataclass(frozen=True)
class WantedAdapter:
    loaded_as: str
    path: str
    revision: str  # empty for a path in the container, and until a remote one has been resolved


@dataclass(frozen=True)
class AdapterState:
    loaded: frozenset[str] | None  # none while the engine has not said
    errors: Mapping[str, Problem] = field(default_factory=dict)  # by the name that it is loaded as
    resolved: Mapping[str, str] = field(default_factory=dict)  # revisions, by path


@dataclass(frozen=True)
class SyncAdapters(Request[AdapterState]):
    """Has a cell's `weights` containers download these adapters, and its engine load them."""

    incarnation: str
    token: SecretRef
    api: EngineApi | None = field(default=None, compare=False)
    workers: tuple[Worker, ...] = field(default=(), compare=False)
    ready: bool = field(default=False, compare=False)
    wanted: tuple[WantedAdapter, ...] = field(default=(), compare=False)
    unload_others: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class AwaitIdle(Request[bool]):
    """Reports whether an engine has no unfinished request."""

    uid: str
    url: str
    gauges: tuple[str, ...]
    key_secret: tuple[str, str] | None = None


@dataclass(frozen=True)
class DryRunPod(Request[tuple[Problem, ...]]):
    """Asks the API server whether it would take a pod of a new revision, and reports its objections."""

    group: str
    revision: str
    pod: Json = field(compare=False)


@dataclass(frozen=True)
class ListNodes(Request[tuple[Node, ...]]):
    """Looks at every node, some time after these pods were found unschedulable. Empty if that is not allowed."""

    uids: frozenset[str]


@dataclass(frozen=True)
class CheckNode(Request[bool]):
    """Reports whether a node is dead or gone."""

    name: str


@dataclass(frozen=True)
class ReleaseGang(Request[None]):
    """Deletes the objects for whose sake a gang scheduler keeps a cell's pods from going, with its finalizer."""

    cell_id: str
    kinds: tuple[str, ...]


@dataclass(frozen=True)
class JobReport:
    state: Literal["absent", "running", "succeeded", "failed", "unreachable"]
    message: str = ""
    log_tail: str | None = None


@dataclass(frozen=True)
class Submission:
    entrypoint: str
    runtime_env: Json
    nodes: int  # Ray nodes that must be alive first
    more_nodes_allowed: bool = True  # Otherwise one more is taken for a lost node that Ray has yet to notice.


@dataclass(frozen=True)
class FollowJob(Request[JobReport]):
    """Reports on a Ray job. With `submission` it submits one that is absent; with `stop` it stops one that runs."""

    url: str
    token: SecretRef | None
    submission_id: str
    stop: bool = False
    submission: Submission | None = field(default=None, compare=False)
