"""A served model: its engines, its router and its session server."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from workerpool.api.group import CellSize, ContainerDefaults, Gpus, Replicated
from workerpool.api.schema import Json, Name, Operand, Seconds, one_of
from workerpool.api.serving import Adapter, Autoscale, Canary, Weights

Role = Literal["regular", "prefill", "decode"]
NO_ROUTER = "none"


class Engine(Replicated):
    """A group of inference engines. One cell is one engine."""

    name: Name
    """The group is called `<model>-<name>`."""
    role: Role = "regular"
    """`regular` serves whole requests. `prefill` and `decode` split them, and need each other."""
    gpus: Gpus = 0
    """GPUs for each worker. Tensor parallelism is `gpus * nodes` unless `args` set the parallelism."""
    nodes: CellSize = 1
    """The pods that one engine spans."""
    autoscale: Autoscale | None = None
    """Sizes the group from its demand, beginning at `replicas`. It turns the endpoint on."""


class Router(Replicated):
    """The routers in front of a model's engines."""

    kind: Annotated[str, one_of("routers")] | None = None
    """The default depends on `runtime`, and docs/runtimes.md lists it. With `none` the Service selects the engines."""
    policy: Annotated[str, Field(max_length=63, pattern=r"^[a-z][a-z0-9_]*$")] | None = None
    """The router's load-balancing policy, such as `round_robin`. Default: `cache_aware` for `sglang`, and for `vllm`
    `power_of_two`, or `round_robin` with prefill and decode."""
    registration: Literal["Operator", "External"] = "Operator"
    """`External` leaves the registration of engines to someone else, such as a trainer."""


class SessionServer(Replicated):
    """Miles' session server, in front of the model's router."""

    config: Json = {}
    """More keys for its `--config-json`. The operator sets the address and the backend."""


class Model(ContainerDefaults):
    """One model behind one Service."""

    name: Name
    """The model's name in this pool. Its Service is `<pool>-<name>`."""
    path: Operand
    """The weights. `hf://org/name@revision` and `s3://bucket/prefix` are downloaded once, and cached on each node.
    Anything else goes to the engine as it is: a path in the container or, for SGLang and vLLM, a Hugging Face
    repository. In that, `$(VAR)` is expanded if the engines have that variable."""
    weights: Weights = Weights()
    """Credentials and storage for `hf://` and `s3://`."""
    runtime: Annotated[str, one_of("runtimes")]
    """The engine to run. `llamacpp` needs no GPU."""
    served_name: Operand | None = None
    """The name that clients send as `model`. Default: `name`."""
    aliases: Annotated[list[Operand], Field(max_length=16)] = []
    """More names that clients may send. They restart nothing, and turn the endpoint on."""
    kv_transfer: Literal["nixl", "mooncake"] | None = None
    """How prefill engines hand their KV cache to decode engines. Default: `mooncake` for SGLang, `nixl` for vLLM."""
    router: Router = Router()
    """The routers. Behind an endpoint a model has none, unless this is written, even as `{}`, or it needs one. They
    inherit only `network` and a default `image` from the model."""
    engines: Annotated[list[Engine], Field(min_length=1, max_length=16)]
    """The groups of engines."""
    session_server: SessionServer | None = None
    """Runs Miles' session server as the group `<model>-session`. It inherits what the router does. It does not work
    behind sglang-router 0.3.2, so it makes `miles` the default of `router.kind`."""
    adapters: Annotated[list[Adapter], Field(max_length=64)] | None = None
    """LoRA adapters, which are loaded and unloaded without a restart. The field itself, even as `[]`, starts the
    engines with LoRA on and turns the endpoint on."""
    max_adapter_rank: Annotated[StrictInt, Field(ge=1, le=512)] = 64
    """The highest rank that an adapter may have. Changing it restarts the engines."""
    canary: Canary | None = None
    """Tries each new revision of the engines on a share of the requests first. It turns the endpoint on."""
    hang_seconds: Seconds = 60
    """How long an engine may have work and make no progress before it is checked for a hang. 0 turns that off."""
    frozen: StrictBool = False
    """Says that the pool's Ray job never changes this model's weights, as for a judge or a reference. Otherwise each
    attempt starts on fresh engines, and one that restarts counts as having lost the job's weights."""

    @property
    def lora(self) -> bool:
        return self.adapters is not None

    @property
    def needs_endpoint(self) -> bool:
        return self.lora or bool(self.canary or self.aliases) or any(engine.autoscale for engine in self.engines)

    @property
    def disaggregated(self) -> bool:
        return any(engine.role != "regular" for engine in self.engines)
