"""Refuses the fields by which a body tells an engine what to connect to or open. Only routers may set them."""

from collections.abc import Mapping

import msgspec
from msgspec import Raw

from workerpool.endpoint.body import fields_of
from workerpool.endpoint.errors import Refusal

FORBIDDEN = frozenset(
    {
        *("kv_transfer_params", "ec_transfer_params"),  # vLLM's peers for the KV cache and the encoder's cache
        *("bootstrap_host", "bootstrap_port", "bootstrap_room", "bootstrap_pair_key", "disagg_prefill_dp_rank"),
        "http_worker_ipc",  # SGLang's /classify takes the address to which the answer is sent.
        *("disaggregated_params", "lora_request"),  # TensorRT-LLM's peer, and a path that it loads
    }
)
EXTRA_ARGUMENTS = "vllm_xargs"  # vLLM looks for its peers in here too.
REQUEST_ID = "request_id"  # Some of vLLM's connectors read `___prefill_addr_HOST:PORT___` from it.
FIELDS = FORBIDDEN | {EXTRA_ARGUMENTS, REQUEST_ID}
NULL = Raw(b"null")


def check_names_no_peer(fields: Mapping[str, Raw]) -> None:
    _check_forbidden(fields, "")

    extra = fields.get(EXTRA_ARGUMENTS)
    if extra and memoryview(extra)[0] == ord("{"):
        _check_forbidden(fields_of(extra, only_once=FORBIDDEN), f"{EXTRA_ARGUMENTS}.")

    if REQUEST_ID in fields and "___" in _text(fields[REQUEST_ID]):
        message = f"`{REQUEST_ID}` cannot hold `___`, by which an engine finds a peer's address in it."
        raise Refusal(400, "forbidden_field", message, REQUEST_ID)


def _check_forbidden(fields: Mapping[str, Raw], prefix: str) -> None:
    for name, value in fields.items():
        if name in FORBIDDEN and value != NULL:
            message = f"`{prefix}{name}` would tell the engine what to connect to or open. Remove it."
            raise Refusal(400, "forbidden_field", message, prefix + name)


def _text(value: Raw) -> str:
    try:
        return msgspec.json.decode(value, type=str | None) or ""
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal(400, "invalid_body", f"`{REQUEST_ID}` must be a string.", REQUEST_ID) from None
