"""The text by which a request is expected to find its prefix in a cache. It is cut from the body, and not parsed."""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Raw

from workerpool.endpoint.choosing.prefixes import BYTES_PER_TOKEN, Prompt, prompt_of

# In the order in which chat templates put them.
FIELDS = ("tools", "system", "instructions", "messages", "input", "prompt")
# Clients move the first with each turn, and Claude Code rewrites the second, which engines drop.
CACHE_MARK = re.compile(rb'"cache_control": ?\{[^{}]{0,256}\},? ?')
BILLING_LINE = re.compile(rb'x-anthropic-billing-header:[^"]{0,512}')
# An image takes about this many tokens, whatever its size in bytes.
MEDIA_TOKENS = 1000
MEDIA = (re.compile(rb';base64,[^"]{4096,}'), re.compile(rb'"data": ?"[^" ]{4096,}'))
# No context is longer, and a body must not take twice its size in memory.
LONGEST_TEXT_BYTES = 4 * 2**20


def of_fields(fields: Mapping[str, Raw], seed: bytes) -> Prompt:
    text = _text(memoryview(fields[name]) for name in FIELDS if name in fields)
    return prompt_of(_without_marks(text), seed)


def of_size(body: bytes | bytearray) -> Prompt:
    """For a route at which nothing is generated, and no later request builds on this one."""
    return Prompt(sum(map(len, _without_media(memoryview(body)))) // BYTES_PER_TOKEN + 1)


def _text(values: Iterable[memoryview]) -> bytes:
    pieces = []
    room = LONGEST_TEXT_BYTES
    for piece in itertools.chain.from_iterable(map(_without_media, values)):
        pieces.append(piece[:room])
        room -= len(pieces[-1])
    return b"".join(pieces)


def _without_marks(text: bytes) -> bytes:
    if b"cache_control" not in text:
        return text
    first, *others = CACHE_MARK.split(BILLING_LINE.sub(b"", text))
    pieces = [first]
    for piece in others:
        if piece.startswith(b"}"):  # The mark was its object's last field.
            pieces[-1] = pieces[-1].rstrip(b", ")
        pieces.append(piece)
    return b"".join(pieces)


def _without_media(value: memoryview) -> Iterator[bytes | memoryview]:
    """Each piece of media is replaced with as many bytes as its tokens would take, made from its checksum."""
    done = 0
    for start, end in sorted(found.span() for pattern in MEDIA for found in pattern.finditer(value)):
        if start >= done:
            yield value[done:start]
            yield zlib.crc32(value[start:end]).to_bytes(BYTES_PER_TOKEN) * MEDIA_TOKENS
            done = end
    yield value[done:]
