"""TensorRT-LLM's `trtllm-serve`, on one node. It is written from the program's source, and has never been run."""

from collections.abc import Iterator

from workerpool.api.model import NO_ROUTER, Engine, Model
from workerpool.api.schema import refuse
from workerpool.api.series import Series, series
from workerpool.specs import flags, model_path
from workerpool.specs.engine_api import EngineApi, Metrics, Probe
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
from workerpool.specs.runtimes import parallelism
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.runtimes.weight_flags import WeightFlags
from workerpool.specs.settings import Settings

# It takes its flags only with underscores, whereas `flags` finds them in `args` by their spelling with dashes.
MANAGED = Managed(
    flags={
        "--port": pin("http"),
        "--host": "remove it",
        "--served_model_name": "use servedName",
        "--served-model-name": "use servedName",
    }
)
TENSOR = ("--tp_size", "--tp-size", "--tensor-parallel-size")
PIPELINE = ("--pp-size", "--pipeline-parallel-size")
CONTEXT = ("--cp-size", "--context-parallel-size")
FRONTENDS = "--num-serve-frontends"
DEFAULT_MAX_RUNNING = 2048

# The first mounts the path, and the second fills the gauges. Its /metrics is JSON, and reading that empties it.
METRICS_OPTIONS = ("return_perf_metrics", "enable_iter_perf_stats")
RUNNING = "trtllm_num_requests_running"
WAITING = "trtllm_num_requests_waiting"
# The gauges are written when a request ends, from the start of its last step. An idle engine therefore shows 1.
STILL_RUNNING = Series(RUNNING, overcounts_by=1)
METRICS = Metrics(
    path="/prometheus/metrics",
    running=(STILL_RUNNING,),
    waiting=series(WAITING),
    unfinished=(STILL_RUNNING, Series(WAITING)),
    progress=series("trtllm_generation_tokens_total", "trtllm_kv_cache_used_blocks"),
    prompt_tokens=series("trtllm_prompt_tokens_total"),
    generated_tokens=series("trtllm_generation_tokens_total"),
)
PROBE = Probe("/v1/completions", '{"prompt": [0], "max_tokens": 1}', names_model=True)

IMAGES = OfficialImages({"nvidia.com": "nvcr.io/nvidia/tensorrt-llm/release:1.4.0rc4"})
# The official image sets part of its environment in the file that bash reads when it starts.
IN_BASH = ("bash", "-c", 'exec "$@"', "read-bash-env")
# These add fields of SGLang's, such as `no_stop_trim`, to each request, and it refuses a field that it does not know.
UNFIT_ROUTERS = ("sglang", "vllm")


def program(model: Model, engine: Engine, settings: Settings) -> Program:
    refuse([*_layout_problems(model, engine, settings), *_flag_problems(settings)])
    official = not settings.image or IMAGES.includes(settings.image)
    frontends = flags.last(settings, FRONTENDS)

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        return Launch(
            launcher=["trtllm-serve", "serve"],
            flags=[
                model_path.argument(model.path, settings),
                *("--served_model_name", verbatim(model.served_name or model.name)),
                *("--host", context.listen, "--port", port),
                *parallelism.tensor_flag(engine, settings, TENSOR, PIPELINE, CONTEXT),
                *([] if frontends else ["--num_serve_frontends", 1]),
                *(f"--set={option}=true" for option in METRICS_OPTIONS),
            ],
            wrapper=IN_BASH if official else (),
            startup=http_probe(port, "/health", period=1, failures=3600),
            readiness=http_probe(port, "/health", period=2, failures=5),
            liveness=http_probe(port, "/health", period=10, failures=18, timeout=10),
        )

    # A lone HTTP process finishes its requests on SIGTERM, so only the queue is waited for. Of several, the first
    # stops the others when its own requests are done.
    load_metrics = [WAITING]
    if frontends and frontends.value != "1":
        load_metrics.append(RUNNING)

    max_running = parallelism.size(engine, settings, ["--max-batch-size"], DEFAULT_MAX_RUNNING)
    # Each rank of attention data parallelism, and each stage of a pipeline, has a batch of its own.
    is_certain = engine.gpus <= 1 and parallelism.is_given(engine, settings, ["--max-batch-size"])
    return Program(
        launch,
        ports=[PortSpec("http")],
        managed=MANAGED,
        load_metrics=load_metrics,
        usual_ports={8000: "http"},
        engine_api=EngineApi(max_running or DEFAULT_MAX_RUNNING, METRICS, PROBE, max_running_is_certain=is_certain),
        guarding=Guarding(health=("/health", METRICS.path), inference=["GET /version"]),
    )


def _layout_problems(model: Model, engine: Engine, settings: Settings) -> Iterator[str]:
    of_model = settings.path.rpartition(".engines")[0]
    if engine.role != "regular":
        yield (
            f"{settings.path}.role: no router here can pair TensorRT-LLM's prefill and decode engines; "
            "use the sglang or vllm runtime"
        )
    if engine.nodes > 1:
        yield (
            f"{settings.path}.nodes: TensorRT-LLM spans nodes only under mpirun, which the operator does not start; "
            "use replicas for more engines, or the sglang or vllm runtime"
        )
    if model.lora:
        yield f"{of_model}.adapters: TensorRT-LLM has no call that loads an adapter; use the sglang or vllm runtime"

    router = model.router
    if router.kind in UNFIT_ROUTERS and not (router.image or router.command):
        yield (
            f"{of_model}.router.kind: the {router.kind} router adds fields to each request that TensorRT-LLM refuses; "
            "remove it, and the model's Service selects the engines"
        )
    if router.policy and not router.kind:
        yield f"{of_model}.router.policy: a TensorRT-LLM model has no router by default; remove it"


def _flag_problems(settings: Settings) -> Iterator[str]:
    for flag in flags.given(settings):
        option = flag.value.partition("=")[0]
        if flag.name == "--set" and option in METRICS_OPTIONS:
            yield f"{flag.path}: {option} is set by the operator, which needs the metrics; remove it"
        if flag.name == "--grpc":
            yield f"{flag.path}: with --grpc it serves no HTTP, which probes and clients need; remove it"


RUNTIME = Runtime(
    "trtllm",
    program,
    MANAGED,
    default_router=NO_ROUTER,
    images=IMAGES,
    asks_for_usage=True,
    weight_flags=WeightFlags(
        files=("--tokenizer", "--chat-template", "--config", "--extra-llm-api-options"),
        revisions={"--revision": (), "--hf-revision": ()},
    ),
    cache_variables={
        "CUDA_CACHE_PATH": "cuda",
        "TRITON_CACHE_DIR": "triton",
        "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    },
)
