"""Keeps an adapter's internal name between the endpoint and the engines."""

import json
import re

from workerpool.api.endpoint_table import Route
from workerpool.endpoint import usage
from workerpool.endpoint.errors import Refusal

# How engines say that they lack an adapter: vLLM with 404, and SGLang with 400. A router may wrap either in an error of
# its own, with another status.
NOT_LOADED = (
    "The model `{}` does not exist",
    "Got LoRA adapter that has never been loaded: {}",
    "The following requested LoRA adapters are not loaded: {}",
    "LoRA adapter '{}' was requested, but LoRA is not enabled",
)
# SGLang accepts an adapter's name on these routes, and answers with the base model.
SGLANG_IGNORES_ADAPTER = ("/responses", "/rerank", "/classify")


def check_path(route: Route, path: str) -> None:
    """Only SGLang is sent `base:adapter`, since an adapter's own name cannot have a colon."""
    if ":" in (route.send_as or "") and path.endswith(SGLANG_IGNORES_ADAPTER):
        message = f"SGLang applies no adapter at {path}. Use /v1/chat/completions, or ask for the base model."
        raise Refusal(400, "invalid_model", message, "model")


def is_unknown(send_as: str, status: int, beginning: bytes) -> bool:
    """Whether a reply that begins so says that the engine lacks this adapter."""
    if status < 400 and not usage.has_error_event(beginning):
        return False
    text = beginning.decode(errors="replace")
    spellings = {send_as, send_as.rpartition(":")[2]}  # SGLang is sent `base:adapter`, and names only the adapter.
    return any(message.format(name) in text for message in NOT_LOADED for name in spellings)


class Renamer:
    """Puts the name that the client sent back into a reply's `model` fields, wherever its chunks were cut."""

    def __init__(self, send_as: str, name: str) -> None:
        spellings = {json.dumps(send_as, ensure_ascii=escaped).encode() for escaped in (True, False)}
        # Inside a JSON string the quotes would be escaped, so a model's output cannot match.
        self._field = re.compile(b'"model": ?(?:%b)' % b"|".join(map(re.escape, spellings)))
        self._longest = len(b'"model": ') + max(map(len, spellings))
        self._replacement = b'"model":' + json.dumps(name).encode().replace(b"\\", b"\\\\")
        self.rest = b""
        """What has been kept back, since it may be the start of such a field. It goes out at the reply's end."""

    def rename(self, chunk: bytes) -> bytes:
        data = self._field.sub(self._replacement, self.rest + chunk)
        # No field spans lines, so a stream's whole events are never kept back.
        cut = max(data.rfind(b"\n") + 1, len(data) - self._longest)
        self.rest = data[cut:]
        return data[:cut]
