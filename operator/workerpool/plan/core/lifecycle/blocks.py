"""The port blocks of cells that are about to be created: which are kept for them, and how the others are chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workerpool.api import names
from workerpool.api.status import Allocation, Quarantine, Reservation, seconds
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result, remember
from workerpool.ports import layout, ranges
from workerpool.ports.ledger import NEVER, Ledger
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

LAST_RESORT = 4096  # a cost higher than that of any block that is merely held on many nodes


def reserve(memory: Memory, blueprint: Blueprint, cells: Cells) -> Memory:
    """Keeps a block for each stable or moved worker until its next pod exists."""
    groups = blueprint.groups
    stable = [(group, index) for group in groups.values() if group.stable for index in group.indexes]
    moved = [(groups[name], index) for name, index in memory.retries if name in groups]
    last = {allocation.worker: allocation for allocation in memory.allocations} if stable else {}
    reservations = {}
    for group, index in (*stable, *moved):
        cell = find(cells, group.name, index)
        staying = {worker.index for worker in cell.workers} if cell and not cell.leaving else set()
        for member in set(range(group.cell_size)) - staying:
            name = names.pod(blueprint.pool, group.name, index, member)
            kept = (last.get(name) if group.stable else None) or memory.reservations.get(name)
            # A block of another width is a new one: widened in place, it would run into its neighbour.
            if kept and kept.start and kept.count == layout.width(group.ports, member):
                reservations[name] = Reservation(worker=name, start=kept.start, count=kept.count)
    return replace(memory, reservations=reservations)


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
    others = snapshot.cluster.quarantine(snapshot.pool.uid)
    return [*memory.quarantine, *(entry for entry in others if snapshot.now < seconds(entry.until))]


def too_wide(group: GroupSpec, available: Sequence[range]) -> Problem | None:
    width = layout.width(group.ports, 0)
    if not group.settings.host_network or width <= max(map(len, available)):
        return None
    return Problem(
        "PortsExhausted",
        f"{group.settings.path}: each worker needs {width} consecutive ports, and the range is "
        f"{ranges.show(available)}; widen --port-range or ask for fewer ports",
    )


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
        return {allocation.worker: allocation for allocation in self.memory.allocations}

    def choose(self, group: GroupSpec, index: int, partial: Cell | None) -> list[layout.Block] | Problem:
        """A block for each member of a cell. The members of a `partial` cell keep theirs."""
        available = self.snapshot.cluster.port_ranges
        if problem := too_wide(group, available):
            return problem
        starts = {worker.index: worker.record.start for worker in partial.workers} if partial else {}
        for member in range(group.cell_size):
            if member in starts:
                continue
            if not group.settings.host_network or not layout.width(group.ports, member):
                starts[member] = None
            elif member and layout.shares_start(group.ports):
                starts[member] = starts[0]
            elif start := self._choose_start(group, index, member):
                starts[member] = start
            else:
                where = f"{group.settings.path}.ports: no block in {ranges.show(available)}"
                return Problem("PortsExhausted", f"{where} avoids the pinned ports; pin them outside --port-range")
        return [layout.block(group.ports, index, member, starts[member]) for member in range(group.cell_size)]

    def _choose_start(self, group: GroupSpec, index: int, member: int) -> int | None:
        pool = self.snapshot.pool
        if reserved := self.memory.reservations.get(names.pod(pool, group.name, index, member)):
            return reserved.start
        costs: list[tuple[range, float]] = [(run, NEVER) for run in layout.pinned(group.ports, index)]
        costs += [(range(entry.port, entry.port + 1), LAST_RESORT) for entry in self.quarantine]
        # Decode engines remember a prefill engine by its address, so its successor must not have the same.
        for sharer in range(group.cell_size) if member == 0 else [member]:
            last = self._last_blocks.get(names.pod(pool, group.name, index, sharer))
            if last and last.start:
                cost = LAST_RESORT if group.role == "prefill" else 0.5
                costs.append((range(last.start, last.start + last.count), cost))
        most_on_one_node = 16 if group.gpus else min(max(group.cells * group.cell_size, 16), 128)
        return self._ledger.choose(layout.width(group.ports, member), most_on_one_node, costs)
