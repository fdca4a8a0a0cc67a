"""The operator's process: what it starts, and in which order."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable
from functools import partial

import prometheus_client
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from workerpool.controller.cache import Cache
from workerpool.controller.clients import calls
from workerpool.controller.context import OperatorContext, Options
from workerpool.controller.pool_watch import PoolWatch
from workerpool.controller.reconcile import Reconciler
from workerpool.controller.telemetry import metrics
from workerpool.controller.telemetry.gauges import Gauges
from workerpool.kube import watch
from workerpool.kube.client import Api, connect
from workerpool.kube.kinds import APPLIED_KINDS
from workerpool.kube.store import Key
from workerpool.ports import ranges

log = logging.getLogger(__name__)


class Operator:
    """Keeps a reconciler running for each pool.

    Every task that outlives a call belongs to one task group. The tasks retry what can fail for outside reasons; if
    one dies all the same, the group ends the process, and Kubernetes starts it again.
    """

    def __init__(self, options: Options, api: Api, take_signals: Callable[[], None]) -> None:
        self._options = options
        self._api = api
        self._cache = Cache(self._pool_changed, self._wake)
        self._pool_watch = PoolWatch(self._cache.pools, api, options.namespaces, take_signals)
        self._tasks = asyncio.TaskGroup()
        self._reconcilers: dict[str, Reconciler] = {}
        self._context: OperatorContext | None = None  # while pools are being reconciled

    async def run(self) -> None:
        metrics.LEADER.set(1)
        # Parsed events are short-lived and hold no cycles, so collecting often, or among imports, only costs time.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        async with calls.session() as http, self._tasks:
            await self._fill_cache()
            self._context = OperatorContext(self._options, self._api, self._cache, http)
            try:
                prometheus_client.REGISTRY.register(Gauges(self._context))
                for pool in [resource.pool for resource in self._cache.pools]:
                    self._pool_changed((pool.namespace, pool.name), pool.uid)
                port_ranges = ranges.show(self._options.port_ranges)
                log.info("reconciling", extra={"pools": len(self._reconcilers), "ports": port_ranges})
                await self._pool_watch.run()
            finally:
                self._context = None

    async def _fill_cache(self) -> None:
        """Starts the watches of what pools own. No port may be allocated before every pod is known."""
        first_lists = []
        for kind in ("Pod", *APPLIED_KINDS):
            store = self._cache.stores[kind]
            for namespace in watch.scopes(self._options.namespaces):
                listed = asyncio.Event()
                first_lists.append(listed)
                self._tasks.create_task(watch.keep_current(store, self._api, kind, namespace, listed))

        await self._pool_watch.fill_cache()
        for listed in first_lists:
            await listed.wait()

    def _pool_changed(self, key: Key, uid: str) -> None:
        entry = self._cache.pools.get(key)
        if not entry or entry.uid != uid or entry.value.deleting:
            if reconciler := self._reconcilers.pop(uid, None):
                reconciler.stop()
        elif uid in self._reconcilers:
            self._reconcilers[uid].update(entry.value)
        elif self._context:
            self._reconcilers[uid] = Reconciler(self._context, entry.value, self._tasks)
            self._reconcilers[uid].start()

    def _wake(self, uid: str) -> None:
        if reconciler := self._reconcilers.get(uid):
            reconciler.wake()


async def run(options: Options) -> None:
    """Runs until SIGTERM or SIGINT."""
    for warning in ranges.warnings(options.port_ranges):
        log.warning(warning)
    if not options.image:
        log.warning("without --image there is no preflight, so a port held outside Kubernetes goes unnoticed")
    if not options.image and not options.endpoint_image:
        log.warning("without --image there is no guard either, so anyone can use every route of engines and routers")
    take_signals = partial(_cancel_on_signal, asyncio.current_task())
    take_signals()
    api = await connect()
    api.configuration.client_session_kwargs = {"trust_env": False}  # or each call would look for proxies and a .netrc
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(api.close)
        stack.enter_context(contextlib.suppress(asyncio.CancelledError))
        if options.metrics_port:
            await stack.enter_async_context(_serving(options.metrics_port))
        operator = Operator(options, api, take_signals)
        if options.leader_elect:
            from workerpool.kube.election import as_leader  # It loads the client's model classes.

            await as_leader(api, operator.run)
        else:
            await operator.run()


def _cancel_on_signal(task: asyncio.Task[None] | None) -> None:
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


@contextlib.asynccontextmanager
async def _serving(port: int) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/metrics", make_aiohttp_handler())])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
    try:
        yield
    finally:
        await runner.cleanup()
