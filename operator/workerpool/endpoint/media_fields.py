"""Finds the strings of a body that an engine would fetch as a URL or open as a file.

Engines load media only from the *parts* of a request: the objects that are reached from one of a few top-level fields
through arrays, `content` and `output`. So text, tools' schemas and the arguments of their calls are never looked at.
The body is scanned, not built. That makes no objects, gives each string's place, and sees both of two equal keys.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import msgspec
from msgspec import Raw

from workerpool.endpoint.errors import Refusal

MAX_TOKENS = 100_000  # strings and brackets in one body, which take the event loop about 0.15 s
MAX_URL_BYTES = 16 * 1024
LONGEST_KEY_BYTES = 128  # Any key below is shorter, even with each of its letters escaped.


class Holds(Enum):
    PARTS = auto()
    MEDIA = auto()  # a URL or a path, or an object with one
    SOURCE = auto()  # the same in Anthropic's API, in which a plain string is only a citation
    BASE64 = auto()  # llama.cpp fetches or opens this too, if it looks like a URL.
    OTHER = auto()


TOP_LEVEL = {
    **dict.fromkeys(("messages", "input", "system", "previous_input_messages"), Holds.PARTS),
    **dict.fromkeys(("query", "queries", "documents", "items", "data_1", "data_2", "text_1", "text_2"), Holds.PARTS),
    **dict.fromkeys(("image_data", "video_data", "audio_data"), Holds.MEDIA),  # SGLang's /classify
}
MEMBERS = {
    Holds.PARTS: {
        **dict.fromkeys(("content", "output"), Holds.PARTS),
        **dict.fromkeys(("image_url", "video_url", "audio_url", "file_url"), Holds.MEDIA),
        **dict.fromkeys(("image", "video", "image_pil", "input_audio", "input_video"), Holds.MEDIA),
        "source": Holds.SOURCE,
    },
    Holds.MEDIA: {"url": Holds.MEDIA, "data": Holds.BASE64},
    Holds.SOURCE: {"url": Holds.MEDIA},
}
# A part's key for media begins in one of these ways, or has an escaped letter. Each has a plain start, and so is fast.
SIGNS_OF_MEDIA = (re.compile(rb'"(?:image|video|audio|file_|input_[av]|source")'), re.compile(rb"\\u00[5-7]"))
TOKEN = re.compile(rb'("[^"]*")(\s*:)?|[\[\]{}]')  # a string, which a colon makes a key, or a bracket
ESCAPED_QUOTE = re.compile(rb'\\"')
DATA_URL = re.compile(rb'"(?:data:|")')
BASE64 = re.compile(rb'"(?:[-\w+/=]|\\[/nr]|\\u002[BbFf]|\\u003[Dd]){32}|"[-\w+/=]*"')


class Reference(NamedTuple):
    """A string that is not the media itself."""

    field: str  # at the top level
    path: str  # such as `messages[0].content[1].image_url.url`
    start: int  # where it lies in the field's value, with its quotes
    end: int
    url: str  # empty if it is in a place, or of a kind, that cannot be fetched from


@dataclass(slots=True)
class Container:
    """An object or an array that is open, and the member of it that is being read."""

    holds: Holds
    member: str | int
    member_holds: Holds


def inspected_at(path: str) -> Mapping[str, Holds]:
    if path == "/v1/chat/completions":  # Its `documents` are free-form, and go only into the prompt.
        return {name: holds for name, holds in TOP_LEVEL.items() if name != "documents"}
    return TOP_LEVEL


def references(fields: Mapping[str, Raw], path: str) -> Iterator[Reference]:
    tokens = itertools.count()
    for name, holds in inspected_at(path).items():
        if name not in fields:
            continue
        value = memoryview(fields[name])
        if holds is Holds.MEDIA or any(sign.search(value) for sign in SIGNS_OF_MEDIA):
            yield from _scan(name, value, holds, tokens)


def _scan(field: str, value: memoryview, holds: Holds, tokens: Iterator[int]) -> Iterator[Reference]:
    """The value must be valid JSON."""
    opened = [Container(Holds.OTHER, field, holds)]
    for token in TOKEN.finditer(_without_escaped_quotes(value)):
        if next(tokens) > MAX_TOKENS:
            message = f"With `{field}`, the body has more than {MAX_TOKENS} strings and brackets to search for media."
            raise Refusal(400, "invalid_body", message, field)
        inner = opened[-1]
        start, end = token.span(1)
        if token.lastindex == 2:
            _begin_member(inner, value[start:end])
            continue

        first = value[token.start()]
        if first in b"]}":
            opened.pop()
            continue

        if isinstance(inner.member, int):
            inner.member += 1
        if first == ord("["):
            opened.append(Container(inner.member_holds, -1, inner.member_holds))
        elif first == ord("{"):
            opened.append(Container(inner.member_holds, "", Holds.OTHER))
        elif _is_reference(inner.member_holds, value, start):
            url = _url(value[start:end]) if inner.member_holds is Holds.MEDIA else ""
            yield Reference(field, _path(opened), start, end, url)


def _without_escaped_quotes(value: memoryview) -> bytes | memoryview:
    """Of the same length. A pattern that steps over each escape would be several times slower."""
    if not ESCAPED_QUOTE.search(value):
        return value
    return value.tobytes().replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _begin_member(container: Container, key: memoryview) -> None:
    members = MEMBERS.get(container.holds)
    if not members:
        return
    container.member = _decoded(key) if len(key) <= LONGEST_KEY_BYTES else ""
    container.member_holds = members.get(container.member, Holds.OTHER)


def _is_reference(holds: Holds, value: memoryview, start: int) -> bool:
    if holds is Holds.MEDIA:  # Bare base64 is not taken here: `/etc/passwd` is valid base64, and SGLang would open it.
        return not DATA_URL.match(value, start)
    if holds is Holds.BASE64:
        return not DATA_URL.match(value, start) and not BASE64.match(value, start)
    return False


def _url(string: memoryview) -> str:
    return _decoded(string) if len(string) <= MAX_URL_BYTES else ""


def _decoded(string: memoryview) -> str:
    try:
        return msgspec.json.decode(string, type=str)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None


def _path(opened: list[Container]) -> str:
    steps = (f"[{each.member}]" if isinstance(each.member, int) else f".{each.member}" for each in opened)
    return "".join(steps).removeprefix(".")[:256]
