"""What a running SGLang tells about itself."""

from collections.abc import Sequence

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Engine, Model
from workerpool.api.series import Series, Sum, series
from workerpool.specs import flags
from workerpool.specs.engine_api import AdapterRoutes, EngineApi, Metrics, Pausing, Probe, WeightVersion
from workerpool.specs.runtimes import parallelism
from workerpool.specs.settings import Settings

DEFAULT_MAX_RUNNING = 2048  # the least that SGLang derives from the size of its KV cache
TOKENS = "sglang:realtime_tokens_total"  # The other counters of tokens move only when a request ends.
RUNNING = "sglang:num_running_reqs"
OPEN_CALLS = "sglang:http_requests_active"
INFERENCE = (
    *("POST /generate", "POST /encode", "POST /invocations", "POST /vertex_generate"),
    *("POST /parse_function_call", "POST /separate_reasoning", "GET /model_info", "GET /get_model_info"),
    *("POST /api/chat", "POST /api/generate", "POST /api/show", "GET /api/tags"),
)
ADAPTER_ROUTES = AdapterRoutes("/load_lora_adapter", "/unload_lora_adapter")
WORDING = Wording(
    lacks_adapter=(
        "Got LoRA adapter that has never been loaded: {}",
        "The following requested LoRA adapters are not loaded: {}",
        "LoRA adapter '{}' was requested, but LoRA is not enabled",
    )
)


def _calls(metric: str, *beginnings: str) -> Sum:
    return tuple(Series(metric, f'endpoint="{beginning}') for beginning in beginnings)


def _requests(*gauges: str) -> Sum:
    """A gauge has a total and a series for each priority, and is repeated by every rank that reports it.

    Only data-parallel ranks have queues of their own. Each stage of a pipeline runs a batch of its own.
    """
    return tuple(Series(gauge, parts=("dp_rank", "pp_rank") if gauge == RUNNING else ("dp_rank",)) for gauge in gauges)


PAUSING = Pausing(
    "/ready",  # It also fails after a failed /health_generate.
    stopped=_calls(OPEN_CALLS, "/update_weights_", "/init_weights_", "/release_memory_", "/resume_memory_"),
    pauses=_calls("sglang:http_requests_total", "/pause_generation", "/checkpoint/prepare"),
    sleeps=_calls("sglang:http_requests_total", "/release_memory_occupation"),
    scheduler_path="/server_info",
)


def describe(model: Model, engine: Engine, settings: Settings, load: Sequence[str]) -> EngineApi:
    metrics = Metrics(
        running=_requests(RUNNING, "sglang:num_prefill_inflight_queue_reqs"),
        # A prefill engine's bootstrap queue waits for decode, and a decode engine's transfer queue for prefill.
        waiting=_requests(
            "sglang:num_queue_reqs", "sglang:num_grammar_queue_reqs", "sglang:num_decode_prealloc_queue_reqs"
        ),
        unfinished=_requests(*load),
        accepted=_calls(OPEN_CALLS, "/generate", "/v1/chat/completions", "/v1/completions", "/v1/embeddings"),
        progress=series(TOKENS, "sglang:generation_tokens_total", "sglang:num_used_tokens"),
        prompt_tokens=(Series(TOKENS, 'mode="prefill_'),),
        generated_tokens=(Series(TOKENS, 'mode="decode"'),),
    )
    # Prefill and decode refuse any other request that comes without a partner.
    probe = Probe("/health_generate")
    if engine.role == "regular":
        probe = Probe("/generate", '{"input_ids": [0], "sampling_params": {"max_new_tokens": 1}}')
    initial = flags.last(settings, "--weight-version")
    return EngineApi(
        parallelism.size(engine, settings, ["--max-running-requests"], DEFAULT_MAX_RUNNING) or DEFAULT_MAX_RUNNING,
        metrics,
        probe,
        PAUSING,
        WeightVersion("/model_info", initial.value) if initial else WeightVersion("/model_info"),
        "{base}:{adapter}" if model.lora else "",  # The adapter's name alone would silently get the base model.
        ADAPTER_ROUTES,
        max_running_is_certain=parallelism.is_given(engine, settings, ["--max-running-requests"]),
    )
