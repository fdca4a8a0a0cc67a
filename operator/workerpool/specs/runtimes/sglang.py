"""SGLang's server: one launcher on each node, which meet at `--dist-init-addr`."""

from collections.abc import Iterator

from workerpool.api.downloads import Layout
from workerpool.api.guard import LOOPBACK
from workerpool.api.model import Engine, Model
from workerpool.api.schema import Json, refuse
from workerpool.specs import flags, model_path
from workerpool.specs.group import (
    Context,
    Guarding,
    Launch,
    Managed,
    PortSpec,
    Program,
    exec_probe,
    http_probe,
    pin,
    verbatim,
)
from workerpool.specs.images import OfficialImages
from workerpool.specs.runtimes import api_key, gloo, lora, optional_ports, parallelism, sglang_api
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.runtimes.weight_flags import READ_ONLY, WeightFlags
from workerpool.specs.settings import Settings

MANAGED = Managed(
    flags={
        "--port": pin("http"),
        "--nccl-port": pin("nccl"),
        "--dist-init-addr": pin("dist"),
        "--nccl-init-addr": pin("dist"),
        "--disaggregation-bootstrap-port": pin("bootstrap"),
        "--engine-info-bootstrap-port": pin("engine-info"),
        "--host": "remove it",
        "--model-path": "use the model's path",
        "--model": "use the model's path",
        "--served-model-name": "use servedName",
        "--nnodes": "use nodes",
        "--node-rank": "use nodes",
        "--disaggregation-mode": "use role",
        "--disaggregation-transfer-backend": "use kvTransfer",
    },
    env={"SGLANG_PORT": pin("http"), "SGLANG_TCP_STORE_PORT": pin("store"), "SGLANG_HOST_IP": "remove it"},
)
LOAD = (
    "sglang:num_running_reqs",
    "sglang:num_queue_reqs",
    "sglang:num_grammar_queue_reqs",
    "sglang:num_prefill_bootstrap_queue_reqs",
    "sglang:num_prefill_inflight_queue_reqs",
    "sglang:num_decode_prealloc_queue_reqs",
    "sglang:num_decode_transfer_queue_reqs",
)
OLDER_PREFILL_LOAD = ("sglang:num_prefill_prealloc_queue_reqs",)  # what 0.5.6 calls the bootstrap queue
TENSOR = ("--tp-size", "--tensor-parallel-size")
PIPELINE = ("--pp-size", "--pipeline-parallel-size")
DATA = ("--dp-size", "--data-parallel-size")
ATTENTION_DATA = ("--attn-dp-size", "--attention-data-parallel-size")
SEEDS_WEIGHTS = "--remote-instance-weight-loader-start-seed-via-transfer-engine"
ADMIN_KEY = ("SGLANG_ADMIN_API_KEY", "--admin-api-key")  # Older releases need none, and ignore the variable.
# Since 1.0 SGLang derives the last three from the first.
CACHES = {
    "SGLANG_CACHE_DIR": "sglang",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
LAYOUTS: dict[str, Layout] = {"mistral": "mistral", "pt": "pt"}  # by --load-format
IN_MISTRALS_LAYOUT = ("mistral-large-3", "mistral-small-4", "leanstral")  # SGLang goes by these words in a path.
# With 1.0 SGLang moved from sglang-router to sgl-router, which is another program.
IMAGES = OfficialImages({"nvidia.com": "docker.io/lmsysorg/sglang:v1.0.1"}, routers={"sglang": "v0."})
GUARDING = Guarding(
    health=("/health", "/ready", "/ping", "/metrics"),
    inference=sglang_api.INFERENCE,
    peer_ports=("bootstrap", "engine-info"),
    cell_addresses_variable="SGLANG_ZMQ_ALLOWED_PEERS",
)
# After a failed prefill/decode warm-up, /health answers 200 and /ready 503. Older releases have no /ready.
WARMED_UP = """status() {
  exec 3<>"/dev/tcp/127.0.0.1/$1" || exit
  printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "$2" >&3
  read -r _ code _ <&3
}
status "$1" /health && [[ $code == 200 ]] && status "$1" /ready && [[ $code != 503 ]]"""


def program(model: Model, engine: Engine, settings: Settings) -> Program:
    refuse(_problems(model, engine, settings))
    transfer = ["--disaggregation-transfer-backend", model.kv_transfer or RUNTIME.default_kv_transfer]

    def launch(context: Context) -> Launch:
        ports = context.ports
        return Launch(
            launcher=["python3", "-m", "sglang.launch_server"],
            flags=[
                *("--model-path", model_path.argument(model.path, settings)),
                *("--served-model-name", verbatim(model.served_name or model.name)),
                *("--host", context.listen, "--port", ports["http"], "--nccl-port", ports["nccl"]),
                *parallelism.tensor_flag(engine, settings, TENSOR, PIPELINE),
                *("--nnodes", engine.nodes, "--node-rank", context.index),
                *("--dist-init-addr", f"{_meeting_host(engine, context)}:{ports['dist']}"),
                *(["--disaggregation-mode", engine.role, *transfer] if engine.role != "regular" else []),
                *(["--disaggregation-bootstrap-port", ports["bootstrap"]] if engine.role == "prefill" else []),
                *(["--engine-info-bootstrap-port", ports["engine-info"]] if _seeds_weights(settings) else []),
                *flags.unless_given(settings, "--enable-metrics"),
                *flags.unless_given(settings, "--enable-cache-report"),
                *(_lora_flags(model, settings) if model.lora else []),
            ],
            env={
                "SGLANG_HOST_IP": context.host,
                "SGLANG_TCP_STORE_PORT": ports["store"],
                # Otherwise /health generates a token, which fails while a trainer has the weights offloaded.
                "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "false",
                **gloo.on_loopback(context),
            },
            wrapper=gloo.wrapper(engine, settings, context.host),
            startup=_startup_probe(engine, context),
            readiness=http_probe(ports["http"], "/health", period=2, failures=5),
            liveness=http_probe(ports["http"], "/health", period=10, failures=18, timeout=10),
            only_paths=("/health", "/health_generate", "/ping", "/metrics") if context.index else (),
        )

    load = LOAD + OLDER_PREFILL_LOAD if engine.role == "prefill" else LOAD
    return Program(
        launch,
        ports=list(_ports(engine, settings)),
        managed=MANAGED,
        load_metrics=load,
        api_key=api_key.secret(settings),
        usual_ports={30000: "http"},
        oldest_version="SGLang 0.5.6",
        engine_api=sglang_api.describe(model, engine, settings, load),
        guarding=GUARDING,
    )


def _meeting_host(engine: Engine, context: Context) -> str:
    """With attention data parallelism, SGLang binds ZeroMQ sockets there, and unpickles whatever reaches them."""
    return context.leader if engine.nodes > 1 else LOOPBACK


def _lora_flags(model: Model, settings: Settings) -> list[object]:
    """SGLang sizes its buffers when it starts, before it has seen an adapter. It batches eight by default."""
    return [
        *flags.unless_given(settings, "--enable-lora"),
        *flags.unless_given(settings, "--max-lora-rank", model.max_adapter_rank),
        *flags.unless_given(settings, "--lora-target-modules", "all"),
    ]


def _startup_probe(engine: Engine, context: Context) -> Json:
    """Only this probe asks /ready, which also fails while a trainer has the engine paused."""
    port = context.ports["http"]
    if engine.role != "regular" and context.index == 0:
        return exec_probe(["bash", "-c", WARMED_UP, "warmed-up", str(port)], period=1, failures=3600)
    return http_probe(port, "/health", period=1, failures=3600)  # A follower answers once it has loaded its share.


def _ports(engine: Engine, settings: Settings) -> Iterator[PortSpec]:
    yield PortSpec("http")
    yield PortSpec("nccl")
    # Attention DP derives D+1 to D+6, D+13 and, with the Rust server, D+7+rank, and each node checks them. They are
    # always held, because a config file or another flag can turn it on.
    ranks = max(parallelism.ranks(engine), parallelism.size(engine, settings, ATTENTION_DATA) or 0)
    yield PortSpec("dist", max(14, 7 + ranks), "cell")
    yield PortSpec("store", scope="leader")
    if engine.role == "prefill":
        yield PortSpec("bootstrap", scope="leader")
    if _seeds_weights(settings):
        yield PortSpec("engine-info", scope="leader")


def _seeds_weights(settings: Settings) -> bool:
    """Only then is the engine-info port opened. Older releases refuse its flag, so it is not passed otherwise."""
    named = any(port.name == "engine-info" for port in settings.group.ports)
    return named or flags.last(settings, SEEDS_WEIGHTS) is not None


def _problems(model: Model, engine: Engine, settings: Settings) -> Iterator[str]:
    yield from flags.abbreviations(settings, MANAGED)
    yield from optional_ports.problems(settings, "--grpc-port", "--gated-launch-port", "--encoder-bootstrap-port")
    if model.lora:
        yield from lora.problems(engine, settings, DATA, ["--tokenizer-worker-num"])
        yield from lora.key_problems(settings)
        yield from lora.key_problems(settings, *ADMIN_KEY)
    data = flags.last(settings, *DATA)
    if data and parallelism.size(engine, settings, DATA) != 1 and not flags.last(settings, "--enable-dp-attention"):
        yield (
            f"{data.path}: with {data.name} SGLang probes for free ports, which races; use replicas for more engines, "
            "or --attn-dp-size for data-parallel attention"
        )


def _layout(path: str, settings: Settings) -> Layout:
    load_format = flags.value(settings, "--load-format", "auto")
    if load_format in LAYOUTS:
        return LAYOUTS[load_format]
    by_name = load_format == "auto" and any(name in path.lower() for name in IN_MISTRALS_LAYOUT)
    return "prefer-mistral" if by_name else "usual"


WEIGHT_FLAGS = WeightFlags(
    layout=_layout,
    files=(
        *("--tokenizer-path", "--chat-template", "--completion-template", "--quantization-param-path"),
        *("--speculative-draft-model-path", "--speculative-draft-model", "--lora-paths", "--kt-weight-path"),
    ),
    revisions={"--revision": ()},
    refused={
        "--load-format=npcache": READ_ONLY,
        "--delete-ckpt-after-loading": READ_ONLY,
        "--model-checksum=": "it takes the folder for a repository; remove it, since each download is checked",
    },
    adapters="--lora-paths",
    adapter_name="lora_name",
    adapter_model="{base}:{adapter}",
)
RUNTIME = Runtime(
    "sglang",
    program,
    MANAGED,
    images=IMAGES,
    default_kv_transfer="mooncake",
    weight_flags=WEIGHT_FLAGS,
    cache_variables=CACHES,
    key_flags=("--api-key",),
    admin_key=ADMIN_KEY,
    ignores_adapter_at=("/responses", "/rerank", "/classify"),
    asks_for_usage=True,
    salts_cache_at=("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"),
    wording=sglang_api.WORDING,
)
