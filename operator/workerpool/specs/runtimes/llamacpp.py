"""llama.cpp's server: one process, one port, no GPU needed."""

import re
from dataclasses import replace

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Engine, Model
from workerpool.api.schema import Json, SpecError
from workerpool.api.series import series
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
from workerpool.specs.images import NO_GPU, OfficialImages
from workerpool.specs.runtimes import api_key, parallelism
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.runtimes.idle import wait_until_idle
from workerpool.specs.runtimes.weight_flags import WeightFlags
from workerpool.specs.settings import Settings

MANAGED = Managed(
    flags={
        "--port": pin("http"),
        "--host": "remove it",
        "--model": "use the model's path",
        "-m": "use the model's path",
        "--alias": "use servedName",
        "-a": "use servedName",
    },
    env={"LLAMA_ARG_PORT": pin("http"), "LLAMA_ARG_HOST": "remove it"},
)
RUNNING, WAITING = LOAD = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
METRICS = Metrics(
    running=series(RUNNING),
    waiting=series(WAITING),
    unfinished=series(*LOAD),
    progress=series("llamacpp:n_decode_total"),
    prompt_tokens=series("llamacpp:prompt_tokens_total"),
    generated_tokens=series("llamacpp:tokens_predicted_total"),
    health_path="/health",
)
PROBE = Probe("/v1/completions", '{"prompt": [0], "max_tokens": 1}', names_model=True)
SLOTS = ("--parallel", "-np")
DEFAULT_SLOTS = 4
KEY_FLAGS, KEY_VARIABLES = ("--api-key", "--api-key-file"), ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE")
# An argument would show the key in the node's process list, and the variable for it may be the user's.
WITH_KEY_FILE = ("bash", "-c", f'exec "$@" 3<<<"${api_key.GENERATED_VARIABLE}"', "with-key-file")
GUARDING = Guarding(
    health=("/health", "/v1/health", METRICS.path),
    inference=(
        *("POST /completion", "POST /completions", "POST /chat/completions", "POST /infill", "POST /apply-template"),
        *("POST /embedding", "POST /embeddings", "POST /reranking", "POST /v1/reranking", "GET /models"),
    ),
)
IMAGES = OfficialImages(
    {NO_GPU: "ghcr.io/ggml-org/llama.cpp:server-b9660", "nvidia.com": "ghcr.io/ggml-org/llama.cpp:server-cuda-b9660"}
)


def program(model: Model, engine: Engine, settings: Settings) -> Program:
    if engine.role != "regular":
        raise SpecError(f"{settings.path}.role: llama.cpp has no prefill/decode mode; use the sglang or vllm runtime")
    if engine.nodes > 1:
        raise SpecError(f"{settings.path}.nodes: a llama.cpp engine runs on one node; use replicas for more engines")
    if model.lora:
        raise SpecError(
            f"{settings.path.rpartition('.engines')[0]}.adapters: llama.cpp cannot load an adapter while it runs; "
            "use the sglang or vllm runtime, or pass --lora in args"
        )
    slots = parallelism.size(engine, settings, SLOTS, DEFAULT_SLOTS) or DEFAULT_SLOTS
    # The official images have the server in /app, which is not on their PATH.
    official = not settings.image or IMAGES.includes(settings.image)
    has_key = _has_key(settings)
    is_certain = parallelism.is_given(engine, settings, SLOTS) or _has_default_slots(settings)

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        return Launch(
            launcher=["/app/llama-server" if official else "llama-server"],
            flags=[
                *("--model", model_path.argument(model.path, settings)),
                *("--alias", verbatim(model.served_name or model.name)),
                *("--host", context.listen, "--port", port),
                "--metrics",
                # It accepts the keys from all flags and variables together, though it warns that only the last counts.
                *(["--api-key-file", "/dev/fd/3"] if has_key else []),
            ],
            wrapper=WITH_KEY_FILE if has_key else (),
            startup=http_probe(port, "/health", period=1, failures=3600),
            readiness=http_probe(port, "/health", period=2, failures=3),
            liveness=http_probe(port, "/health", period=10, failures=6),
            pre_stop=wait_until_idle("127.0.0.1", port, METRICS.path, LOAD),  # It cuts its streams on SIGTERM.
        )

    return Program(
        launch,
        ports=[PortSpec("http")],
        managed=MANAGED,
        load_metrics=LOAD,
        usual_ports={8080: "http"},
        oldest_version="llama.cpp b9222",
        engine_api=EngineApi(slots, replace(METRICS, needs_key=has_key), PROBE, max_running_is_certain=is_certain),
        guarding=GUARDING,
    )


def _has_default_slots(settings: Settings) -> bool:
    if flags.last(settings, *SLOTS) or parallelism.has_hidden_flags(settings):
        return False
    return "LLAMA_ARG_N_PARALLEL" not in settings.variable_names and "envFrom" not in settings.main_container


def _has_key(settings: Settings) -> bool:
    """Only if it surely has one, since a key of the operator's would lock the clients of an open engine out."""
    if any(flag.name in KEY_FLAGS and flag.value for flag in flags.given(settings)):
        return True
    in_templates = settings.main_container.get("env", ())
    variables = [*(each.given() for each in settings.env), *in_templates]
    return any(variable["name"] in KEY_VARIABLES and _is_set(variable) for variable in variables)


def _is_set(variable: Json) -> bool:
    match variable.get("valueFrom"):
        case {"secretKeyRef": {"optional": True}} | {"configMapKeyRef": {"optional": True}}:
            return False
    return bool(variable.get("value") or variable.get("valueFrom"))


WEIGHT_FLAGS = WeightFlags(
    files=(
        *("--mmproj", "-mm", "--spec-draft-model", "--model-draft", "-md", "--model-vocoder", "-mv"),
        *("--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled"),
        *("--chat-template-file", "--grammar-file", "--json-schema-file", "-jf"),
    ),
    file_variables="LLAMA_ARG_",
    refused=dict.fromkeys(
        ("--hf-repo", "-hf", "-hfr", "--hf-file", "-hff", "--model-url", "-mu", "--docker-repo", "-dr"),
        "it names a second model; remove it, and write its file as path, as in hf://org/name/model.gguf",
    ),
)
RUNTIME = Runtime(
    "llamacpp",
    program,
    MANAGED,
    images=IMAGES,
    key_flags=KEY_FLAGS,
    key_variables=("LLAMA_API_KEY",),
    weight_files="gguf",
    weight_flags=WEIGHT_FLAGS,
    cache_variables={"CUDA_CACHE_PATH": "cuda"},
    wording=Wording(unavailable=(re.compile(r'"message": ?"Loading model"'),)),
)
