"""Kopf's watch of the WorkerPools, which feeds the cache.

There is an event handler only, and it returns nothing: any other handler would add a finalizer or write to status.
Three things that Kopf does are made up for here:

- It gives up on a 404 and on any answer that it cannot read. It is then started again.
- It does not report what was deleted while it was not watching. A list does, whenever Kopf has listed.
- It watches nothing, silently, if discovery failed at its start. A regular list shows that, and it is started again.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import kopf

from workerpool.api.schema import GROUP, KIND, PLURAL, VERSION, Json
from workerpool.controller.cache import Resource
from workerpool.kube.backoff import LONGEST_DELAY_SECONDS, Backoff
from workerpool.kube.client import ONLY_METADATA, PAGE_SIZE, WATCH_SECONDS, Api, ApiError
from workerpool.kube.store import Store
from workerpool.kube.watch import list_into, scopes

INSTALL_CRD = "; install the CRD with `workerpool crd | kubectl apply -f -`"
EVENT_SECONDS = 5  # how long a change may take to arrive before the watch counts as broken

log = logging.getLogger(__name__)


class NoDiffs(kopf.DiffBaseStorage):
    """Kopf would deep-copy each object on each event, for diffs that no handler reads."""

    def build(self, **_: Any) -> Any:
        return None

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


@dataclass
class PoolWatch:
    pools: Store[Resource]
    api: Api
    namespaces: Sequence[str]
    take_signals: Callable[[], None]  # Each start of Kopf replaces the process's signal handlers.
    _relisting: asyncio.Event = field(default_factory=asyncio.Event)

    async def fill_cache(self) -> None:
        """Puts every pool into the cache, however many tries that takes."""
        backoff = Backoff()
        while True:
            try:
                for namespace in scopes(self.namespaces):
                    await list_into(self.pools, self.api, KIND, namespace)
                return
            except ApiError as error:
                log.error("cannot list WorkerPools: %s%s", error, INSTALL_CRD if error.code == 404 else "")
                await asyncio.sleep(backoff.after(error))

    async def run(self) -> None:
        """Runs until it is cancelled."""
        backoff = Backoff()
        while True:
            began = time.monotonic()
            try:
                await self._run_kopf()
            except Exception as error:
                log.warning("the watch of WorkerPools ended, and will start again: %r", error)
            if time.monotonic() - began > LONGEST_DELAY_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.after())
            await self.fill_cache()

    async def _run_kopf(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)(self._on_event)

        # kopf.operator() would take our tasks for its own and wait 5 s for them at the end, with the Lease still held.
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=_settings(),
            standalone=True,
            clusterwide=not self.namespaces,
            namespaces=self.namespaces,
        )
        self.take_signals()
        tasks = [*tasks, asyncio.create_task(self._check_regularly())]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in ended:
            if not task.cancelled():
                task.result()  # This raises what ended it.

    async def _on_event(self, **given: Any) -> None:
        change = given["event"]["type"]
        self.pools.on_event(change, given["event"]["object"])
        if change is None:
            self._relisting.set()

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        configuration = self.api.configuration
        authorization = await self.api.authorization() or ""
        scheme, _space, token = authorization.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            proxy_url=configuration.proxy,
        )

    async def _check_regularly(self) -> None:
        """Compares the cache with a list: soon after the start, whenever Kopf lists again, and every 30 s."""
        pauses = Backoff(first_delay=EVENT_SECONDS)
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._relisting.wait(), pauses.after())
            await asyncio.sleep(1)  # Kopf's list comes as one event for each pool.
            self._relisting.clear()
            try:
                for namespace in scopes(self.namespaces):
                    await self._check(namespace)
            except ApiError as error:
                log.warning("cannot list WorkerPools: %s", error)
                await asyncio.sleep(error.retry_after)

    async def _check(self, namespace: str | None) -> None:
        listed: list[Json] = []
        async for page in self.api.pages(KIND, namespace, accept=ONLY_METADATA.format("List")):
            listed += page["items"] or ()
        uids = {body["metadata"]["uid"] for body in listed}
        self.pools.prune(namespace, uids, int(page["metadata"]["resourceVersion"]))

        if any(map(self.pools.is_news, listed)):
            await asyncio.sleep(EVENT_SECONDS)
        if any(map(self.pools.is_news, listed)):
            raise TimeoutError("a list shows a change that the watch has not delivered")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = NoDiffs()
    settings.process.ultimate_exiting_timeout = None  # or Kopf would kill the process some time after it has ended
    settings.watching.chunk_size = PAGE_SIZE
    settings.watching.server_timeout = WATCH_SECONDS
    settings.queueing.idle_timeout = 0.1  # Each waiting worker holds its object's last event in memory.
    settings.networking.error_backoffs = [0.5, 1, 2, 4, 8, 16]
    return settings
