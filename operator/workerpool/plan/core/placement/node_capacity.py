"""The scheduler's question, asked again: which nodes have room for a pod, and on which are its ports free?"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.plan.core.observed.snapshot import Node, Unplaced, Worker
from workerpool.plan.core.placement.eligibility import is_eligible
from workerpool.ports.ranges import overlap

ROUNDING = 1e-9  # Amounts are floats, whose sums may be off by this much.


@dataclass(frozen=True)
class NodeCapacity:
    """What is free on each node. It is scratch paper for one step, on which `claim` notes trial placements."""

    nodes: Mapping[str, Node]
    free: Mapping[str, Counter[str]]
    taken: dict[str, list[range]]  # host ports
    _searches: dict[str, list[str]] = field(default_factory=dict)  # Room only shrinks, so alike pods share a search.

    def without(self, workers: Iterable[Worker]) -> "NodeCapacity":
        """A copy from which these workers have gone."""
        free = {name: amounts.copy() for name, amounts in self.free.items()}
        taken = {name: ports.copy() for name, ports in self.taken.items()}
        for worker in workers:
            if worker.node and worker.node in self.nodes and not worker.stopped:
                free[worker.node].update(worker.requests)
                taken[worker.node] = [run for run in taken[worker.node] if run not in worker.host_ports]
        return NodeCapacity(self.nodes, free, taken)

    def claim(self, worker: Worker, node: str, ports: Iterable[range]) -> None:
        self.free[node].subtract(worker.requests)
        self.taken[node] += ports

    def claim_all(self, workers: Sequence[Worker], nodes: Sequence[str]) -> None:
        for worker, node in zip(workers, nodes, strict=True):
            self.claim(worker, node, worker.host_ports)

    def with_room(self, worker: Worker, demand: Unplaced) -> list[str]:
        alike = repr((worker.requests, demand.node_selector, demand.node_terms, demand.tolerations))
        if alike not in self._searches:
            self._searches[alike] = [name for name, node in self.nodes.items() if is_eligible(node, demand)]

        nodes = [node for node in self._searches[alike] if self._has_room(node, worker)]
        self._searches[alike] = nodes
        return nodes

    def conflicts(self, node: str, ports: Sequence[range]) -> bool:
        for run in ports:
            for taken in self.taken[node]:
                if overlap(run, taken):
                    return True
        return False

    def nodes_for(self, workers: Sequence[Worker], demand: Unplaced) -> list[str] | None:
        """A node for each worker, with the ports that it has, or None if one of them does not fit."""
        trial = self
        found: list[str] = []
        for worker in workers:
            node = trial._first_fit(worker, demand)
            if node is None:
                return None
            found.append(node)
            if len(found) == len(workers):
                break

            # It takes its room from the workers after it, on a copy. Most cells have one worker and need none.
            if trial is self:
                trial = self.without(())
            trial.claim(worker, node, worker.host_ports)
        return found

    def _first_fit(self, worker: Worker, demand: Unplaced) -> str | None:
        for node in self.with_room(worker, demand):
            if not self.conflicts(node, worker.host_ports):
                return node
        return None

    def _has_room(self, node: str, worker: Worker) -> bool:
        free = self.free[node]
        return all(free[resource] >= needed - ROUNDING for resource, needed in worker.requests.items())


def node_capacity(nodes: Sequence[Node], workers: Iterable[Worker]) -> NodeCapacity:
    """The nodes, less what the workers of all pools use of them."""
    capacity = NodeCapacity(
        nodes={node.name: node for node in nodes},
        free={node.name: Counter(node.free) for node in nodes},
        taken={node.name: list(node.taken) for node in nodes},
    )
    for worker in workers:
        if worker.node and worker.node in capacity.nodes and not worker.stopped:
            capacity.claim(worker, worker.node, worker.host_ports)
    return capacity
