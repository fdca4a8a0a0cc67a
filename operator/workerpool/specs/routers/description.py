"""What the operator has to know about a kind of router."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Model
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.specs.group import Guarding, Managed, Program, Upstream
from workerpool.specs.runtimes import sglang_api, vllm_api
from workerpool.specs.settings import Settings

# A router passes a path on with the pool's key, so it must be closed wherever its engines are.
GUARDING = Guarding(
    health=("/health", "/liveness", "/readiness"),
    inference=(*sglang_api.INFERENCE, *vllm_api.INFERENCE),
    calls_out=True,
)


@dataclass(frozen=True)
class Call:
    """One HTTP request to a router. The path is sent as it is, so it must already be URL-encoded."""

    method: str
    path: str
    body: Json | None = None
    then: "Callable[[Any], Call] | None" = None  # makes a second request from the decoded JSON answer to this one


@dataclass(frozen=True)
class ListedEngine:
    """One entry in a router's list of engines."""

    url: str  # the URL under which the operator registered the engine
    id: str  # the name by which the router removes this entry
    healthy: bool | None = None  # None if the router does not say


@dataclass(frozen=True)
class AdminCalls:
    """The requests that list, add and remove a router's engines."""

    list_engines: Call
    read_list: Callable[[Any], list[ListedEngine]]  # It is given the decoded JSON answer to `list_engines`.
    add: Callable[[Upstream], Call]
    remove: Callable[[ListedEngine], Call]


@dataclass(frozen=True)
class AdminApi:
    """How the operator changes the engines of a running router."""

    calls: AdminCalls | None = None
    """None for a router that takes its engines as arguments."""
    removal_cuts_requests: bool = False
    """Whether removing an engine fails the requests that it is serving. If so, the engine stays listed as it drains."""
    adding_again_revives: bool = False
    """Whether an engine that failed the router's health checks stays listed but unused until it is added again."""


@dataclass(frozen=True)
class RouterKind:
    """A value of `router.kind`."""

    name: str
    title: str
    """What messages call it, as in "the Miles router"."""
    program: Callable[[Pool, Model, Settings], Program]
    """Gives a router group its command, ports and probes. It raises SpecError for a model that it cannot serve."""
    managed: Managed
    """The flags and variables that the operator sets, and that users therefore may not."""
    admin_api: AdminApi
    hashes_request_id: Callable[[Model, Settings], bool] = lambda _model, _settings: False
    """Whether a request's id would decide its engine, and so undo the policy. The endpoint then keeps the id back."""
    timeout_seconds: Callable[[Settings], int | None] = lambda _settings: None
    """After how long it gives a request up. None if it never does, or if only the pod will know the number."""
    pairs_runtimes: tuple[str, ...] = ()
    """The runtimes whose prefill engines it can pair with their decode engines."""
    without_retries: tuple[str, ...] = ()
    """The flags that keep it from trying a request again, if it would."""
    refused_policies: Mapping[str, str] = field(default_factory=dict)
    """The policies that it has and cannot be run with, each with the cause and the fix."""
    refused_pairing_policies: Mapping[str, str] = field(default_factory=dict)
    """The policies that it cannot be run with only in front of prefill and decode engines."""
    drops: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """By runtime and path, the fields that the engines obey and that its pinned release leaves out without a word."""
    wording: Wording = field(default_factory=Wording)
    """How it words errors of its own, and the headers that it routes by."""
    image: str = ""
    """The pinned image that it runs when the model's image is not given, or is known not to hold it."""
