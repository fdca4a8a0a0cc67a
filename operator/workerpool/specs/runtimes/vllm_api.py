"""What a running vLLM tells about itself."""

import re

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Engine, Model
from workerpool.api.series import Series, series
from workerpool.specs.engine_api import AdapterRoutes, EngineApi, Metrics, Pausing, Probe, WeightVersion

RUNNING, WAITING = LOAD = ("vllm:num_requests_running", "vllm:num_requests_waiting")
PROMPT, GENERATED = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
# Both paths exist only in development mode, as do those that pause the engine or give it weights.
PAUSING = Pausing(
    "/is_paused",
    "is_paused",
    optional=True,
    stopped=(
        *(Series("vllm:engine_sleep_state", f'"{state}"') for state in ("weights_offloaded", "discard_all")),
        *series("vllm:rl_weight_update_operations_in_flight", "vllm:sleep_mode_operations_in_flight"),
    ),
)
WEIGHT_VERSION = WeightVersion("/weight_info")
INFERENCE = (
    *(
        "POST /invocations",
        "POST /inference/v1/generate",
        "POST /generative_scoring",
        "POST /v1/chat/completions/batch",
    ),
    *("POST /v2/embed", "POST /cohere/v2/chat", "GET /version"),
)
# Older releases ignore the field at /v1/messages.
SALTS_CACHE_AT = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"),
    *("/pooling", "/classify", "/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank"),
)
ADAPTER_ROUTES = AdapterRoutes("/v1/load_lora_adapter", "/v1/unload_lora_adapter")
WORDING = Wording(
    broken=(re.compile(r'"message": ?"EngineCore encountered an issue'),),  # while it exits
    lacks_adapter=("The model `{}` does not exist",),
)


def describe(model: Model, engine: Engine, max_running: int) -> EngineApi:
    deferred = Series("vllm:num_requests_waiting_by_reason", 'reason="deferred"')
    metrics = Metrics(
        running=series(RUNNING),
        waiting=series(WAITING),
        waiting_for_prefill=(deferred,) if engine.role == "decode" else (),
        unfinished=series(*LOAD),
        accepted_at=("/load", "server_load"),  # It reads 0 without --enable-server-load-tracking.
        # A prompt is counted only with its first token. Until then, each chunk of it takes more of the KV cache.
        progress=series(PROMPT, GENERATED, "vllm:kv_cache_usage_perc"),
        prompt_tokens=series(PROMPT),
        generated_tokens=series(GENERATED),
    )
    # Without `kv_transfer_params`, prefill and decode engines each serve a request alone.
    probe = Probe("/v1/completions", '{"prompt": [0], "max_tokens": 1}', names_model=True)
    adapter_model = "{adapter}" if model.lora else ""
    return EngineApi(max_running, metrics, probe, PAUSING, WEIGHT_VERSION, adapter_model, ADAPTER_ROUTES)
