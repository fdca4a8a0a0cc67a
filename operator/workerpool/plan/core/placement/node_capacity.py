"""The scheduler's question, asked again: which nodes have room for a pod, and on which are its ports free?"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api.schema import Json
from workerpool.plan.core.observed.snapshot import Node, Unplaced, Worker
from workerpool.ports.ranges import overlap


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
            self._searches[alike] = [name for name, node in self.nodes.items() if _eligible(node, demand)]
        needs = worker.requests.items()
        nodes = [n for n in self._searches[alike] if all(self.free[n][kind] >= need - 1e-9 for kind, need in needs)]
        self._searches[alike] = nodes
        return nodes

    def conflicts(self, node: str, ports: Sequence[range]) -> bool:
        return any(overlap(run, taken) for run in ports for taken in self.taken[node])

    def nodes_for(self, workers: Sequence[Worker], demand: Unplaced) -> list[str] | None:
        """A node for each worker, with the ports that it has, or None if one of them does not fit."""
        trial, found = self, list[str]()
        for worker in workers:
            if found:  # The worker before it takes its room on a copy.
                trial = self.without(()) if trial is self else trial
                trial.claim_all([workers[len(found) - 1]], found[-1:])
            free = (node for node in trial.with_room(worker, demand) if not trial.conflicts(node, worker.host_ports))
            if (node := next(free, None)) is None:
                return None
            found.append(node)
        return found


def node_capacity(nodes: Sequence[Node], workers: Iterable[Worker]) -> NodeCapacity:
    """The nodes, less what the workers of all pools use of them."""
    free, taken = {node.name: Counter(node.free) for node in nodes}, {node.name: list(node.taken) for node in nodes}
    capacity = NodeCapacity({node.name: node for node in nodes}, free, taken)
    for worker in workers:
        if worker.node and worker.node in capacity.nodes and not worker.stopped:
            capacity.claim(worker, worker.node, worker.host_ports)
    return capacity


def _eligible(node: Node, demand: Unplaced) -> bool:
    return (
        all(node.labels.get(key) == value for key, value in demand.node_selector.items())
        and all(any(_tolerates(toleration, taint) for toleration in demand.tolerations) for taint in node.taints)
        and (not demand.node_terms or any(_matches(node, term) for term in demand.node_terms))
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _matches(node: Node, term: Json) -> bool:
    by_label = all(_holds(node.labels, requirement) for requirement in term.get("matchExpressions", ()))
    return by_label and all(_holds({"metadata.name": node.name}, field) for field in term.get("matchFields", ()))


def _holds(labels: Mapping[str, str], requirement: Json) -> bool:
    value, values, operator = (
        labels.get(requirement["key"]),
        requirement.get("values", ()),
        str(requirement["operator"]),
    )
    match operator:
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
        case _:
            if not value or not value.isdecimal() or not values[0].isdecimal():
                return False
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
