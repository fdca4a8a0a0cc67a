"""What the operator tells an endpoint. Replicas of one release read tables from another, so fields are only added."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import ConfigDict

from workerpool.api.schema import Schema
from workerpool.api.series import Sum

# The name of the table in the endpoint's ConfigMap, and where a replica takes a newer one.
FILE_NAME = "table.json"
PUSH_PATH = "/table"
# GET answers with a Traffic, and needs the same token as a push. With `?awaiting=MODEL`, the answer waits until that
# model has a request in flight, or for AWAIT_SECONDS.
TRAFFIC_PATH = "/traffic"
AWAIT_SECONDS = 5


class _Lenient(Schema):
    model_config = ConfigDict(extra="ignore", validate_by_name=True)


class CanaryRoute(_Lenient):
    """Where a share of a route's requests go instead."""

    release: str
    """Results are counted under this name, for both revisions, for as long as the table has it."""
    url: str
    send_as: str | None = None
    """Default: the route's own."""
    share: float
    """From 0 to 1."""
    probe: bool = False
    """Whether the replica also sends requests of its own to both revisions, because clients send too few."""
    part_of_cells: float | None = None
    """The canary's part of the serving cells, from 0 to 1. Without it, the revisions' loads cannot be compared."""


class Route(_Lenient):
    """Where the requests for one served name go."""

    model: str
    """The model's name in the pool."""
    url: str
    """The model's Service."""
    send_as: str | None = None
    """What the engines are sent as `model`, if that is not what the client sent. Only an adapter has it."""
    loaded: bool = True
    """False for an adapter that some serving engine lacks. It is not listed, and its requests are held."""
    canary: CanaryRoute | None = None
    hashes_request_id: bool = False
    """Whether the routers would choose an engine by a request's id, in place of the session that its body names."""
    router_timeout_seconds: int | None = None
    """How long the routers let a request take, if they have a limit. One that took so long is not sent again."""
    ignores_adapter_at: tuple[str, ...] = ()
    """The ends of the paths at which the engines would answer a request for an adapter with the base model."""
    asks_for_usage: bool = False
    """Whether the engines leave the tokens out of a stream unless `stream_options.include_usage` is set."""
    salts_cache_at: tuple[str, ...] = ()
    """The paths at which the engines take a `cache_salt`, which keeps one client's cache from another."""
    router_drops: dict[str, tuple[str, ...]] = {}
    """By path, the fields that the engines would obey and that the model's routers leave out without a word."""


class Engine(_Lenient):
    """One cell's leader."""

    name: str
    url: str
    incarnation: str = ""
    """It changes when the engine starts anew, with an empty cache."""
    state: Literal["Serving", "NotReady", "Draining"] = "Serving"
    """One that is not ready is used only if the operator has fallen silent and it passes a check. One that drains gets
    only the requests that name a response which it has stored. One that is kept out of routing is not listed."""


class Gauges(_Lenient):
    """How an engine tells what it runs and what waits in it."""

    path: str
    running: Sum
    waiting: Sum
    waiting_for_prefill: Sum = ()


class EngineGroup(_Lenient):
    """Engines that were made alike."""

    engines: tuple[Engine, ...]
    role: str = "regular"
    served_name: str | None = None
    """The name that they answer to, which is the old one while a change of `servedName` rolls."""
    health_path: str = "/health"
    gauges: Gauges | None = None
    max_running: int | None = None
    """The most requests that one runs at once, if that is certain."""
    capacity: int | None = None
    """What the autoscaler has learned that one runs at once."""


class Service(_Lenient):
    """What is behind the Service of a model, or of its canary."""

    model: str
    """The `model` label of its pods."""
    has_router: bool = False
    """Requests then go to the Service, and the engines only tell how many may."""
    groups: tuple[EngineGroup, ...] = ()


Priority = Literal["High", "Normal", "Low"]


class Client(_Lenient):
    """An entry of the spec's `endpoint.clients`."""

    priority: Priority = "Normal"
    names: tuple[str, ...] | None = None
    """What it may send as `model`. Default: everything."""
    tokens_per_minute: int | None = None
    max_requests: int | None = None


class Wording(_Lenient):
    """The words by which a replica understands routers and engines. Each runtime and router brings its own."""

    error_headers: tuple[str, ...] = ()
    """The headers in which a router gives the code of an error of its own."""
    wrapping_codes: tuple[str, ...] = ()
    """The codes of such errors that only wrap an engine's answer."""
    unavailable: tuple[re.Pattern[str], ...] = ()
    """Found in a 503 for a request that no engine has begun."""
    broken: tuple[re.Pattern[str], ...] = ()
    """Found in a 500 from an engine that is failing as a whole."""
    lacks_adapter: tuple[str, ...] = ()
    """How an engine says that it lacks an adapter, with `{}` for the name."""
    routing_headers: tuple[str, ...] = ()
    """The headers of a request by which a router chooses an engine."""

    def __add__(self, other: "Wording") -> "Wording":
        return Wording(**{name: words + getattr(other, name) for name, words in self})


