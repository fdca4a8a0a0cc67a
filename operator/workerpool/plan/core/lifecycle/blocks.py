"""The port blocks of cells that are about to be created: which are kept for them, and how the others are chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workerpool.api import names
from workerpool.api.status import Allocation, Quarantine, Reservation, seconds
from workerpool.plan.core import reasons
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result, remember
from workerpool.ports import layout, ranges
from workerpool.ports.ledger import LIKELY_CONFLICT, NEVER, Ledger
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

LAST_RESORT = 4096  # a cost higher than that of any block that is merely held on many nodes
USED_BEFORE = 0.5  # a cost that only decides between blocks that are otherwise equally good
MOST_NEIGHBOURS = 64  # A pool with more pods has many nodes, and few of its pods share one.


def reserve(memory: Memory, blueprint: Blueprint, cells: Cells) -> Memory:
    """Keeps a block for each stable or moved worker until its next pod exists."""
    last_blocks: Mapping[str, Allocation] = {}
    if any(group.stable for group in blueprint.groups.values()):
        last_blocks = _by_pod_name(memory.allocations)

    reservations = {}
    for group, index in _stable_or_moved(blueprint, memory):
        for member in _absent_members(group, find(cells, group.name, index)):
            name = names.pod(blueprint.pool, group.name, index, member)
            kept: Allocation | Reservation | None = memory.reservations.get(name)
            if group.stable and name in last_blocks:
                kept = last_blocks[name]
            # A block of another width is a new one: widened in place, it would run into its neighbour.
            if kept and kept.start and kept.count == layout.width(group.ports, member):
                reservations[name] = Reservation(worker=name, start=kept.start, count=kept.count)
    return replace(memory, reservations=reservations)


def _by_pod_name(allocations: Sequence[Allocation]) -> dict[str, Allocation]:
    return {allocation.worker: allocation for allocation in allocations}


def _stable_or_moved(blueprint: Blueprint, memory: Memory) -> list[tuple[GroupSpec, int]]:
    """The group and the index of each such cell."""
    found = []
    for group in blueprint.groups.values():
        if group.stable:
            found += [(group, index) for index in group.indexes]
    for name, index in memory.retries:
        if name in blueprint.groups:
            found.append((blueprint.groups[name], index))
    return found


def _absent_members(group: GroupSpec, cell: Cell | None) -> set[int]:
    """The members that have no pod, or one that is about to go."""
    absent = set(range(group.cell_size))
    if cell and not cell.leaving:
        absent -= {worker.index for worker in cell.workers}
    return absent


def reserve_all(memory: Memory, snapshot: Snapshot) -> Memory:
    """Keeps the block of every pod that has gone, since only a valid spec can tell which of them were stable."""
    present = {worker.name for worker in snapshot.workers}
    result = Result()
    for allocation in memory.allocations:
        if allocation.start and allocation.worker not in present:
            block = Reservation(worker=allocation.worker, start=allocation.start, count=allocation.count)
            result.reservations.append(block)
    return remember(memory, result)


def quarantine_of_all_pools(memory: Memory, snapshot: Snapshot) -> list[Quarantine]:
    entries = list(memory.quarantine)
    for entry in snapshot.cluster.quarantine(snapshot.pool.uid):
        if snapshot.now < seconds(entry.until):
            entries.append(entry)
    return entries


def too_wide(group: GroupSpec, available: Sequence[range]) -> Problem | None:
    if not group.settings.host_network:
        return None
    width = layout.width(group.ports, 0)
    if width <= max(map(len, available)):
        return None
    return Problem(
        reasons.PORTS_EXHAUSTED,
        f"{group.settings.path}: each worker needs {width} consecutive ports, and the range is "
        f"{ranges.show(available)}; widen --port-range or ask for fewer ports",
    )


def needs_a_block(group: GroupSpec, member: int) -> bool:
    return group.settings.host_network and layout.width(group.ports, member) > 0


@dataclass
class BlockChooser:
    """Chooses blocks for one round of creations. Each choice goes into its ledger, so that the next avoids it."""

    memory: Memory
    snapshot: Snapshot

    @cached_property
    def quarantine(self) -> Sequence[Quarantine]:
        return quarantine_of_all_pools(self.memory, self.snapshot)

    @cached_property
    def _ledger(self) -> Ledger:
        return self.snapshot.cluster.ledger()

    @cached_property
    def _last_blocks(self) -> Mapping[str, Allocation]:
        return _by_pod_name(self.memory.allocations)

    @cached_property
    def _neighbours(self) -> list[range]:
        """The pool's own blocks. Its pods often share nodes, and a stable one could not move out of the way."""
        blocks = [worker.block for worker in self.snapshot.workers]
        blocks += [range(each.start, each.start + each.count) for each in self.memory.reservations.values()]
        return [block for block in blocks if block]

    def choose(self, group: GroupSpec, index: int, partial: Cell | None) -> list[layout.Block] | Problem:
        """A block for each member of a cell. The members of a `partial` cell keep theirs."""
        available = self.snapshot.cluster.port_ranges
        problem = too_wide(group, available)
        if problem:
            return problem

        starts: dict[int, int | None] = {}
        if partial:
            starts = {worker.index: worker.record.start for worker in partial.workers}

        for member in range(group.cell_size):
            if member in starts:
                continue
            if not needs_a_block(group, member):
                starts[member] = None
            elif member > 0 and layout.shares_start(group.ports):
                starts[member] = starts[0]
            else:
                starts[member] = self._choose_start(group, index, member)
                if not starts[member]:
                    return _pinned_ports_in_the_way(group, available)
        return [layout.block(group.ports, index, member, starts[member]) for member in range(group.cell_size)]

    def _choose_start(self, group: GroupSpec, index: int, member: int) -> int | None:
        reserved = self.memory.reservations.get(names.pod(self.snapshot.pool, group.name, index, member))
        if reserved:
            return reserved.start
        width = layout.width(group.ports, member)
        start = self._ledger.choose(width, _most_on_one_node(group), self._costs(group, index, member))
        if start:
            self._neighbours.append(range(start, start + width))
        return start

    def _costs(self, group: GroupSpec, index: int, member: int) -> list[tuple[range, float]]:
        """The ports that a member's block should keep off, and how much that matters."""
        costs: list[tuple[range, float]] = []
        for run in layout.pinned(group.ports, index):
            costs.append((run, NEVER))
        for entry in self.quarantine:
            costs.append((range(entry.port, entry.port + 1), LAST_RESORT))
        if len(self._neighbours) <= MOST_NEIGHBOURS:
            costs += [(block, LIKELY_CONFLICT) for block in self._neighbours]

        # Decode engines remember a prefill engine by its address, so its successor must not have the same.
        cost_of_reuse = LAST_RESORT if group.role == "prefill" else USED_BEFORE
        sharers = range(group.cell_size) if member == 0 else [member]
        for sharer in sharers:
            last = self._last_blocks.get(names.pod(self.snapshot.pool, group.name, index, sharer))
            if last and last.start:
                costs.append((range(last.start, last.start + last.count), cost_of_reuse))
        return costs


def _most_on_one_node(group: GroupSpec) -> int:
    """How many of a group's workers may come to share a node."""
    if group.gpus:
        return 16
    workers = group.cells * group.cell_size
    return min(max(workers, 16), 128)


def _pinned_ports_in_the_way(group: GroupSpec, available: Sequence[range]) -> Problem:
    return Problem(
        reasons.PORTS_EXHAUSTED,
        f"{group.settings.path}.ports: no block in {ranges.show(available)} avoids the pinned ports; "
        "pin them outside --port-range",
    )
