"""Leader election on a Lease."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable

from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.models.v1_lease import V1Lease
from kubernetes.aio.client.models.v1_object_meta import V1ObjectMeta
from kubernetes.aio.leaderelection.electionconfig import Config
from kubernetes.aio.leaderelection.leaderelection import LeaderElection
from kubernetes.aio.leaderelection.leaderelectionrecord import LeaderElectionRecord
from kubernetes.aio.leaderelection.resourcelock.leaselock import LeaseLock

from workerpool.kube.client import Api, ApiError

LEASE = "workerpool"
LEASE_SECONDS = 12
RENEW_SECONDS = 7
RETRY_SECONDS = 1
CALL_SECONDS = 3

log = logging.getLogger(__name__)


class Lock(LeaseLock):
    async def create(self, name: str, namespace: str, election_record: LeaderElectionRecord) -> bool:
        """The library passes `pretty=True`, which its own client refuses, so it never creates the Lease."""
        lease = V1Lease(metadata=V1ObjectMeta(name=name), spec=self.update_lease(election_record))
        await self.api_instance.create_namespaced_lease(namespace, lease)
        return True


class Election(LeaderElection):
    async def try_acquire_or_renew(self) -> bool:
        """The library lets a connection error end the renewals, and a call that hangs outlast the lease."""
        try:
            return await asyncio.wait_for(super().try_acquire_or_renew(), CALL_SECONDS)
        except Exception as error:
            log.warning("cannot reach the Lease: %r", error)
            return False


async def as_leader(api: Api, work: Callable[[], Awaitable[None]]) -> None:
    """Waits for the Lease, and works for as long as it is held."""
    async with ApiClient(api.configuration) as client:
        lock = Lock(LEASE, api.namespace, f"{socket.gethostname()}-{secrets.token_hex(4)}", client)
        election = Election(Config(lock, LEASE_SECONDS, RENEW_SECONDS, RETRY_SECONDS, _nothing, _nothing))
        log.info("waiting for the Lease %s/%s", api.namespace, LEASE)
        await election.acquire()
        log.info("leading")

        renewing = asyncio.create_task(election.renew_loop())
        working = asyncio.ensure_future(work())
        try:
            await asyncio.wait((renewing, working), return_when=asyncio.FIRST_COMPLETED)
            if renewing.done():
                raise ApiError(0, f"lost the Lease {api.namespace}/{LEASE}")
            working.result()
        finally:
            for task in (renewing, working):
                task.cancel()
            await asyncio.wait((renewing, working))
            with contextlib.suppress(Exception):  # It expires by itself.
                await asyncio.wait_for(_release(lock), CALL_SECONDS)


async def _release(lock: LeaseLock) -> None:
    """A Lease without a holder is taken at once."""
    lease = await lock.api_instance.read_namespaced_lease(lock.name, lock.namespace)
    if lease.spec and lease.spec.holder_identity == lock.identity:
        lease.spec.holder_identity = None
        await lock.api_instance.replace_namespaced_lease(lock.name, lock.namespace, lease)


async def _nothing() -> None:
    pass
