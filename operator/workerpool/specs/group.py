"""The one type that every group becomes. Nothing after this package knows SGLang from Ray."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from workerpool.api import names
from workerpool.api.downloads import Files, Layout, Source
from workerpool.api.group import Scope
from workerpool.api.model import Role
from workerpool.api.record import DEFAULT_METRICS_PATH, STATIC
from workerpool.api.schema import Json
from workerpool.api.serving import Autoscale, Weights
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.policy import POLICIES, Policy
from workerpool.specs.settings import Settings

Component = Literal["router", "engine", "ray-head", "ray-worker", "worker"]
TrackName = Literal["stable", "canary"]

# Where a program without a guard listens. At the pod's own address, `kubectl port-forward` could not connect.
ANY_ADDRESS = "0.0.0.0"
# The time that endpoints and routers are given to forget a pod before its process is signalled.
PRE_STOP_SECONDS = 5


@dataclass(frozen=True)
class PortSpec:
    name: str
    count: int = 1
    scope: Scope = "worker"
    pinned: int | None = None
    offset_by_cell: bool = False

    def run(self, cell: int) -> range:
        """A pinned port's numbers in a cell."""
        first = (self.pinned or 0) + (cell * self.count if self.offset_by_cell else 0)
        return range(first, first + self.count)


@dataclass(frozen=True)
class SecretRef:
    name: str
    key: str = "token"
    generated: bool = True


@dataclass(frozen=True)
class Upstream:
    """An engine, as a router is told of it."""

    url: str
    role: Role = "regular"
    bootstrap_port: int | None = None
    served_name: str | None = None
    key_secret: SecretRef | None = None  # where its API key is, if the router is to have it
    key: str = field(default="", repr=False)  # that key, once the controller has read it


@dataclass(frozen=True)
class Context:
    """What one worker is told when it is launched."""

    host: str  # a `$(VAR)` that the kubelet expands to the pod's IP
    leader: str  # a name for worker 0; in a cell of one, `host`
    index: int
    ports: Mapping[str, int]
    upstreams: Sequence[Upstream] = ()  # only for a router that takes its engines as arguments
    listen: str = ANY_ADDRESS  # the address for its `http` port, which is loopback behind a guard
    alone: bool = False  # whether nothing outside its pod needs its other ports, so that they can be on loopback


@dataclass(frozen=True)
class Launch:
    """How one worker runs. The user's `command` replaces `launcher`; `args` follow `flags`; `env` wins over ours."""

    launcher: Sequence[str] = ()
    flags: Sequence[object] = ()
    env: Mapping[str, object] = field(default_factory=dict)  # a SecretRef, or anything that `str` makes a value of
    startup: Json | None = None
    readiness: Json | None = None
    liveness: Json | None = None
    pre_stop: Sequence[str] = ()  # a command that replaces the plain delay of an engine or router
    wrapper: Sequence[str] = ()  # words that go before the launcher, or before the user's `command`
    headless: bool = False  # true for a follower that does not open its `http` port
    only_paths: Sequence[str] = ()  # for a follower that answers nothing else there, with the best probe first


@dataclass(frozen=True)
class Managed:
    """Flags and variables that users may not set, each with what to do instead."""

    flags: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Admin:
    """How engines get into a router. `static` means as arguments, so the router is replaced when they change."""

    protocol: str
    key: SecretRef | None = None
    # A router sends an engine's key with every request. Unless it checks a key itself, that would let anyone in.
    guards_engines: bool = False


@dataclass(frozen=True)
class Guarding:
    """What a guard has to know about its program. A route that is named nowhere counts as an admin route."""

    health: Sequence[str] = ("/health", DEFAULT_METRICS_PATH)  # Anyone may GET these, and what the pod's probes do.
    inference: Sequence[str] = ()  # routes beyond those that guard/routes.py lists, written as there
    peer_ports: Sequence[str] = ()  # other HTTP ports at `Context.listen`, on which the model's engines call
    calls_out: bool = False  # whether it calls guarded programs. It must obey `http_proxy`.
    cell_addresses_variable: str = ""  # in which it takes the only addresses that may call its other ports


@dataclass(frozen=True)
class Program:
    """What a runtime, a router or Ray contributes to a group. Engines and routers have a port called `http`."""

    launch: Callable[[Context], Launch] = lambda _: Launch()
    ports: Sequence[PortSpec] = ()  # a prefill engine's port `bootstrap` is passed on to its router
    managed: Managed = Managed()
    load_metrics: Sequence[str] = ()  # gauges at `metrics_path` whose sum is an engine's unfinished requests
    admin: Admin | None = None
    secrets: Sequence[SecretRef] = ()
    api_key: SecretRef | None = None  # the Secret with the key that an engine asks its clients for
    usual_ports: Mapping[int, str] = field(default_factory=dict)  # the names of the ports that it opens by default
    oldest_version: str = ""  # the oldest release that is supported, with the program's name
    engine_api: EngineApi | None = None  # how a running engine is asked about its work, its weights and its adapters
    guarding: Guarding | None = None  # Every engine, router and session server has it.

    @property
    def metrics_path(self) -> str:
        return self.engine_api.metrics.path if self.engine_api else DEFAULT_METRICS_PATH


