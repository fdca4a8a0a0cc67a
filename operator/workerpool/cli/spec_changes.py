"""What differs between two specs, by the paths of the fields."""

import json
from collections.abc import Iterator
from typing import Any

# These may hold a credential, and a list of changes may end up in a review or a chat.
UNSHOWN = ("env", "args", "command", "podTemplate", "entrypoint", "runtimeEnv", "config", "annotations")


def between(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if old == new:
        return
    if path.rpartition(".")[2] in UNSHOWN:
        yield f"{path} {_verb(old, new)}"
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            yield from between(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif (was := _by_name(old)) is not None and (now := _by_name(new)) is not None:
        if was == now:
            yield f"{path} {'is reordered' if was else _verb(old, new)}"
        for name in {**now, **was}:
            yield from between(was.get(name), now.get(name), f"{path}[{name}]")
    elif isinstance(old, dict | list) or isinstance(new, dict | list):
        yield f"{path} {_verb(old, new)}"
    else:
        yield f"{path}: {_shown(old)} -> {_shown(new)}"


def _by_name(value: Any) -> dict[str, Any] | None:
    """A list of things with names, such as `models`, or none of them."""
    if not isinstance(value, list | None) or not all(isinstance(v, dict) and "name" in v for v in value or ()):
        return None
    return {item["name"]: item for item in value or ()}


def _verb(old: Any, new: Any) -> str:
    return "is added" if old is None else "is removed" if new is None else "changes"


def _shown(value: Any) -> str:
    return "unset" if value is None else value if value and isinstance(value, str) else json.dumps(value)
