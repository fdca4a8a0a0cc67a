"""Choosing a block again, when a node has room for a pod but another pod there holds some of its ports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
        one_block = layout.shares_start(group.ports)
        placed = [worker.node for worker in cell.workers if worker.node] if one_block else []
        starts: dict[str, int] = {}
        # If all members have the leader's block, the first member that waits speaks for all.
        for worker in cell.unplaced[:1] if one_block else cell.unplaced:
            nodes = [node for node in self.capacity.with_room(worker, demand) if node not in placed]
            if len(nodes) < (len(cell.unplaced) if one_block else 1):
                return {}
            if not any(self.capacity.conflicts(node, worker.host_ports) for node in nodes):
                continue
            sharers = cell.workers if one_block else [worker]
            start = self._choose_start(group, sharers, worker, nodes, placed)
            if not isinstance(start, int):
                return start or {}
            starts |= {member.name: start for member in sharers}
        return starts

    def _choose_start(
        self, group: GroupSpec, sharers: Sequence[Worker], worker: Worker, nodes: Sequence[str], placed: Sequence[str]
    ) -> int | Problem | None:
        conflicts, width = self.capacity.conflicts, sharers[0].record.count
        waiting = sum(bool(member.unplaced) for member in sharers)
        block = range(worker.record.start or 0, (worker.record.start or 0) + worker.record.count)
        fixed = ranges.joined(p for run in worker.host_ports for p in run if group.stable or p not in block)
        usable = [node for node in nodes if not conflicts(node, fixed)]
        if len(usable) < waiting:
            return _fixed_port_taken(worker, [run for run in fixed if any(conflicts(node, [run]) for node in nodes)])
        clear = [node for node in usable if not conflicts(node, [block])]
        if len(clear) == len(usable):
            return None
        # If it seems to fit already, only a block that is free on all these nodes is sure to be better.
        seems_to_fit, candidates = len(clear) >= waiting, [*usable, *placed]
        needed = len(candidates) if seems_to_fit else len(sharers)
        quarantined = (range(q.port, q.port + 1) for q in quarantine_of_all_pools(self.memory, self.snapshot))
        start = self._ledger.choose_for(width, candidates, needed, [*fixed, *quarantined])
        if start is None:
            return None if seems_to_fit else _exhausted(worker, width, self.snapshot.cluster.port_ranges)
        chosen = range(start, start + width)
        node = next((node for node in usable if not conflicts(node, [chosen])), usable[0])
        self.capacity.claim(worker, node, [chosen])
        self._ledger.hold(chosen, node)
        return start


def _exhausted(worker: Worker, width: int, available: Sequence[range]) -> Problem:
    return Problem(
        "PortsExhausted",
        f"pod {worker.name} needs {width} consecutive ports, and no node with room has that many free in "
        f"{ranges.show(available)}; widen the operator's --port-range",
    )


def _fixed_port_taken(worker: Worker, taken: Sequence[range]) -> Problem:
    return Problem(
        "PortConflict",
        f"pod {worker.name} needs port {ranges.show(taken)}, which another pod holds on the nodes with room, and a "
        "stable or pinned port is never renumbered; free the port, add a node, or use offsetByCell or another number",
    )
