"""The two fields that the endpoint adds to a body, and the fields that a router would take out of it."""

import contextlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from workerpool.api.endpoint_table import Route
from workerpool.endpoint.config import Config
from workerpool.endpoint.errors import Refusal

STREAM_OPTIONS, CACHE_SALT = "stream_options", "cache_salt"
FIELDS = frozenset({"stream", STREAM_OPTIONS, CACHE_SALT})
USAGE_ON_REQUEST = ("/v1/chat/completions", "/v1/completions")
LONGEST_OPTIONS_BYTES = 1024
NULL, TRUE, FALSE = Raw(b"null"), Raw(b"true"), Raw(b"false")
UNSET = (NULL, FALSE, Raw(b"{}"), Raw(b"[]"), Raw(b'""'))


def is_streamed(fields: Mapping[str, Raw]) -> bool:
    return fields.get("stream") == TRUE


def for_usage(fields: Mapping[str, Raw], route: Route, path: str) -> dict[str, bytes]:
    """Asks for a stream's usage, unless the client has. Engines would read `1` or `"false"` as a boolean too."""
    if not route.asks_for_usage or path not in USAGE_ON_REQUEST:
        return {}
    if fields.get("stream", NULL) not in (NULL, TRUE, FALSE):
        raise Refusal(400, "invalid_body", "`stream` must be true or false.", "stream")
    if not is_streamed(fields):
        return {}

    options = _options(fields.get(STREAM_OPTIONS, NULL))
    if options.get("include_usage") is True:
        return {}
    options.pop("continuous_usage_stats", None)  # It had no effect without `include_usage`.
    return {STREAM_OPTIONS: msgspec.json.encode(options | {"include_usage": True})}


def _options(given: Raw) -> dict[str, Any]:
    if len(given) <= LONGEST_OPTIONS_BYTES:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return msgspec.json.decode(given, type=dict[str, Any] | None) or {}
    message = f"`{STREAM_OPTIONS}` must be a JSON object of at most {LONGEST_OPTIONS_BYTES} bytes."
    raise Refusal(400, "invalid_body", message, STREAM_OPTIONS)


def for_privacy(fields: Mapping[str, Raw], route: Route, path: str, client: str, config: Config) -> dict[str, bytes]:
    """A cache hit shows in the usage and in the time, and would tell one client how another's prompts begin."""
    if len(config.client_keys or ()) < 2:
        return {}
    if path not in route.salts_cache_at or CACHE_SALT in route.router_drops.get(path, ()):
        return {}
    own = bytes(fields.get(CACHE_SALT, NULL)).decode(errors="replace")
    return {CACHE_SALT: msgspec.json.encode(config.signature("cache", client, own))}


def check_router_keeps(fields: Mapping[str, Raw], route: Route, path: str) -> None:
    for name in route.router_drops.get(path, ()):
        if fields.get(name, NULL) not in UNSET:
            message = (
                f"The router of `{route.model}` would drop `{name}`, and the engine would answer without it. "
                "Remove the field, or use a model that has no router."
            )
            raise Refusal(400, "dropped_by_router", message, name)
