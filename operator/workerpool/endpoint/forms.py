"""Finds the `model` of a form, in which clients upload audio. The file is not copied or looked at."""

from collections.abc import Iterator
from email.message import Message
from email.parser import BytesHeaderParser

from workerpool.endpoint.errors import Refusal

PATHS = frozenset({"/v1/audio/transcriptions", "/v1/audio/translations"})
MAX_PARTS = 100
MAX_PART_HEAD_BYTES = 4096
MAX_NAME_BYTES = 1024


def parts_of(body: bytearray, content_type: str) -> dict[str, slice]:
    """Where the value of each field lies. Parsers differ on which of two counts, so `model` may come only once."""
    try:
        found = list(_parts(body, _boundary(content_type)))
    except (TypeError, ValueError, LookupError):  # The standard library's parser of parameters raises these.
        raise _malformed("a header's parameters cannot be read") from None

    parts: dict[str, slice] = {}
    for name, value in found:
        if name == "model" and name in parts:
            raise Refusal(400, "invalid_model", "The form has more than one `model`.", "model")
        parts[name] = value
    return parts


def model_of(body: bytearray, parts: dict[str, slice]) -> str:
    place = parts.get("model")
    if not place or place.stop - place.start > MAX_NAME_BYTES:
        raise Refusal(400, "invalid_model", "The form must have a field `model` with a model's name.", "model")
    return body[place].decode(errors="replace")


def _boundary(content_type: str) -> bytes:
    header = Message()
    header["Content-Type"] = content_type if content_type.isascii() else ""
    boundary = header.get_boundary()
    has_two = content_type.lower().count("boundary=") > 1
    if header.get_content_type() != "multipart/form-data" or not boundary or has_two:
        raise _malformed("its Content-Type is not multipart/form-data with one boundary")
    return boundary.encode(errors="replace")


def _parts(body: bytearray, boundary: bytes) -> Iterator[tuple[str, slice]]:
    delimiter = b"\r\n--" + boundary
    first = body.find(delimiter[2:])
    if first < 0:
        raise _malformed("it lacks its boundary")

    start = first + len(delimiter) - 2
    for _ in range(MAX_PARTS):
        if body.startswith(b"--", start):
            if body.find(delimiter, start) >= 0:
                raise _malformed("it goes on after its last boundary")
            return
        head_end = body.find(b"\r\n\r\n", start, start + MAX_PART_HEAD_BYTES)
        end = body.find(delimiter, start)
        if not body.startswith(b"\r\n", start) or not 0 <= head_end <= end - 4:
            raise _malformed("a part is cut short")
        yield _name(bytes(body[start + 2 : head_end])), slice(head_end + 4, end)
        start = end + len(delimiter)
    raise _malformed(f"it has {MAX_PARTS} parts or more")


def _name(head: bytes) -> str:
    headers = BytesHeaderParser().parsebytes(head)
    parameters = headers.get_params([], header="Content-Disposition")
    names = [value for key, value in parameters if key == "name"]
    if len(names) != 1 or not isinstance(names[0], str) or len(headers.get_all("Content-Disposition", [])) != 1:
        raise _malformed("a part has no single plain name")
    return names[0]


def _malformed(cause: str) -> Refusal:
    return Refusal(400, "invalid_body", f"The body must be a form with an audio file, but {cause}.")