class Table(_Lenient):
    """Everything that a replica knows about its pool."""

    namespace: str
    pool: str
    uid: str
    """Versions are compared only within one UID, since a pool that is created again counts from 1."""
    version: int
    """A replica never goes back to a lower version."""
    hold_seconds: int
    routes: dict[str, Route]
    """By the name that clients send as `model`."""
    wording: Wording | None = None
    """A table without it leaves a replica with the wording that it has."""
    media_hosts: tuple[str, ...] = ()
    """The spec's `endpoint.mediaHosts`."""
    services: dict[str, Service] = {}
    """By the `url` of a route or of its canary. Requests for any other URL are sent to it as they come."""
    aliases: dict[str, str] = {}
    """Further names that clients may send, each with its name in `routes`."""
    clients: dict[str, Client] = {}
    cors_origins: tuple[str, ...] = ()
    log_format: Literal["Text", "JSON"] = "Text"
    replicas_at: tuple[str, ...] = ()
    """Where the replicas find each other's admin ports, as `host:port`. A host may have many addresses."""


class Receipt(_Lenient):
    """A replica's answer to a push."""

    version: int
    """The version of the table that it serves."""
    keys: int | None = None
    """How many client keys it has, or nothing if it asks for none."""
    engine_keys: int | None = None
    """How many keys it has for engines, or nothing if it was given no such Secret."""
    clients_without_keys: tuple[str, ...] = ()
    """The table's `clients` for which it has no key."""


class Demand(_Lenient):
    """One model's requests at one replica, those for its adapters included. The totals count from its start."""

    in_flight: int = 0
    """Held and queued ones included."""
    held: int = 0
    queued: int = 0
    """Those that wait because every engine is full."""
    arrivals: int = 0
    request_seconds: float = 0
    """The integral of `in_flight` over time."""


class Times(_Lenient):
    first_token: dict[int, int] = {}
    """A histogram: a time of `t` seconds counts under `round(BUCKETS_PER_DOUBLING * log2(t))`."""
    between_tokens: dict[int, int] = {}
    """The same for each reply's mean time between tokens."""
    crowded: dict[int, int] = {}
    """Those of `first_token` whose requests found more in flight for each cell than the other revision had."""


class LoadSums(_Lenient):
    """Sums over the replies that have a time between tokens, from which a line can be fitted through time and load.

    A time is its bucket. A load is `sqrt(n + 3/8)`, Anscombe's transform, for the `n` requests that the replica already
    had in flight at the revision.
    """

    replicas: int = 0
    replies: int = 0
    load: float = 0
    load_squared: float = 0
    time: float = 0
    time_squared: float = 0
    load_by_time: float = 0
    other_load: float = 0
    """The other revision's load at those moments, scaled to as many cells as this one has."""

    def __add__(self, other: "LoadSums") -> "LoadSums":
        return LoadSums(**{name: value + getattr(other, name) for name, value in self})


class Results(Times):
    """What one revision did with the requests that one replica gave it. Those of several replicas can be added up."""

    requests: int = 0
    """Those of its own share that have ended. One that both revisions fail is left out."""
    errors: int = 0
    """Error statuses, failed attempts, and streams that were cut or had an error event."""
    bursts: int = 0
    """The errors again, with those that came within a few seconds counted as one. An older replica leaves it at 0."""
    kinds: dict[str, Times] = {}
    """The same times by kind of request. Requests of one kind should take about as long at either revision."""
    loads: LoadSums = LoadSums()


BUCKETS_PER_DOUBLING = 8


def sum_of_histograms(histograms: Iterable[Mapping[int, int]]) -> dict[int, int]:
    total: dict[int, int] = {}
    for histogram in histograms:
        for bucket, count in histogram.items():
            total[bucket] = total.get(bucket, 0) + count
    return total


class Comparison(_Lenient):
    stable: Results = Results()
    canary: Results = Results()
    stable_probes: Results = Results()
    """The replica's own requests. They are shorter than clients', so they are compared only with each other."""
    canary_probes: Results = Results()
    seconds: float | None = None
    """For how long the replica has counted. One that does not say so leaves out every 4xx and 503 too."""


class Traffic(_Lenient):
    """A replica's answer at TRAFFIC_PATH."""

    demand: dict[str, Demand] = {}
    """By the model's name in the pool."""
    comparisons: dict[str, Comparison] = {}
    """By release."""
    reused_tokens: dict[str, float] = {}
    """By an engine's name, how much of its cache the requests of all replicas have lately used."""
