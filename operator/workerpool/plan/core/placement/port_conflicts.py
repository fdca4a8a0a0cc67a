"""Choosing a block again, when a node has room for a pod but another pod there holds some of its ports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from workerpool.plan.core import reasons
from workerpool.plan.core.lifecycle.blocks import quarantine_of_all_pools
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Unplaced, Worker
from workerpool.plan.core.placement.node_capacity import NodeCapacity
from workerpool.ports import layout, ranges
from workerpool.ports.ledger import Ledger
from workerpool.specs.group import GroupSpec


@dataclass
class ConflictResolver:
    """Chooses blocks for one round of moves. Each choice goes into its ledger and `capacity`, for the next to avoid."""

    capacity: NodeCapacity
    memory: Memory
    snapshot: Snapshot

    @cached_property
    def _ledger(self) -> Ledger:
        return self.snapshot.cluster.ledger()

    def choose(self, group: GroupSpec, cell: Cell, demand: Unplaced) -> dict[str, int] | Problem:
        """New starts by pod name, which are none if ports are not the obstacle, or why no block would do."""
        if layout.shares_start(group.ports):
            return self._choose_for_cell(group, cell, demand)
        return self._choose_for_each_member(group, cell, demand)

    def _choose_for_cell(self, group: GroupSpec, cell: Cell, demand: Unplaced) -> dict[str, int] | Problem:
        """All members have the leader's block, so each needs a node of its own, and one that waits speaks for all."""
        worker = cell.unplaced[0]
        placed = [member.node for member in cell.workers if member.node]
        nodes = [node for node in self.capacity.with_room(worker, demand) if node not in placed]
        if len(nodes) < len(cell.unplaced) or not self._conflicts_on_any(nodes, worker.host_ports):
            return {}

        start = self._choose_start(group, cell.workers, worker, nodes, placed)
        if start is None:
            return {}
        if isinstance(start, Problem):
            return start
        return {member.name: start for member in cell.workers}

    def _choose_for_each_member(self, group: GroupSpec, cell: Cell, demand: Unplaced) -> dict[str, int] | Problem:
        starts = {}
        for worker in cell.unplaced:
            nodes = self.capacity.with_room(worker, demand)
            if not nodes:
                return {}
            if not self._conflicts_on_any(nodes, worker.host_ports):
                continue

            start = self._choose_start(group, [worker], worker, nodes, placed=[])
            if start is None:
                return {}
            if isinstance(start, Problem):
                return start
            starts[worker.name] = start
        return starts

    def _choose_start(
        self, group: GroupSpec, sharers: Sequence[Worker], worker: Worker, nodes: Sequence[str], placed: Sequence[str]
    ) -> int | Problem | None:
        """A block for all `sharers`, on the `nodes` with room and where some are `placed`. None if none is better."""
        waiting = sum(bool(member.unplaced) for member in sharers)
        fixed = _fixed_ports(group, worker)
        usable = self._free_on(nodes, fixed)
        if len(usable) < waiting:
            taken = [run for run in fixed if self._conflicts_on_any(nodes, [run])]
            return _fixed_port_taken(worker, taken)

        clear = self._free_on(usable, [worker.block])
        if len(clear) == len(usable):
            return None

        # If it seems to fit already, only a block that is free on all these nodes is sure to be better.
        seems_to_fit = len(clear) >= waiting
        candidates = [*usable, *placed]
        needed = len(candidates) if seems_to_fit else len(sharers)
        width = sharers[0].record.count
        start = self._ledger.choose_for(width, candidates, needed, [*fixed, *self._quarantined()])
        if start is not None:
            self._claim(worker, range(start, start + width), usable)
            return start

        if seems_to_fit:
            return None
        return _exhausted(worker, width, self.snapshot.cluster.port_ranges)

    def _claim(self, worker: Worker, block: range, usable: Sequence[str]) -> None:
        """Notes the block on the node that the pod is likely to get."""
        likely = self._free_on(usable, [block]) or usable
        self.capacity.claim(worker, likely[0], [block])
        self._ledger.hold(block, likely[0])

    def _quarantined(self) -> list[range]:
        entries = quarantine_of_all_pools(self.memory, self.snapshot)
        return [range(entry.port, entry.port + 1) for entry in entries]

    def _free_on(self, nodes: Sequence[str], ports: Sequence[range]) -> list[str]:
        return [node for node in nodes if not self.capacity.conflicts(node, ports)]

    def _conflicts_on_any(self, nodes: Sequence[str], ports: Sequence[range]) -> bool:
        return any(self.capacity.conflicts(node, ports) for node in nodes)


def _fixed_ports(group: GroupSpec, worker: Worker) -> Sequence[range]:
    """The ports that a new block would not change: the pinned ones, and all of a stable worker's."""
    block = worker.block
    fixed = []
    for run in worker.host_ports:
        for port in run:
            if group.stable or port not in block:
                fixed.append(port)
    return ranges.joined(fixed)


def _exhausted(worker: Worker, width: int, available: Sequence[range]) -> Problem:
    return Problem(
        reasons.PORTS_EXHAUSTED,
        f"pod {worker.name} needs {width} consecutive ports, and no node with room has that many free in "
        f"{ranges.show(available)}; widen the operator's --port-range",
    )


def _fixed_port_taken(worker: Worker, taken: Sequence[range]) -> Problem:
    return Problem(
        reasons.PORT_CONFLICT,
        f"pod {worker.name} needs port {ranges.show(taken)}, which another pod holds on the nodes with room, and a "
        "stable or pinned port is never renumbered; free the port, add a node, or use offsetByCell or another number",
    )
