"""One line of `workerpool diff`."""

from typing import NamedTuple

from workerpool.ports import ranges


class Change(NamedTuple):
    group: str  # or whatever else changes, such as a model or the endpoint
    action: str  # in a word or a few, such as "restart"
    cells: list[int]
    why: str = ""

    @property
    def span(self) -> str:
        return ranges.show(ranges.joined(self.cells))
