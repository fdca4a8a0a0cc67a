"""Reads what a reply says of itself: how many tokens it took, and whether it failed after its status was sent."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# Inside a JSON string the quotes would be escaped, so a model's output cannot match any of these.
# llama.cpp ends every stream with `timings`, whether or not it was asked for `usage`.
COUNTS = (re.compile(rb'"usage"\s*:\s*(?=\{)'), re.compile(rb'"timings"\s*:\s*(?=\{)'))
LONGEST_COUNTS_BYTES = 2048
# Each begins with fixed text, which makes the search many times faster than one pattern for all.
ERRORS = (
    re.compile(rb'\ndata: ?\{\s*"error"\s*:\s*["{]'),  # chat and completions, and llama.cpp's Responses
    re.compile(rb"\nevent: ?(?:error|response\.failed)\r?\n"),  # Messages, and SGLang's Responses
    re.compile(rb'"finish_reason": ?"(?:abort|error)"'),  # The engine dropped the request.
    re.compile(rb'"status": ?"(?:failed|cancelled)"'),  # the same in Responses
)
# vLLM has no error event for Responses, and leaves such a stream without its last event.
FIRST_EVENT = re.compile(rb"event: ?(?:response\.created|message_start)\b")
LAST_EVENT = re.compile(rb"\nevent: ?(?:response\.completed|response\.incomplete|message_stop)\b")
DONE = re.compile(rb"\ndata: ?\[DONE\]")
OVERLAP_BYTES = 64  # A chunk can end in the middle of any of these.
USAGE_EVENT = re.compile(rb'^data:(?=.*"choices": ?\[\])(?=.*"usage": ?\{).*\n(?:\r?\n)?', re.MULTILINE)
LONGEST_USAGE_EVENT_BYTES = 16 * 1024


class Usage(NamedTuple):
    prompt: int = 0  # with those that were cached
    cached: int = 0
    completion: int = 0
    estimated: bool = False


class Reading:
    """Follows one reply. It may be spared whole events that hold only a token, if they are counted in `events`."""

    def __init__(self, can_report_failure: bool = True) -> None:
        self.events = 0
        self._can_report_failure = can_report_failure
        self._tail = b""
        self._tokens: dict[str, int] = {}
        self._counts_one_result = False
        self._has_error = self._awaits_last_event = self._ended = self._had_last_event = False

    def add(self, chunk: bytes) -> None:
        if not self._tail:
            self._tail = b"\n"
            self._awaits_last_event = bool(FIRST_EVENT.match(chunk))
        self.events += chunk.count(b"\n\n")
        recent = self._tail[-OVERLAP_BYTES:] + chunk
        if self._can_report_failure and not self._has_error:
            self._has_error = has_error_event(recent)
        if (LAST_EVENT if self._awaits_last_event else DONE).search(recent):
            self._awaits_last_event = False
            self._had_last_event = True

        text = self._tail + chunk
        _add_tokens(self._tokens, text)
        self._counts_one_result |= b'"timings"' in text
        self._tail = b"\n" if chunk.endswith(b"\n\n") else text[-LONGEST_COUNTS_BYTES:]

    def end(self) -> None:
        """The engine has sent all that it will. This is not called when the client leaves first."""
        self._ended = True

    @property
    def failed(self) -> bool:
        return self._has_error or (self._ended and self._awaits_last_event)

    def tokens(self) -> dict[str, int]:
        return self._tokens

    def usage(self, estimated_prompt: int, results: int = 1) -> Usage:
        """What the engine has counted. Where it has not come to say so, each event stands for a token."""
        prompt, uncached, completion = (self._tokens.get(kind, 0) for kind in ("prompt", "uncached", "completion"))
        reported = Usage(prompt, prompt - uncached, completion)
        if results > 1 and self._counts_one_result:  # llama.cpp does not add up several choices or prompts.
            return Usage(max(prompt, estimated_prompt), reported.cached, completion * results, estimated=True)

        is_over = self._had_last_event or (self._ended and not self._awaits_last_event)
        if is_over and reported.prompt:
            return reported
        completion = max(reported.completion, self.events)
        return Usage(reported.prompt or estimated_prompt, reported.cached, completion, estimated=True)


class UsageRemover:
    """Takes the event with the usage out of a stream whose client did not ask for it."""

    def __init__(self) -> None:
        self.rest = b""
        """An unfinished line, which may turn out to be that event. It goes out at the reply's end."""

    def filter(self, chunk: bytes) -> bytes:
        data = self.rest + chunk
        cut = data.rfind(b"\n") + 1
        if len(data) - cut > LONGEST_USAGE_EVENT_BYTES:
            cut = len(data)
        self.rest = data[cut:]
        return USAGE_EVENT.sub(b"", data[:cut])


def has_error_event(data: bytes) -> bool:
    lines = b"\n" + data
    return any(pattern.search(lines) for pattern in ERRORS)


def _add_tokens(found: dict[str, int], text: bytes) -> None:
    """The highest counts, since Messages gives them in two events.

    A reply can also hold JSON that its client chose, such as tools, and that can then only raise the bill.
    """
    for counts in _counts_in(text):
        for kind, count in _by_kind(counts).items():
            if count > found.get(kind, 0):
                found[kind] = count


def _counts_in(text: bytes) -> Iterator[Mapping[str, Any]]:
    for pattern in COUNTS:
        for match in pattern.finditer(text):
            following = text[match.end() : match.end() + LONGEST_COUNTS_BYTES].decode(errors="replace")
            try:
                yield json.JSONDecoder().raw_decode(following)[0]
            except (ValueError, RecursionError):  # The next chunk may have the rest of it.
                continue


def _by_kind(counts: Mapping[str, Any]) -> dict[str, int]:
    def number(*path: str) -> int:
        value: Any = counts
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, int) and 0 < value < 2**32 else 0

    # Messages and llama.cpp's timings leave the cached tokens out of the prompt's.
    apart = number("cache_read_input_tokens") + number("cache_n")
    prompt = number("prompt_tokens") or number("input_tokens") or number("prompt_n")
    completion = number("completion_tokens") or number("output_tokens") or number("predicted_n")
    within = number("prompt_tokens_details", "cached_tokens") or number("input_tokens_details", "cached_tokens")
    if not prompt and not completion:  # Reranking has only a total.
        prompt = number("total_tokens")
    prompt += apart + number("cache_creation_input_tokens")
    return {"prompt": prompt, "uncached": prompt - (apart or within), "completion": completion}
