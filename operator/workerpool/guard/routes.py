"""The routes that may be open to callers without the pool's key. Every other route counts as an admin route."""

import re
from collections.abc import Iterable

# A route is a method and a path, which must match byte for byte. `*` stands for one segment, such as an id.
INFERENCE = (
    *("POST /v1/chat/completions", "POST /v1/completions", "POST /v1/embeddings"),
    *("POST /v1/responses", "GET /v1/responses/*", "POST /v1/responses/*/cancel"),
    *("POST /v1/messages", "POST /v1/messages/count_tokens"),
    *("POST /v1/audio/transcriptions", "POST /v1/audio/translations", "GET /v1/realtime"),
    *("GET /v1/models", "GET /v1/models/*", "GET /v1/models/*/*"),
    *("POST /v2/rerank", "POST /pooling"),
    *(f"POST {v}/{name}" for v in ("", "/v1") for name in ("rerank", "score", "classify", "tokenize", "detokenize")),
)
# It has nothing that a server would decode or resolve: no escape, and no leading dot.
SEGMENT = rb"[A-Za-z0-9_][A-Za-z0-9_.:-]*"


class Routes:
    def __init__(self, routes: Iterable[str]) -> None:
        patterns = []
        for route in routes:
            method, _, path = route.encode().partition(b" ")
            segments = [SEGMENT if segment == b"*" else re.escape(segment) for segment in path.split(b"/")]
            patterns.append(b"(?:%b) %b" % (_methods(method), b"/".join(segments)))
        self._pattern = re.compile(b"|".join(patterns))

    def include(self, method: bytes, path: bytes) -> bool:
        return bool(self._pattern.fullmatch(b"%b %b" % (method, path)))


def _methods(method: bytes) -> bytes:
    """A browser asks with OPTIONS before it calls."""
    if method == b"GET":
        return b"GET|HEAD|OPTIONS"
    return re.escape(method) + b"|OPTIONS"