@dataclass(frozen=True)
class CachedWeights:
    """What a group's `weights` container keeps in the cache."""

    settings: Weights
    path: str  # empty if only adapters are downloaded
    files: Files
    adapters: bool
    cache_variables: Mapping[str, str]
    revision: str = ""
    layout: Layout = "usual"
    named: tuple[str, ...] = ()  # the files and folders of the path that the engine's args name

    @property
    def refresh_id(self) -> str:
        return self.settings.refresh_id

    @property
    def unresolved(self) -> bool:
        return bool(self.path and not self.revision)

    @property
    def selection(self) -> str | None:
        """A name for the layout and the files that the args ask for. None if they ask for nothing."""
        if self.layout == "usual" and not self.named:
            return None
        return names.digest([self.layout, *self.named])

    @property
    def source(self) -> Source:
        return Source(self.path, self.files, self.revision, self.layout, self.named)


@dataclass(frozen=True)
class GroupSpec:
    name: str
    component: Component
    settings: Settings
    program: Program
    cells: int
    cell_size: int = 1
    gpus: int = 0
    default_image: str = ""  # if set, the group runs it instead of an image from the spec
    model: str = ""  # the `model` label of its pods, which differs between the tracks of one model
    track: TrackName = "stable"
    served_name: str | None = None
    role: Role = "regular"
    generation: str = ""  # engines and routers of different generations never meet
    inputs: Json = field(default_factory=dict)  # the fields beyond `settings` that shape the pods; None is no input
    weights: CachedWeights | None = None
    autoscale: Autoscale | None = None
    chosen_indexes: tuple[int, ...] | None = None  # the autoscaler's, which may have gaps
    surges_alone: bool = False  # whether a lone cell gets a surge cell unasked
    restarts_in_place: bool = True  # whether the kubelet may restart a cell of one worker, without the operator

    @property
    def indexes(self) -> Sequence[int]:
        """Those of the cells that it should have."""
        return range(self.cells) if self.chosen_indexes is None else self.chosen_indexes

    @property
    def most_cells(self) -> int:
        return self.autoscale.max if self.autoscale else self.cells

    @property
    def provisional(self) -> bool:
        """Whether its revision is still to change, because something that it is made from is being looked up."""
        return self.weights is not None and self.weights.unresolved

    def sized_like(self, other: "GroupSpec") -> "GroupSpec":
        return replace(self, cells=other.cells, autoscale=other.autoscale)

    def with_indexes(self, indexes: Iterable[int]) -> "GroupSpec":
        chosen = tuple(sorted(set(indexes)))
        return replace(self, cells=len(chosen), chosen_indexes=chosen)

    @cached_property
    def revision_inputs(self) -> Json:
        """Only what the user wrote, so that an upgrade of the operator or a new default restarts nothing."""
        fields = self.settings.inputs | self.inputs
        return {name: value for name, value in fields.items() if value is not None}

    @cached_property
    def revision(self) -> str:
        return names.digest(self.revision_inputs)

    @cached_property
    def ports(self) -> tuple[PortSpec, ...]:
        """The program's ports with the user's pins applied, then the user's own."""
        ports = {port.name: port for port in self.program.ports}
        for own in self.settings.group.ports:
            shape = ports.get(own.name) or own
            ports[own.name] = PortSpec(own.name, shape.count, shape.scope, own.port, own.offset_by_cell)
        return tuple(ports.values())

    @cached_property
    def sample_launch(self) -> Launch:
        """A leader's launch with made-up addresses, for checks that look at the generated command."""
        return self.program.launch(Context("host", "leader", 0, {port.name: 1 for port in self.ports}))

    @property
    def policy(self) -> Policy:
        return POLICIES[self.component]

    @property
    def generated_secrets(self) -> list[SecretRef]:
        return [secret for secret in self.program.secrets if secret.generated]

    @property
    def stable(self) -> bool:
        return self.settings.group.stable_addresses

    @property
    def named(self) -> bool:
        """Whether its workers need DNS names."""
        return self.stable or self.cell_size > 1

    @property
    def fixed_ports(self) -> bool:
        return self.stable or any(port.pinned for port in self.ports)

    @property
    def static(self) -> bool:
        """Whether it is a router that takes its engines as arguments."""
        return self.program.admin is not None and self.program.admin.protocol == STATIC

    @property
    def drain_seconds(self) -> int:
        """Zero for a group that the operator routes no requests to."""
        return self.settings.group.rollout.drain_seconds if self.component in ("engine", "router") else 0

    @property
    def scales_with_pool(self) -> bool:
        default = "Pool" if self.component == "engine" else "Fixed"
        return not self.autoscale and (self.settings.group.scaling or default) == "Pool"

    @property
    def max_surge(self) -> int:
        given = self.settings.group.rollout.max_surge
        # A lone engine's canary has shown that there is room for a second.
        surges = self.component == "router" or (self.surges_alone and self.cells == 1)
        return int(surges and not self.fixed_ports) if given is None else given

    @property
    def max_unavailable(self) -> int:
        given = self.settings.group.rollout.max_unavailable
        spared = self.max_surge and (self.component == "router" or self.cells == 1)
        return int(not spared) if given is None else given


def pin(port: str) -> str:
    """Advice for a managed flag that carries a port."""
    return f"to fix the number use ports: [{{name: {port}, port: 8000}}]"


def verbatim(text: str) -> str:
    """Keeps the kubelet from expanding `$(VAR)` in text that is not meant to hold placeholders."""
    return text.replace("$", "$$")


def http_probe(port: int, path: str, *, period: int, failures: int, timeout: int = 5) -> Json:
    return {"httpGet": {"path": path, "port": port}, **_timing(period, failures, timeout)}


def exec_probe(command: Sequence[str], *, period: int, failures: int, timeout: int = 5) -> Json:
    return {"exec": {"command": [*command]}, **_timing(period, failures, timeout)}


def _timing(period: int, failures: int, timeout: int) -> Json:
    return {"periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": timeout}
