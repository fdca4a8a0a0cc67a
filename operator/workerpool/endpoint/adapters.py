"""Keeps an adapter's internal name between the endpoint and the engines. An alias is put back in the same way."""

import json
import re

from workerpool.api.endpoint_table import Route, Wording
from workerpool.endpoint import usage
from workerpool.endpoint.errors import Refusal


def check_path(route: Route, path: str) -> None:
    if route.send_as and path.endswith(route.ignores_adapter_at):
        message = f"The engines apply no adapter at {path}. Use /v1/chat/completions, or ask for the base model."
        raise Refusal(400, "invalid_model", message, "model")


def is_unknown(send_as: str, status: int, beginning: bytes, wording: Wording) -> bool:
    """Whether a reply that begins so says that the engine lacks this adapter.

    A router may wrap the engine's words in an error of its own, with another status.
    """
    if status < 400 and not usage.has_error_event(beginning):
        return False
    text = beginning.decode(errors="replace")
    spellings = {send_as, send_as.rpartition(":")[2]}  # An engine that is sent `base:adapter` names only the adapter.
    return any(message.replace("{}", name) in text for message in wording.lacks_adapter for name in spellings)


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

    def filter(self, chunk: bytes) -> bytes:
        data = self._field.sub(self._replacement, self.rest + chunk)
        # No field spans lines, so a stream's whole events are never kept back.
        cut = max(data.rfind(b"\n") + 1, len(data) - self._longest)
        self.rest = data[cut:]
        return data[:cut]
