"""Tells from a request's body which conversation it belongs to, so that replicas agree without asking each other.

Each turn repeats the turns before it, so a conversation is known by its opening: everything up to the first answer.
Many conversations can share that too, as with a greeting or a prompt of worked examples. The requests of one
conversation only ever grow, so an opening under which they do not is taken as shared, and a longer one is used.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw

from workerpool.endpoint.recent import Recent

# Retries and edits do not grow a conversation either, so a few are allowed.
SHARED_AFTER_REPEATS = 5
MAX_MESSAGES = 128
MAX_BLOCKS = 16
# A plain prompt has no turns, so it is cut at lengths that grow by this many bytes or by an eighth.
TEXT_STEP_BYTES = 256
INSTRUCTING_ROLES = (Raw(b'"system"'), Raw(b'"developer"'))
ASSISTANT = Raw(b'"assistant"')
NOTHING = Raw(b"")


@dataclass(frozen=True)
class Turn:
    conversation: bytes | None
    """Nothing if all of the request is shared with others."""
    shared_prefix: bytes
    """Stands for what it has in common with other conversations, such as a system prompt."""
    follows_answer: bool
    """Whether the conversation has had an answer, which may be in an engine's cache."""
    names_stored_response: bool
    new_bytes: int
    """The size of the last answer and of what follows it, which is what an engine with a cache has left to read."""


# Raw values point into the body, and arrays are read only so far, so no body costs more memory than a small one.
class _Request(msgspec.Struct):
    tools: Raw = NOTHING
    system: Raw = NOTHING
    instructions: Raw = NOTHING
    messages: Raw = NOTHING
    input: Raw = NOTHING
    prompt: Raw = NOTHING
    previous_response_id: Raw = NOTHING


class _Part(msgspec.Struct):
    """A message, or a block of its content. Clients move `cache_control` with each turn, so that is not read."""

    role: Raw = NOTHING
    content: Raw = NOTHING
    text: Raw = NOTHING
    image_url: Raw = NOTHING
    source: Raw = NOTHING
    output: Raw = NOTHING


def _first_parts(count: int) -> msgspec.json.Decoder[Any]:
    fields: Any = [(f"part{index}", _Part | None, None) for index in range(count)]
    return msgspec.json.Decoder(msgspec.defstruct("Parts", fields, array_like=True))


MESSAGES = _first_parts(MAX_MESSAGES)
BLOCKS = _first_parts(MAX_BLOCKS)


@dataclass(frozen=True)
class _Opening:
    digest: bytes
    answered: bool = False


@dataclass
class _History:
    last_size: int = 0
    repeats: int = 0


class Conversations:
    """The openings that one replica has seen for one release."""

    def __init__(self, release: str) -> None:
        self._release = release
        self._openings = Recent(_History)

    def turn_of(self, name: str, body: bytes | bytearray) -> Turn:
        try:
            request = msgspec.json.decode(body, type=_Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            request = _Request()
        stored = _begins_with(request.previous_response_id, b'"')
        messages = _parts(MESSAGES, request.messages or request.input)
        new_bytes = _bytes_from_last_answer(messages)

        # With the release in it, no conversation is given to every canary.
        openings = _openings(f"{self._release}/{name}".encode(), request, messages)
        shared = next(openings).digest
        for opening in openings:
            if not self._is_shared(opening.digest, len(body)):
                if self._openings[opening.digest].repeats:
                    self._watch(openings, len(body))
                return Turn(opening.digest, shared, opening.answered, stored, new_bytes)
            shared = opening.digest
        return Turn(None, shared, False, stored, new_bytes)

    def _watch(self, longer: Iterator[_Opening], size: int) -> None:
        """An opening that may be shared is followed by others that may be, and all are best found out at once.

        Each step to a longer one can move a conversation to the other revision, which has not cached it.
        """
        for opening in longer:
            self._is_shared(opening.digest, size)

    def _is_shared(self, opening: bytes, size: int) -> bool:
        history = self._openings[opening]
        if size <= history.last_size:
            history.repeats += 1
        history.last_size = size
        return history.repeats >= SHARED_AFTER_REPEATS


def _bytes_from_last_answer(messages: list[_Part]) -> int:
    size = 0
    for message in reversed(messages):
        if message.role in INSTRUCTING_ROLES:
            break
        size += len(message.content or message.output)
        if _is_answer(message):
            break
    return size


def _is_answer(message: _Part) -> bool:
    """Responses gives the model's calls and reasoning no role, nor the results of the calls."""
    return message.role == ASSISTANT or not (message.role or message.output)


def _openings(seed: bytes, request: _Request, messages: list[_Part]) -> Iterator[_Opening]:
    """First the instructions alone, and then ever longer beginnings of the request."""
    digest = hashlib.blake2b(seed, digest_size=16)
    for instructions in (request.tools, request.system, request.instructions):
        if instructions:
            _add_content(digest, instructions)
    while messages and messages[0].role in INSTRUCTING_ROLES:
        _add_content(digest, messages.pop(0).content)
    yield _Opening(digest.digest())
    if messages:
        yield from _openings_of_chat(digest, messages)
    else:
        yield from _openings_of_text(digest, memoryview(request.prompt or request.messages or request.input))


def _openings_of_chat(digest: hashlib.blake2b, messages: list[_Part]) -> Iterator[_Opening]:
    asked = False
    for message in messages:
        is_answer = _is_answer(message)
        if asked and is_answer:
            yield _Opening(digest.digest(), answered=True)
        asked = not is_answer
        _add_content(digest, message.content or message.output)
    if asked and len(messages) < MAX_MESSAGES:
        yield _Opening(digest.digest())


def _openings_of_text(digest: hashlib.blake2b, text: memoryview) -> Iterator[_Opening]:
    start = 0
    while start < len(text):
        end = start + max(TEXT_STEP_BYTES, start // 8)
        digest.update(text[start:end])
        yield _Opening(digest.digest())
        start = end


def _add_content(digest: hashlib.blake2b, content: Raw) -> None:
    """A string counts the same as one block with that text, since clients turn one into the other."""
    blocks = _parts(BLOCKS, content)
    if not blocks:
        digest.update(content)
    for block in blocks:
        digest.update(block.text or block.image_url or block.source or block.content)


def _parts(decoder: msgspec.json.Decoder[Any], array: Raw) -> list[_Part]:
    if not _begins_with(array, b"["):
        return []
    try:
        parts = msgspec.structs.astuple(decoder.decode(array))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # such as a list of texts or of tokens
        return []
    return list(filter(None, parts))


def _begins_with(value: Raw, character: bytes) -> bool:
    return memoryview(value)[:1] == character
