"""What the operator, the endpoint and a guard tell each other. It needs only the standard library, as the guard does.

Guards of one release read policies from another, so fields are only added.
"""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

LOOPBACK = "127.0.0.1"  # where a guarded program listens
OUTBOUND = "127.0.0.2"  # where a guard takes its program's own calls, at the same port, and adds the pool's key

KEY_HEADER = "X-Workerpool-Key"
# A guard whose program is down resets the connection, and the caller cannot tell whether its request had begun.
# A request with the first header gets 503 with the second instead.
IF_DOWN_HEADER = "X-Workerpool-If-Down"
DOWN_HEADER = "X-Workerpool-Down"
# The endpoint names the model that it means. An address may have passed to another model's engine, whose guard then
# answers as if its program were down.
MODEL_HEADER = "X-Workerpool-Model"

ADMIN_KEY_VARIABLE = "WORKERPOOL_PROGRAM_ADMIN_KEY"
EVERY_ADDRESS = ("0.0.0.0/0", "::/0")


@dataclass(frozen=True)
class AccessPolicy:
    """Who may call a guarded program without the pool's key. By default nobody may, but for health and metrics."""

    anonymous_inference: bool = False
    trusted: tuple[str, ...] = ()  # addresses and CIDRs that may use every route
    peers: tuple[str, ...] = ()  # addresses that may use the ports on which engines call each other
    expects_trusted: bool = False  # whether a pod that has just started may be missing from `trusted`

    def to_json(self) -> str:
        given = {name: value for name, value in asdict(self).items() if value}
        return json.dumps(given, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "AccessPolicy":
        """Raises ValueError for anything but a policy."""
        given = json.loads(text)
        if not isinstance(given, dict):
            raise ValueError("it is not a JSON object")
        values: dict[str, Any] = {}
        for field in fields(cls):
            value = given.get(field.name, field.default)
            if isinstance(value, list):
                value = tuple(map(str, value))
            if type(value) is not type(field.default):
                raise ValueError(f"{field.name} has the wrong type")
            values[field.name] = value
        return cls(**values)


def key_headers(key: str | None) -> dict[str, str]:
    """What the operator and the endpoint add to a call to a guarded program."""
    if not key:
        return {}
    return {KEY_HEADER: key, IF_DOWN_HEADER: "answer"}
