"""Reads a request's body within the limits, and finds or replaces its fields."""

import asyncio
import itertools
from collections.abc import Collection, Mapping

import msgspec
from aiohttp import web

from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.room import Claim
from workerpool.endpoint.upstream import Pieces

MAX_FIELDS = 1000
MAX_FIELD_NAME_LENGTH = 256


async def read_body(request: web.BaseRequest, limits: Limits, claim: Claim) -> bytearray:
    """It claims the bytes that have arrived, since a client may announce a length and never send it."""
    encoding = request.headers.get("Content-Encoding", "").lower()
    if encoding not in ("", "identity"):
        message = f"The body has the Content-Encoding `{encoding[:64]}`. Send it uncompressed."
        raise Refusal(415, "unsupported_encoding", message)
    _check_size(request.content_length or 0, limits)
    body = bytearray()
    while not request.content.at_eof():
        chunk = await _next_chunk(request, limits)
        _check_size(len(body) + len(chunk), limits)
        claim.grow(len(chunk))
        body += chunk
    return body


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise Refusal(413, "request_too_large", f"The body is over {limits.max_body_bytes} bytes.")


async def _next_chunk(request: web.BaseRequest, limits: Limits) -> bytes:
    try:
        async with asyncio.timeout(limits.stall_seconds):
            return await request.content.readany()
    except TimeoutError:
        message = f"No more of the body arrived for {limits.stall_seconds} seconds."
        raise Refusal(408, "request_timeout", message) from None
    except web.RequestPayloadError:
        raise Refusal(400, "invalid_body", "The body's transfer encoding is broken.") from None


# msgspec checks the syntax of the other fields without building them, so a body costs no more memory than its size.
class _Named(msgspec.Struct):
    model: str


class _Occurrence:
    """msgspec calls the decoder's hook for each value of this type, and so for each key called `model`."""


class _Counted(msgspec.Struct):
    model: _Occurrence


def model_of(body: bytearray) -> str:
    seen = itertools.count()

    def only_once(_: type, __: object) -> _Occurrence:
        if next(seen):  # Parsers differ on which of two counts, so the engine might read another model than we did.
            raise Refusal(400, "invalid_model", "The body has more than one `model`.", "model")
        return _Occurrence()

    try:
        name = msgspec.json.decode(body, type=_Named).model
        msgspec.json.decode(body, type=_Counted, dec_hook=only_once)
    except msgspec.ValidationError as error:
        message = f"The body must be a JSON object with a string `model`: {error}."
        raise Refusal(400, "invalid_model", message, "model") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    return name


class _WithoutAdapter(msgspec.Struct):
    lora_path: None = None


def check_names_no_adapter(body: bytearray) -> None:
    """SGLang takes an adapter's internal name from this field, and loads that adapter again even if it was removed."""
    try:
        msgspec.json.decode(body, type=_WithoutAdapter)
    except msgspec.ValidationError:
        message = "`lora_path` cannot be used with this model. Send the adapter's name as `model`."
        raise Refusal(400, "invalid_model", message, "lora_path") from None


class _FieldName(str):
    """msgspec calls the decoder's hook for each of these, so they can be counted before many are built."""


def fields_of(body: bytes | bytearray | msgspec.Raw, only_once: Collection[str] = ()) -> dict[str, msgspec.Raw]:
    """An object's values, which are neither built nor copied. Parsers differ on which of two equal keys counts."""
    seen: list[str] = []

    def counted(_: type, key: str) -> _FieldName:
        if len(seen) >= MAX_FIELDS:
            raise Refusal(400, "invalid_body", f"The body has more than {MAX_FIELDS} fields.")
        if len(key) > MAX_FIELD_NAME_LENGTH:
            raise Refusal(400, "invalid_body", f"A field's name is longer than {MAX_FIELD_NAME_LENGTH} characters.")
        if key in only_once and key in seen:
            raise Refusal(400, "invalid_body", f"The body has more than one `{key}`.", key)
        seen.append(key)
        return _FieldName(key)

    try:
        fields = msgspec.json.decode(body, type=dict[_FieldName, msgspec.Raw], dec_hook=counted)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    return {str(key): value for key, value in fields.items()}


def as_object(values: Mapping[str, Pieces]) -> Pieces:
    pieces: list[bytes | memoryview] = []
    for key, value in values.items():
        separator = b"," if pieces else b"{"
        pieces += [separator + msgspec.json.encode(key) + b":", *value]
    return [*pieces, b"}"]


def with_fields(body: bytearray, changes: Mapping[str, bytes]) -> Pieces:
    """The body with these fields set. Their values are JSON."""
    if not changes:
        return [memoryview(body)]
    values: dict[str, Pieces] = {key: [memoryview(value)] for key, value in fields_of(body).items()}
    return as_object(values | {key: [value] for key, value in changes.items()})
