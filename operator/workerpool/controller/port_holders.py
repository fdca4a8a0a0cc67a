"""Keeps the cluster's port ledger current, at a cost that depends on what has changed and not on its size."""

from collections.abc import Sequence

from workerpool.api.schema import Json
from workerpool.api.status import Reservation
from workerpool.controller.cache import Cache
from workerpool.controller.nodes import NodeLister
from workerpool.kube.store import Key
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Node
from workerpool.ports.ledger import Hold, Holdings, Ledger


class PortHolders:
    """Ports are held by pools' pods, by pods that are being created, by reservations, and by other people's pods."""

    def __init__(self, port_ranges: Sequence[range], cache: Cache, node_lister: NodeLister) -> None:
        self._cache, self._node_lister = cache, node_lister
        self._holdings = Holdings(port_ranges)
        self._counted_nodes: Sequence[Node] = ()
        self._last_ledger: Ledger | None = None

    def ledger(self) -> Ledger:
        """Returns a ledger for one pass. Its search goes on from where the last one's ended."""
        while self._cache.changed_pods:
            entry = self._cache.pods.get(key := self._cache.changed_pods.pop())
            self._holdings.replace(("pod", key), [Hold(entry.value.node, entry.value.host_ports)] if entry else [])
        if self._counted_nodes is not (nodes := self._node_lister.nodes):
            self._counted_nodes = nodes
            self._holdings.replace("other pods", [Hold(node.name, node.taken) for node in nodes if node.taken])
        self._last_ledger = self._holdings.ledger(self._last_ledger.cursor if self._last_ledger else 0)
        return self._last_ledger

    def creation_began(self, pod: Json) -> Key:
        key = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._holdings.replace(("creating", key), [Hold(None, parse.host_ports(pod["spec"]))])
        return key

    def creation_ended(self, key: Key) -> None:
        self._holdings.replace(("creating", key), [])

    def reserve(self, pool_uid: str, reservations: Sequence[Reservation]) -> None:
        holds = [Hold(None, [range(kept.start, kept.start + kept.count)]) for kept in reservations]
        self._holdings.replace(("reserved", pool_uid), holds)
