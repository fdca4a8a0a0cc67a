"""Reads what a reply says of itself: how many tokens it took, and whether it failed after its status was sent."""

import json
import re

# Engines put `usage` at the end of a reply, so nothing before this many last bytes is looked at.
TAIL_BYTES = 4096
# Chat and completions use the first name, and the responses and messages APIs the second.
TOKEN_FIELDS = {"prompt": ("prompt_tokens", "input_tokens"), "completion": ("completion_tokens", "output_tokens")}
# Inside a JSON string the quotes would be escaped, so a model's output cannot match any of these.
USAGE = re.compile(r'"usage"\s*:\s*(?=\{)')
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
OVERLAP_BYTES = 64  # A chunk can end in the middle of any of these.


class Reading:
    """Follows one reply. Responses repeats the request's tools in its last event, so the tail is not enough."""

    def __init__(self, can_report_failure: bool = True) -> None:
        self._can_report_failure = can_report_failure
        self._tail = b""
        self._has_error = self._awaits_last_event = self._ended = False

    def add(self, chunk: bytes) -> None:
        if not self._tail:
            self._tail = b"\n"
            self._awaits_last_event = bool(FIRST_EVENT.match(chunk))
        recent = self._tail[-OVERLAP_BYTES:] + chunk
        if self._can_report_failure and not self._has_error:
            self._has_error = has_error_event(recent)
        if self._awaits_last_event and LAST_EVENT.search(recent):
            self._awaits_last_event = False
        self._tail = (self._tail + chunk)[-TAIL_BYTES:]

    def end(self) -> None:
        """The engine has sent all that it will. This is not called when the client leaves first."""
        self._ended = True

    @property
    def failed(self) -> bool:
        return self._has_error or (self._ended and self._awaits_last_event)

    def tokens(self) -> dict[str, int]:
        return tokens(self._tail)


def tokens(tail: bytes) -> dict[str, int]:
    text = tail.decode(errors="replace")
    starts = [match.end() for match in USAGE.finditer(text)]
    try:
        usage = json.JSONDecoder().raw_decode(text, starts[-1])[0] if starts else {}
    except (ValueError, RecursionError):
        return {}
    counts = ((kind, usage.get(field)) for kind, fields in TOKEN_FIELDS.items() for field in fields)
    return {kind: count for kind, count in counts if isinstance(count, int) and 0 < count < 2**32}


def has_error_event(data: bytes) -> bool:
    lines = b"\n" + data
    return any(pattern.search(lines) for pattern in ERRORS)
