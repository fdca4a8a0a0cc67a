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
    elif _has_named_items(old) and _has_named_items(new):
        yield from _between_named_items(old, new, path)
    elif isinstance(old, dict | list) or isinstance(new, dict | list):
        yield f"{path} {_verb(old, new)}"
    else:
        yield f"{path}: {_shown(old)} -> {_shown(new)}"


def _has_named_items(value: Any) -> bool:
    """Whether it is a list of things with names, such as `models`, or none of them."""
    if value is None:
        return True
    if not isinstance(value, list):
        return False
    return all(isinstance(item, dict) and "name" in item for item in value)


def _between_named_items(old: Any, new: Any, path: str) -> Iterator[str]:
    before = {item["name"]: item for item in old or ()}
    after = {item["name"]: item for item in new or ()}
    if not before and not after:
        yield f"{path} {_verb(old, new)}"
    elif before == after:
        yield f"{path} is reordered"
    for name in {**after, **before}:
        yield from between(before.get(name), after.get(name), f"{path}[{name}]")


def _verb(old: Any, new: Any) -> str:
    if old is None:
        return "is added"
    if new is None:
        return "is removed"
    return "changes"


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    if value and isinstance(value, str):
        return value
    return json.dumps(value)
