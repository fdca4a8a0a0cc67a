"""Reads and checks a request for inference, and works out what choosing an engine and the limits need to know."""

import itertools
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
from aiohttp import web
from msgspec import Raw

from workerpool.api.endpoint_table import Route
from workerpool.endpoint import adapters, edits, forms, media_fields, peers, prompts, request_log
from workerpool.endpoint.body import check_names_no_adapter, fields_of, model_of
from workerpool.endpoint.choosing.prefixes import Prompt
from workerpool.endpoint.choosing.queue import Ticket
from workerpool.endpoint.config import Config
from workerpool.endpoint.engines import stored
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.inference import Inference
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.results import GENERATING_PATHS

# Tracing, and what the routers use to keep a session on one engine. No other header is passed on, so no key is.
SESSION_HEADERS = ("X-Session-Id", "X-Tenant-Id", "X-User-Id")
PASSED_HEADERS = ("Accept", "Anthropic-Version", "Anthropic-Beta", "Traceparent", "Tracestate", *SESSION_HEADERS)
INSPECTED_FIELDS = peers.FIELDS | media_fields.TOP_LEVEL.keys() | edits.FIELDS
LENGTH_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
LENGTH = re.compile(rb"[0-9]{1,7}")
NEXT_PROMPT = re.compile(rb'["\]]\s*,\s*["\[]')  # in a list of texts, or of lists of tokens
MOST_PROMPTS = 10_000
RESPONSE_ID = re.compile(b'"(%b)"' % stored.ID.encode())
AUDIO_BYTES_PER_TOKEN = 1000  # Half a minute is 1,500 tokens for Whisper, and about a megabyte uncompressed.


@dataclass(frozen=True)
class Intake:
    inference: Inference
    route: Route
    fields: Mapping[str, Raw]  # none for a form
    max_tokens: int | None = None
    previous_response: str | None = None
    in_background: bool = False


def take_in(request: web.BaseRequest, body: bytearray, config: Config, meter: Meter) -> Intake:
    if request.path in forms.PATHS:
        return _of_form(request, body, config, meter)

    path, client = request.path, meter.key
    inference, route = _routed(request, model_of(body), body, config, meter)
    if route.model in config.models_with_adapters:
        check_names_no_adapter(body)
    fields = fields_of(body, only_once=INSPECTED_FIELDS)
    peers.check_names_no_peer(fields)
    edits.check_router_keeps(fields, route, path)

    changes = edits.for_usage(fields, route, path) | edits.for_privacy(fields, route, path, client, config)
    max_tokens: int | None = 0
    if path in GENERATING_PATHS:
        salt = changes.get(edits.CACHE_SALT) or bytes(fields.get(edits.CACHE_SALT, b""))
        prompt = prompts.of_fields(fields, msgspec.json.encode(inference.name) + salt)
        meter.results = _results(fields)
        max_tokens = _max_tokens(fields, meter.results)
    else:
        prompt = prompts.of_size(body)

    inference.ticket.prompt = prompt
    inference = replace(inference, streamed=edits.is_streamed(fields), edits=changes)
    if path != stored.PATH:
        return Intake(inference, route, fields, max_tokens)
    in_background = fields.get("background", edits.NULL) not in edits.UNSET
    return Intake(inference, route, fields, max_tokens, _previous_response(fields), in_background)


def _of_form(request: web.BaseRequest, body: bytearray, config: Config, meter: Meter) -> Intake:
    content_type = request.headers.get("Content-Type", "")
    parts = forms.parts_of(body, content_type)
    inference, route = _routed(request, forms.model_of(body, parts), body, config, meter)
    for name in parts.keys() & {*peers.FIELDS, "lora_path"}:
        raise Refusal(400, "forbidden_field", f"`{name}` cannot be sent in a form. Remove it.", name)

    inference.ticket.prompt = Prompt(len(body) // AUDIO_BYTES_PER_TOKEN + 1)
    headers = {**inference.headers, "Content-Type": content_type}
    return Intake(replace(inference, headers=headers, model_in_form=parts["model"]), route, {})


def _routed(
    request: web.BaseRequest, asked_as: str, body: bytearray, config: Config, meter: Meter
) -> tuple[Inference, Route]:
    name = config.resolve(meter.key, asked_as)
    route = config.route(name)
    meter.model = name
    adapters.check_path(route, request.path)

    ticket = Ticket(meter.key, Prompt(0), time.time())
    headers = _headers(request, route, config, meter.request_id)
    alias = asked_as if asked_as != name else None
    return Inference(request.path, name, headers, body, ticket, alias), route


def _headers(request: web.BaseRequest, route: Route, config: Config, request_id: str) -> dict[str, str]:
    passed = PASSED_HEADERS + config.wording.routing_headers
    headers = {name: value for name in passed if (value := request.headers.get(name)) and value.isascii()}
    # Such a router goes by a session's header first, by the request's id next, and only then by the body.
    if not route.hashes_request_id or headers.keys() & SESSION_HEADERS:
        headers[request_log.HEADER] = request_id
    return headers | {"Content-Type": "application/json"}


def _results(fields: Mapping[str, Raw]) -> int:
    choices = _number(fields, "n_cmpl") or _number(fields, "n") or 1
    prompt = memoryview(fields.get("prompt", edits.NULL))
    if prompt[0] != ord("["):
        return choices
    further = itertools.islice(NEXT_PROMPT.finditer(prompt), MOST_PROMPTS)
    return choices * (1 + sum(1 for _ in further))


def _max_tokens(fields: Mapping[str, Raw], results: int) -> int | None:
    """The highest, since engines differ on which field counts."""
    lengths = [length for name in LENGTH_FIELDS if (length := _number(fields, name)) is not None]
    if not lengths:
        return None
    return max(lengths) * results


def _number(fields: Mapping[str, Raw], name: str) -> int | None:
    if name in fields and LENGTH.fullmatch(memoryview(fields[name])):
        return int(bytes(fields[name]))
    return None


def _previous_response(fields: Mapping[str, Raw]) -> str | None:
    given = fields.get("previous_response_id", edits.NULL)
    if given in edits.UNSET:
        return None
    found = RESPONSE_ID.fullmatch(memoryview(given))
    if not found:  # With an escape in it, the engine could find a response that we have not checked.
        raise Refusal(400, "invalid_body", "`previous_response_id` is not a response's id.", "previous_response_id")
    return found[1].decode()
