"""Reads a request's body within the limits, and finds or replaces its `model`."""

import asyncio
import itertools
from collections.abc import Sequence

import msgspec
from aiohttp import web

from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.room import Claim

MAX_FIELDS = 1000
MAX_FIELD_NAME_LENGTH = 256

Pieces = Sequence[bytes | memoryview]
"""A body to be sent. Its large pieces are views of the client's, so it takes no memory that the limits do not count."""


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


def with_model(body: bytearray, name: str | None) -> Pieces:
    """The body with `name`, if there is one, as its `model`. The other values are neither built nor copied."""
    if name is None:
        return [memoryview(body)]
    seen = itertools.count()

    def counted(_: type, key: str) -> _FieldName:
        if next(seen) >= MAX_FIELDS:
            raise Refusal(400, "invalid_body", f"The body has more than {MAX_FIELDS} fields.")
        if len(key) > MAX_FIELD_NAME_LENGTH:
            raise Refusal(400, "invalid_body", f"A field's name is longer than {MAX_FIELD_NAME_LENGTH} characters.")
        return _FieldName(key)

    try:
        fields = msgspec.json.decode(body, type=dict[_FieldName, msgspec.Raw], dec_hook=counted)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    pieces: list[bytes | memoryview] = []
    for key, value in fields.items():
        separator = b"," if pieces else b"{"
        pieces.append(separator + msgspec.json.encode(str(key)) + b":")
        pieces.append(msgspec.json.encode(name) if key == "model" else memoryview(value))
    return [*pieces, b"}"]
