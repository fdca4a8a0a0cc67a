"""What the reconcilers of all pools have in common."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp

from workerpool.api.pool import Pool
from workerpool.api.status import Placement, PoolStatus, Quarantine
from workerpool.controller.cache import Cache
from workerpool.controller.nodes import NodeLister
from workerpool.controller.pacing import PlanningBudget
from workerpool.controller.port_holders import PortHolders
from workerpool.controller.status_writer import ProgressBudget
from workerpool.kube.client import Api
from workerpool.kube.limiter import Limiter
from workerpool.manifests.attempt import PodOptions
from workerpool.manifests.weights import DEFAULT_DIRECTORY, Downloader
from workerpool.plan.core.observed.snapshot import Cluster, Worker

CONCURRENT_NEW_POOLS = 3


@dataclass(frozen=True)
class Options:
    port_ranges: Sequence[range]
    namespaces: Sequence[str] = ()
    image: str | None = None
    metrics_port: int | None = None
    leader_elect: bool = False
    image_mirror: str = ""
    endpoint_image: str | None = None
    weights_directory: str = DEFAULT_DIRECTORY
    weights_max_bytes: int | None = None


class OperatorContext:
    def __init__(self, options: Options, api: Api, cache: Cache, http: aiohttp.ClientSession) -> None:
        self.api, self.cache, self.http = api, cache, http
        self.image_mirror = options.image_mirror
        self.node_lister = NodeLister(api, cache, all_namespaces=not options.namespaces)
        self.ports = PortHolders(options.port_ranges, cache, self.node_lister)
        images = options.image, options.endpoint_image or options.image
        downloader = Downloader(images[1] or "", options.weights_directory, options.weights_max_bytes)
        self.cluster = Cluster(
            options.port_ranges,
            self.ports.ledger,
            self._workers,
            self._quarantine,
            *images,
            PodOptions(downloader, images[1]),
            self._placements,
            self._pools_in,
        )
        self.progress_budget = ProgressBudget()
        self.planning = asyncio.Lock()
        # After a restore, a thousand pools have no pods. They start a few at a time, so that their manifests do not
        # fill the memory, and a running pool's lost pod does not queue behind all of theirs.
        self.new_pools = Limiter(CONCURRENT_NEW_POOLS)
        self.starting_pools = PlanningBudget()  # Or each of a thousand pools would plan for each of its pods' events.
        self.statuses: dict[str, PoolStatus] = {}  # the latest of each pool, by UID; change it with `set_status`
        self._quarantines: dict[str, Sequence[Quarantine]] = {}  # of only the pools that have any

    def set_status(self, uid: str, status: PoolStatus | None) -> None:
        """Shows a pool's reservations and quarantine to the other pools. None means that the pool is gone."""
        self.statuses.pop(uid, None)
        self._quarantines.pop(uid, None)
        self.ports.reserve(uid, status.reservations if status else ())
        if status:
            self.statuses[uid] = status
            if status.quarantine:
                self._quarantines[uid] = status.quarantine

    def _workers(self) -> list[Worker]:
        return list(self.cache.pods)

    def _placements(self, besides: str) -> dict[str, Placement]:
        return {uid: status.placement for uid, status in self.statuses.items() if status.placement and uid != besides}

    def _pools_in(self, namespace: str) -> dict[Pool, Sequence[Worker]]:
        pools = (resource.pool for resource in self.cache.pools)
        return {pool: self.cache.pods.owned_by(pool.uid) for pool in pools if pool.namespace == namespace}

    def _quarantine(self, besides: str) -> list[Quarantine]:
        return [entry for uid, entries in self._quarantines.items() if uid != besides for entry in entries]
