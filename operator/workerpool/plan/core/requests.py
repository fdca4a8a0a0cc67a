"""Slow calls that a pass wants made in the background, again and again for as long as passes keep asking.

Each has a report, which a later pass reads, or is `Unknown` if the call fails. Equal requests are the same request: a
change in a field that is left out of the comparison changes what the next call does, and keeps the last report.
"""

from dataclasses import dataclass, field

from workerpool.api.endpoint_table import Table
from workerpool.api.schema import Json
from workerpool.plan.core.observed.snapshot import Node, Problem, Request, Unknown
from workerpool.specs.group import Upstream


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
    guarded: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class EndpointState:
    # These two repeat the request, so that a report from before a change can be told from one after it.
    table: Table
    deployment_status: Json
    lets_clients_in: bool | None = None  # false if a replica asks for a key and has none; None if no replica answered
    problem: Problem | None = None  # why a replica does not start
    unreachable_pod: str = ""  # a ready replica that did not take the table
    failure: Unknown | None = None  # why it did not
    newest_version: int = 0  # the highest that a replica serves
    without_keys: frozenset[str] = frozenset()  # the Secrets in which some replica, ready or not, finds no key
    lets_anyone_in: bool = False  # whether a ready replica asks for no key
    stopping_took_it: bool = True  # whether every replica that is stopping, and still listens, took the table
    clients_without_keys: frozenset[str] = frozenset()  # those that some ready replica has no key for


@dataclass(frozen=True)
class SyncEndpoint(Request[EndpointState]):
    """Sends this table to each replica of the pool's endpoint."""

    table: Table | None = field(default=None, compare=False)  # none in a request that is only looked up
    deployment_status: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class AwaitIdle(Request[bool]):
    """Reports whether an engine has no unfinished request."""

    uid: str
    url: str  # of its metrics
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
    """Looks at every node, some time after these pods or pools began to wait. Empty if that is not allowed."""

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
class ReleasePod(Request[None]):
    """Takes a gang scheduler's finalizer off a deleted pod, where pods of other cells are still in its admission."""

    name: str
    uid: str
    finalizer: str
