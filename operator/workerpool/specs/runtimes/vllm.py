"""`vllm serve`: the leader serves HTTP, and followers run headless."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace

from workerpool.api.downloads import Layout
from workerpool.api.guard import LOOPBACK
from workerpool.api.model import Engine, Model
from workerpool.api.schema import refuse
from workerpool.specs import flags, model_path
from workerpool.specs.group import (
    Context,
    Guarding,
    Launch,
    Managed,
    PortSpec,
    Program,
    http_probe,
    pin,
    verbatim,
)
from workerpool.specs.images import OfficialImages
from workerpool.specs.runtimes import api_key, gloo, lora, optional_ports, parallelism, vllm_api
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.runtimes.idle import wait_until_idle
from workerpool.specs.runtimes.vllm_api import LOAD
from workerpool.specs.runtimes.weight_flags import READ_ONLY, WeightFlags
from workerpool.specs.settings import Settings

PORT_FLAGS = {"http": "--port", "master": "--master-port", "dp-rpc": "--data-parallel-rpc-port"}
PORT_VARIABLES = {
    "internal": "VLLM_PORT",
    "nixl": "VLLM_NIXL_SIDE_CHANNEL_PORT",
    "bootstrap": "VLLM_MOONCAKE_BOOTSTRAP_PORT",
}
RANK_FLAGS = (
    *("--nnodes", "-n", "--node-rank", "-r", "--headless", "--master-addr"),
    *("--data-parallel-address", "-dpa", "--data-parallel-rank", "-dpn", "--data-parallel-start-rank", "-dpr"),
)
BALANCER_FLAGS = (
    *("--data-parallel-external-lb", "-dpe", "--data-parallel-hybrid-lb", "-dph"),
    *("--data-parallel-multi-port-external-lb", "-dpm"),
)
MANAGED = Managed(
    flags={flag: pin(port) for port, flag in PORT_FLAGS.items()}
    | {"-dpp": pin("dp-rpc"), "--host": "remove it", "--uds": "remove it"}
    | {"--model": "use the model's path", "--served-model-name": "use servedName"}
    | dict.fromkeys(RANK_FLAGS, "use nodes")
    | dict.fromkeys(BALANCER_FLAGS, "only a cell's leader serves, so use replicas"),
    env={variable: pin(port) for port, variable in PORT_VARIABLES.items()}
    | {"VLLM_PORT": f"it is not the HTTP port; {pin('http')}"}
    | dict.fromkeys(("VLLM_HOST_IP", "VLLM_NIXL_SIDE_CHANNEL_HOST"), "remove it"),
)
TENSOR = ("--tensor-parallel-size", "-tp")
PIPELINE = ("--pipeline-parallel-size", "-pp")
DATA = ("--data-parallel-size", "-dp")
PREFILL_CONTEXT = ("--prefill-context-parallel-size", "-pcp")
API_SERVERS = ("--api-server-count", "-asc")
DEFAULT_MAX_RUNNING = 256  # 1,024 on an H100 or larger
LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # vLLM takes no others
CONNECTORS = {"nixl": "NixlConnector", "mooncake": "MooncakeConnector"}
DEFAULT_TRANSPORT = "nixl"
TRANSFER = "--kv-transfer-config"
INTERNAL_PORTS = 16
# With data parallelism vLLM gives its ranks ten minutes to load. This leaves the limit to the startup probe.
LOAD_TIMEOUT = {"VLLM_ENGINE_READY_TIMEOUT_S": 86400}
CACHES = {"VLLM_CACHE_ROOT": "vllm", "TRITON_CACHE_DIR": "triton", "FLASHINFER_WORKSPACE_BASE": "flashinfer"}
LAYOUTS: dict[str, Layout] = {"mistral": "mistral", "pt": "pt", "tensorizer": "tensorizer"}  # by --load-format
IMAGES = OfficialImages(
    {"nvidia.com": "docker.io/vllm/vllm-openai:v0.32.0", "amd.com": "docker.io/vllm/vllm-openai-rocm:v0.32.0"}
)


def program(model: Model, engine: Engine, settings: Settings) -> Program:
    refuse(_problems(model, engine, settings))
    held = {port.name: port for port in _ports(model, engine, settings)}
    each_rank = parallelism.size(engine, settings, ["--max-num-seqs"], DEFAULT_MAX_RUNNING) or DEFAULT_MAX_RUNNING
    data_ranks = parallelism.size(engine, settings, DATA)
    is_certain = parallelism.is_given(engine, settings, ["--max-num-seqs"]) and data_ranks is not None
    api = replace(vllm_api.describe(model, engine, each_rank * (data_ranks or 1)), max_running_is_certain=is_certain)

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        common = Launch(
            launcher=["vllm", "serve"],
            flags=_flags(model, engine, settings, context, held),
            env=_env(model, context, held),
            wrapper=gloo.wrapper(engine, settings, context.host),
        )
        if context.index:
            # A follower has nothing to probe, and exits at once on SIGTERM, whatever its leader is in the middle of.
            pre_stop = wait_until_idle(context.leader, port, api.metrics.path, LOAD)
            return replace(common, headless=True, pre_stop=pre_stop)

        # The leader is healthy only once every rank has loaded.
        return replace(
            common,
            startup=http_probe(port, "/health", period=1, failures=3600),
            readiness=http_probe(port, "/health", period=2, failures=5),
            liveness=http_probe(port, "/health", period=10, failures=18, timeout=10),
        )

    load = () if flags.last(settings, "--disable-log-stats") else LOAD
    return Program(
        launch,
        ports=list(held.values()),
        managed=MANAGED,
        load_metrics=load,
        api_key=api_key.secret(settings, "VLLM_API_KEY"),
        usual_ports={8000: "http"},
        oldest_version="vLLM 0.18",
        engine_api=api,
        guarding=Guarding(health=("/health", "/ping", "/metrics"), inference=vllm_api.INFERENCE),
    )


def _flags(model: Model, engine: Engine, settings: Settings, context: Context, held: Collection[str]) -> list[object]:
    words: list[object] = [model_path.argument(model.path, settings)]
    words += ["--served-model-name", verbatim(model.served_name or model.name)]
    words += ["--host", context.listen]
    for name, flag in PORT_FLAGS.items():
        if name in held:
            words += [flag, context.ports[name]]

    words += parallelism.tensor_flag(engine, settings, TENSOR, PIPELINE, DATA, PREFILL_CONTEXT)
    if engine.nodes > 1:
        words += ["--nnodes", engine.nodes, "--node-rank", context.index, "--master-addr", context.leader]
    if context.index:
        words.append("--headless")

    words += _transfer_flags(model, engine, settings)
    if model.lora:
        words += _lora_flags(model, settings)
    # Without it SIGTERM aborts the requests in flight.
    words += flags.unless_given(settings, "--shutdown-timeout", settings.group.rollout.drain_seconds)
    if not context.index:
        words += _reporting_flags(settings)
    return words


def _env(model: Model, context: Context, held: Collection[str]) -> dict[str, object]:
    env: dict[str, object] = {"VLLM_HOST_IP": LOOPBACK if context.alone else context.host, "VLLM_NO_USAGE_STATS": 1}
    env.update(gloo.on_loopback(context))
    if "nixl" in held:
        env["VLLM_NIXL_SIDE_CHANNEL_HOST"] = context.host
    for name, variable in PORT_VARIABLES.items():
        if name in held:
            env[variable] = context.ports[name]
    if "dp-rpc" in held:
        env.update(LOAD_TIMEOUT)
    if model.lora:
        env["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = 1
    return env


def _training_variables(engine: Engine, settings: Settings) -> dict[str, object]:
    variables: dict[str, object] = {"VLLM_SERVER_DEV_MODE": 1}
    # With several API servers, vLLM refuses to start if adapters may be loaded while it runs.
    if not any(lora.problems(engine, settings, DATA, API_SERVERS)):
        variables["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = 1
    return variables


def _ports(model: Model, engine: Engine, settings: Settings) -> Iterator[PortSpec]:
    data = parallelism.size(engine, settings, DATA)
    # Followers must know the leader's number, to wait for it when they are stopped.
    yield PortSpec("http", scope="cell" if engine.nodes > 1 else "worker")
    if engine.nodes > 1:
        yield PortSpec("master", scope="leader")
    if data != 1:
        yield PortSpec("dp-rpc", scope="leader")
    # Sockets scan upward from VLLM_PORT, so several ranks' processes would race from the same start.
    if engine.nodes == 1 and data == 1:
        yield PortSpec("internal", INTERNAL_PORTS)
    if _connects_by("nixl", model, settings):
        # One for each DP rank; 0.11 took one for each GPU.
        by_args = (data or 1) * (parallelism.size(engine, settings, TENSOR) or 1)
        yield PortSpec("nixl", max(parallelism.ranks(engine), by_args))
    if _connects_by("mooncake", model, settings):
        yield PortSpec("bootstrap", scope="leader")


def _connects_by(transport: str, model: Model, settings: Settings) -> bool:
    ours = model.disaggregated and (model.kv_transfer or DEFAULT_TRANSPORT) == transport
    return ours or any(CONNECTORS[transport] in argument for argument in settings.args)


def _transfer_flags(model: Model, engine: Engine, settings: Settings) -> list[object]:
    if engine.role == "regular" or flags.last(settings, TRANSFER):
        return []
    role = "kv_producer" if engine.role == "prefill" else "kv_consumer"
    config = {"kv_connector": CONNECTORS[model.kv_transfer or DEFAULT_TRANSPORT], "kv_role": role}
    # vLLM merges dotted keys with each other, but lets them replace a whole JSON value.
    if any(flag.name.startswith(f"{TRANSFER}.") for flag in flags.given(settings)):
        return [f"{TRANSFER}.{key}={value}" for key, value in config.items()]
    return [TRANSFER, json.dumps(config)]


def _reporting_flags(settings: Settings) -> list[object]:
    """They show the requests that a hung scheduler has not taken, a reply's cached tokens, and each request's id."""
    may_log_prompts = {"VLLM_LOGGING_LEVEL", "VLLM_LOGGING_CONFIG_PATH"} & settings.variable_names  # at DEBUG
    return [
        *flags.unless_given(settings, "--enable-server-load-tracking"),
        *flags.unless_given(settings, "--enable-prompt-tokens-details"),
        *([] if may_log_prompts else flags.unless_given(settings, "--enable-log-requests")),
    ]


def _lora_flags(model: Model, settings: Settings) -> list[object]:
    rank = next(rank for rank in LORA_RANKS if rank >= model.max_adapter_rank)
    # vLLM's own default is one adapter, in a batch and in memory. The second number must not be below the first.
    slots = [] if flags.last(settings, "--max-loras", "--max-cpu-loras") else ["--max-loras", 4, "--max-cpu-loras", 16]
    return [
        *flags.unless_given(settings, "--enable-lora"),
        *flags.unless_given(settings, "--max-lora-rank", rank),
        *slots,
    ]


def _connector_problems(model: Model, settings: Settings) -> Iterator[str]:
    """The router hands a request over in the way of `kvTransfer`, whichever connector the engines load."""
    told = model.kv_transfer or DEFAULT_TRANSPORT
    config = [flag for flag in flags.given(settings) if flag.name.startswith("--kv-transfer")]
    chosen = {transport: f for transport, name in CONNECTORS.items() for f in config if name in f.value}
    if model.disaggregated and told not in chosen and not model.router.command:
        for transport, flag in chosen.items():
            yield (
                f"{flag.path}: {flag.name} chooses {CONNECTORS[transport]}, but the router would be told {told}; "
                f"set kvTransfer: {transport} on the model"
            )


def _problems(model: Model, engine: Engine, settings: Settings) -> Iterator[str]:
    yield from flags.abbreviations(settings, MANAGED)
    yield from _connector_problems(model, settings)
    yield from optional_ports.problems(settings, "--grpc-port")
    if model.lora:
        yield from lora.problems(engine, settings, DATA, API_SERVERS)
        yield from lora.key_problems(settings, "VLLM_API_KEY")
    if engine.nodes > 1 and (servers := flags.last(settings, *API_SERVERS)):
        yield (
            f"{servers.path}: {servers.name} also reaches the followers, which do not start with it; "
            "remove it, and the leader runs one server for each data-parallel rank"
        )


def _layout(_path: str, settings: Settings) -> Layout:
    """Left to itself, vLLM takes Mistral's weights, config and tokenizer if it finds consolidated*.safetensors."""
    load_format = flags.value(settings, "--load-format", "auto").lower()
    elsewhere = any("tensorizer_uri" in argument for argument in settings.args)
    if load_format in LAYOUTS and not elsewhere:
        return LAYOUTS[load_format]
    # Mistral's weights do not fit transformers' config or code. `--config` is a file, whose flags are not known here.
    given = {flag.name: flag.value for flag in flags.given(settings)}
    needs_usual = given.get("--config-format") == "hf" or given.get("--model-impl") == "transformers"
    if needs_usual or given.keys() & {"--config", "--hf-config-path"}:
        return "usual"
    return "prefer-mistral" if load_format == "auto" else "usual"


WEIGHT_FLAGS = WeightFlags(
    layout=_layout,
    files=(
        *("--tokenizer", "--chat-template", "--hf-config-path", "--generation-config", "--lora-modules"),
        *("--default-mm-loras", "--speculative-config", "-sc", "--speculative-config.model", "--spec-model"),
        *("--tool-parser-plugin", "--reasoning-parser-plugin", "--mm-encoder-fp8-scale-path"),
    ),
    revisions={"--revision": (), "--tokenizer-revision": ("--tokenizer",)},
    refused={"--load-format=npcache": READ_ONLY},
    adapters="--lora-modules",
)
RUNTIME = Runtime(
    "vllm",
    program,
    MANAGED,
    default_router="vllm",
    images=IMAGES,
    default_kv_transfer=DEFAULT_TRANSPORT,
    pairs_compare_paths=True,  # It is part of the hash in NIXL's handshake.
    key_flags=("--api-key",),
    key_variables=("VLLM_API_KEY",),
    training_variables=_training_variables,
    weight_flags=WEIGHT_FLAGS,
    cache_variables=CACHES,
    asks_for_usage=True,
    salts_cache_at=vllm_api.SALTS_CACHE_AT,
    wording=vllm_api.WORDING,
)
