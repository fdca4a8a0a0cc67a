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
        self._cache = cache
        self._node_lister = node_lister
        self._holdings = Holdings(port_ranges)
        self._counted_nodes: Sequence[Node] = ()
        self._last_ledger: Ledger | None = None

    def ledger(self) -> Ledger:
        """Returns a ledger for one pass. Its search goes on from where the last one's ended."""
        while self._cache.changed_pods:
            key = self._cache.changed_pods.pop()
            holds = []
            if entry := self._cache.pods.get(key):
                holds.append(Hold(entry.value.node, entry.value.host_ports))
            self._holdings.replace(("pod", key), holds)

        nodes = self._node_lister.nodes
        if nodes is not self._counted_nodes:
            self._counted_nodes = nodes
            self._holdings.replace("other pods", [Hold(node.name, node.taken) for node in nodes if node.taken])

        cursor = self._last_ledger.cursor if self._last_ledger else 0
        self._last_ledger = self._holdings.ledger(cursor)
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
