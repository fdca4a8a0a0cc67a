"""A mapping that clients can add to, and that therefore forgets."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

MAX_ENTRIES = 10_000

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Like a defaultdict, but it keeps only the entries that were used last."""

    def __init__(self, default: Callable[[], Value]) -> None:
        self._default = default
        self._entries: OrderedDict[bytes, Value] = OrderedDict()

    def __getitem__(self, key: bytes) -> Value:
        if key not in self._entries:
            self._entries[key] = self._default()
        self._entries.move_to_end(key)
        if len(self._entries) > MAX_ENTRIES:
            self._entries.popitem(last=False)
        return self._entries[key]
