"""Which ports are held on which nodes. A ledger is built from the pods for one round of choices, then dropped."""

import copy
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import add, or_

from workerpool.ports.ranges import TRAINERS, overlap, without

NEVER = 1 << 20  # more than any count of holders
LIKELY_CONFLICT = 1024  # a cost for which the search leaves the lower half of the range


@dataclass(frozen=True, slots=True)
class Hold:
    node: str | None  # None while the pod is pending, when it counts as a node of its own
    runs: Sequence[range]


class Ledger:
    def __init__(self, ranges: Sequence[range], holds: Iterable[Hold], cursor: int = 0) -> None:
        self.ranges = ranges
        self.cursor = cursor
        self._base, self._end = ranges[0].start, ranges[-1].stop
        self._holders = [0] * (self._end - self._base)  # for each port, a bit for each node that holds it
        self._bits: dict[str, int] = {}  # of each node
        self._next_bit = 1
        self._costs: dict[int, list[float]] = {}  # for each width and start, the nodes that hold part of that block
        for hold in holds:
            self._mark(hold)

    def choose(self, width: int, crowd: int = 16, shun: Iterable[tuple[range, float]] = ()) -> int | None:
        """Holds the block that the fewest nodes hold, and returns its start. `shun` adds a cost to some ports.

        The trainers' ports are left out, unless no other block would do. The search stays in the lower half of the
        rest as long as that fits `crowd` such blocks, the most that one node could want. Narrow blocks thus leave the
        upper half in one piece on every node, for wide ones.
        """
        costs = self._cost(width)
        if penalties := list(shun):
            costs = costs.copy()
            for run, penalty in penalties:
                self._raise(costs, width, run, penalty)

        for runs in (without(self.ranges, TRAINERS), self.ranges):
            for zone, limit in ((_lower_half(runs, crowd * width), LIKELY_CONFLICT), (runs, NEVER)):
                start = self._cheapest(zone, width, costs, limit)
                if start is not None:
                    self.cursor = start + width
                    self.hold(range(start, start + width))
                    return start
        return None

    def _cheapest(self, zone: Sequence[range], width: int, costs: Sequence[float], limit: int) -> int | None:
        """The start of the cheapest block in the zone that costs less than `limit`: the first from the cursor on."""
        starts: list[int] = []
        prices: list[float] = []
        for run in zone:
            possible = range(run.start, max(run.start, run.stop - width + 1))
            starts += possible
            prices += costs[possible.start - self._base : possible.stop - self._base]

        least = min(prices, default=NEVER)
        if least >= limit:
            return None
        ahead = bisect_left(starts, self.cursor)
        return starts[prices.index(least, ahead if least in prices[ahead:] else 0)]

    def choose_for(self, width: int, nodes: Sequence[str], needed: int, shun: Iterable[range] = ()) -> int | None:
        """The start of a block that is free on as many of `nodes` as can be, and on `needed` at least.

        It takes the trainers' ports only if no other block is free on that many.
        """
        wanted = sum(self._bit(node) for node in nodes)
        free = [len(nodes) - (holders & wanted).bit_count() for holders in self._windows(width)]
        costs = list(map(add, self._cost(width), (0 if count >= needed else NEVER for count in free)))
        for run in shun:
            self._raise(costs, width, run, NEVER)

        usable = [self._base + i for i, cost in enumerate(costs) if cost < NEVER]
        clear = [start for start in usable if not overlap(range(start, start + width), TRAINERS)]
        return min(
            clear or usable, key=lambda start: (-free[start - self._base], costs[start - self._base]), default=None
        )

    def hold(self, run: range, node: str | None = None) -> None:
        self._mark(Hold(node, [run]))
        if node:
            self._costs.clear()
        for width, costs in self._costs.items():
            self._raise(costs, width, run, 1)

    def _bit(self, node: str | None) -> int:
        if node in self._bits:
            return self._bits[node]
        bit, self._next_bit = self._next_bit, self._next_bit << 1
        if node:
            self._bits[node] = bit
        return bit

    def _mark(self, hold: Hold) -> None:
        bit = self._bit(hold.node)
        for i in self._indexes(hold):
            self._holders[i] |= bit

    def _indexes(self, hold: Hold) -> Iterator[int]:
        for run in hold.runs:
            yield from range(max(run.start, self._base) - self._base, min(run.stop, self._end) - self._base)

    def _windows(self, width: int) -> list[int]:
        """For each start, the holders of any port of that block; the windows double until they are wide enough."""
        windows, covered = self._holders, 1
        while covered < width:
            step = min(covered, width - covered)
            windows, covered = list(map(or_, windows, windows[step:])), covered + step
        return windows

    def _cost(self, width: int) -> list[float]:
        if width not in self._costs:
            costs: list[float] = list(map(int.bit_count, self._windows(width)))
            for gap in self._gaps():
                self._raise(costs, width, gap, NEVER)
            self._costs[width] = costs
        return self._costs[width]

    def _raise(self, costs: list[float], width: int, run: range, by: float) -> None:
        """Adds to the cost of every block that touches `run`."""
        for i in range(max(0, run.start - self._base - width + 1), min(len(costs), run.stop - self._base)):
            costs[i] += by

    def _gaps(self) -> Iterator[range]:
        return (range(a.stop, b.start) for a, b in zip(self.ranges, self.ranges[1:], strict=False))


def _lower_half(runs: Sequence[range], at_least: int) -> list[range]:
    size = max(at_least, sum(map(len, runs)) // 2)
    lower = []
    for run in runs:
        lower.append(run[:size])
        size -= len(lower[-1])
    return lower


class Holdings:
    """The holds of a whole cluster, changed one at a time. Making a ledger from it does not visit every hold."""

    def __init__(self, ranges: Sequence[range]) -> None:
        self._ledger = Ledger(ranges, ())
        self._by_key: dict[Hashable, list[tuple[Hold, int]]] = {}  # each with its holder's bit
        self._by_holder: dict[int, list[Hold]] = {}
        self._free_bits: list[int] = []

    def replace(self, key: Hashable, holds: Sequence[Hold]) -> None:
        """Sets what `key`, such as a pod, holds."""
        if [hold for hold, _ in self._by_key.get(key, ())] == holds:
            return
        for hold, bit in self._by_key.pop(key, ()):
            self._release(hold, bit)
        if holds:
            self._by_key[key] = [(hold, self._take(hold)) for hold in holds]

    def ledger(self, cursor: int = 0) -> Ledger:
        """Returns a ledger of the present holds. What is chosen in it leaves these holdings unchanged."""
        ledger = copy.copy(self._ledger)
        ledger.cursor, ledger._holders, ledger._bits, ledger._costs = cursor, [*ledger._holders], {**ledger._bits}, {}
        return ledger

    def _take(self, hold: Hold) -> int:
        ledger = self._ledger
        if hold.node not in ledger._bits and self._free_bits:
            bit = self._free_bits.pop()
            if hold.node:
                ledger._bits[hold.node] = bit
        else:
            bit = ledger._bit(hold.node)
        self._by_holder.setdefault(bit, []).append(hold)
        for i in ledger._indexes(hold):
            ledger._holders[i] |= bit
        return bit

    def _release(self, hold: Hold, bit: int) -> None:
        ledger, others = self._ledger, self._by_holder[bit]
        others.remove(hold)
        still_held = {i for other in others for i in ledger._indexes(other)}  # Two holds on a node can overlap.
        for i in set(ledger._indexes(hold)) - still_held:
            ledger._holders[i] ^= bit
        if not others:
            del self._by_holder[bit]
            ledger._bits.pop(hold.node or "", None)
            self._free_bits.append(bit)
