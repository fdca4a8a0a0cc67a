"""Where a group's ports lie within a block."""

from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.ports.ranges import overlap
from workerpool.specs.group import PortSpec

POD_NETWORK_START = 8000


@dataclass(frozen=True)
class Block:
    """The ports that one worker holds."""

    start: int | None  # None if it takes nothing from the range
    count: int
    runs: dict[str, range]  # pinned ones too

    @property
    def ports(self) -> dict[str, int]:
        return {name: run.start for name, run in self.runs.items()}


def _held(ports: Sequence[PortSpec], worker: int) -> list[PortSpec]:
    """The leader's own ports come last, so that a follower's block is the leader's, cut short."""
    own = [port for port in ports if port.scope == "leader" and worker == 0]
    return [port for port in ports if port.scope != "leader"] + own


def width(ports: Sequence[PortSpec], worker: int) -> int:
    return sum(port.count for port in _held(ports, worker) if not port.pinned)


def pinned(ports: Sequence[PortSpec], cell: int) -> list[range]:
    return [port.run(cell) for port in ports if port.pinned]


def shares_start(ports: Sequence[PortSpec]) -> bool:
    """A port that has one number on every member makes all their blocks start at the same one."""
    return any(port.scope == "cell" and not port.pinned for port in ports)


def block(ports: Sequence[PortSpec], cell: int, worker: int, start: int | None) -> Block:
    """Without `start` the ports are fixed ones on the pod network."""
    runs, cursor, pins = {}, start or POD_NETWORK_START, pinned(ports, cell)
    for port in _held(ports, worker):
        if port.pinned:
            runs[port.name] = port.run(cell)
            continue
        while start is None and (hit := [pin for pin in pins if overlap(pin, range(cursor, cursor + port.count))]):
            cursor = hit[0].stop
        runs[port.name] = range(cursor, cursor + port.count)
        cursor += port.count
    count = cursor - start if start else 0
    return Block(start if count else None, count, runs)
