"""Looking at nodes and at other people's pods. Neither is cached, so a large cluster costs no memory."""

import asyncio
import logging
import time
from collections import defaultdict

from workerpool.api import names
from workerpool.controller.cache import Cache
from workerpool.kube.client import Api, ApiError
from workerpool.kube.store import identify
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Amounts, Node

Usage = tuple[Amounts, tuple[range, ...]]  # a pod's requests and its host ports

log = logging.getLogger(__name__)


class NodeLister:
    """Lists the nodes for all pools together, when some pod is unschedulable."""

    def __init__(self, api: Api, cache: Cache, all_namespaces: bool) -> None:
        self.nodes: tuple[Node, ...] = ()
        self._api = api
        self._cache = cache
        self._selector = f"!{names.POOL}" if all_namespaces else ""
        self._one_at_a_time = asyncio.Lock()
        self._began = 0.0
        self._next_allowed = 0.0

    async def list_nodes(self) -> tuple[Node, ...]:
        """Returns the nodes as they are at some time after the call.

        Callers that wait together share one list, and listing takes at most a fifth of the time.
        """
        asked = time.monotonic()
        async with self._one_at_a_time:
            if self._began < asked:
                await asyncio.sleep(self._next_allowed - time.monotonic())
                began = time.monotonic()
                self.nodes = await asyncio.shield(self._list())
                self._began = began
                self._next_allowed = time.monotonic() + max(0.3, 4 * (time.monotonic() - began))
        return self.nodes

    async def _list(self) -> tuple[Node, ...]:
        nodes = []
        try:
            others = await self._usage_of_other_pods()
            async for page in self._api.pages("Node", None):
                for node in page["items"]:
                    nodes.append(parse.node(node, others[node["metadata"]["name"]]))
        except ApiError as error:
            if error.code != 403:
                raise
            log.warning("no block can be chosen again without the right to list nodes and pods: %s", error)
            return ()
        return tuple(nodes)

    async def _usage_of_other_pods(self) -> defaultdict[str, list[Usage]]:
        """What the pods that the cache does not hold take of each node."""
        by_node = defaultdict[str, list[Usage]](list)
        async for page in self._api.pages("Pod", None, self._selector):
            for pod in page["items"]:
                spec = pod["spec"]
                key, _, _ = identify(pod)
                finished = pod["status"].get("phase") in ("Succeeded", "Failed")
                if spec.get("nodeName") and not finished and not self._cache.pods.get(key):
                    by_node[spec["nodeName"]].append((parse.requests(spec), parse.host_ports(spec)))
        return by_node


async def is_dead(api: Api, node: str) -> bool:
    try:
        return not parse.node_is_ready(await api.get("Node", None, node))
    except ApiError as error:
        if not error.object_missing:
            raise
        return True
