"""Miles' session server, which records multi-turn conversations token for token on their way to the router."""

import json
from collections.abc import Iterator

from workerpool.api import names
from workerpool.api.model import Model, SessionServer
from workerpool.api.pool import Pool
from workerpool.api.schema import Json, refuse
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
from workerpool.specs.settings import Settings

MANAGED = Managed(flags={"--config-json": "use config", "--port": pin("http")})
MANAGED_KEYS = {"host": "remove it", "port": pin("http"), "backend_url": "it is the model's Service, so remove it"}
# It passes any other path under a session on to the router, with the pool's key.
GUARDING = Guarding(
    health=["/health"],
    inference=[
        *("POST /sessions", "GET /sessions/*", "DELETE /sessions/*", "POST /sessions/*/samples"),
        *("POST /sessions/*/v1/chat/completions", "POST /sessions/*/v1/messages"),
    ],
    calls_out=True,
)
# The server requires every key. These are the values that Miles' trainer gives them by default.
DEFAULTS: Json = {
    "instance_id": None,
    "timeout": None,
    "chat_template_path": None,
    "tito_model": "default",
    "apply_chat_template_kwargs": {},
    "use_rollout_routing_replay": False,
    "use_rollout_indexer_replay": False,
    "sglang_speculative_algorithm": None,
    "num_layers": None,
    "moe_router_topk": None,
    "save_debug_trajectory_data": None,
    "lora_rank": 0,
    "lora_adapter_path": None,
    "use_session_server": True,
    "session_message_matcher": "strict",
    "pause_generation_mode": "retract",
    "session_sample_picker_path": "miles.rollout.session.v2.picker_hub.drop_retries",
    "session_sample_postprocessor_path": "miles.rollout.session.v2.postprocessor_hub.default_postprocess",
}


def program(pool: Pool, model: Model, server: SessionServer, settings: Settings) -> Program:
    refuse(_problems(server, settings))
    config = DEFAULTS | {"hf_checkpoint": model.path} | server.config

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        address = {"host": context.listen, "port": port, "backend_url": names.model_url(pool, model.name)}
        text, path = verbatim(json.dumps(address | config)), json.dumps(model.path)
        return Launch(
            launcher=["python3", "-m", "miles.rollout.session.server"],
            flags=["--config-json", text.replace(verbatim(path), model_path.argument(path, settings))],
            startup=http_probe(port, "/health", period=1, failures=900),  # it may have to download the tokenizer
            # No liveness probe: it tokenizes on its event loop, and a restart would lose every session.
            readiness=http_probe(port, "/health", period=5, failures=12, timeout=10),
        )

    return Program(launch, ports=[PortSpec("http")], managed=MANAGED, guarding=GUARDING)


def _problems(server: SessionServer, settings: Settings) -> Iterator[str]:
    yield from flags.abbreviations(settings, MANAGED)
    for key, advice in MANAGED_KEYS.items():
        if key in server.config:
            yield f"{settings.path}.config.{key}: is set by the operator; {advice}"
    if not server.config.get("hf_checkpoint", True):
        yield f"{settings.path}.config.hf_checkpoint: without a tokenizer it serves nothing; remove the key"
