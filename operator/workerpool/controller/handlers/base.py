"""What all handlers have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from workerpool.api.pool import Pool
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.endpoint import EndpointClient
from workerpool.controller.clients.engines import EngineClient, Load
from workerpool.controller.context import OperatorContext
from workerpool.controller.object_writer import ObjectWriter
from workerpool.controller.secret_values import SecretValues
from workerpool.controller.secret_writer import SecretWriter
from workerpool.manifests import guard
from workerpool.plan.core.observed.snapshot import Request, Worker
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.group import SecretRef

RequestT = TypeVar("RequestT", bound=Request[Any])


@dataclass(frozen=True)
class PoolAccess:
    """How one pool's pods are reached."""

    context: OperatorContext
    pool: Pool
    secrets: SecretValues
    endpoint: EndpointClient

    def metrics_of(self, leader: Worker, api: EngineApi) -> "EngineMetrics":
        return EngineMetrics(self, leader, api)

    async def engine(self, leader: Worker, api: EngineApi) -> EngineClient:
        key = await self.key(leader.record.key_secret)
        admin_key = await self.key(api.admin_key)
        return EngineClient(
            self.context.http, leader.url() or "", api, key, admin_key, await self.pool_key(bool(leader.guard))
        )

    async def pool_key(self, guarded: bool) -> str | None:
        """What a call to a guarded program bears."""
        if not guarded:
            return None
        reference = guard.key(self.pool)
        key = await self.secrets.if_present(reference)
        if key is None:  # The kubelets hand a new one out to the running guards.
            return await SecretWriter(ObjectWriter(self.context, self.pool)).token(reference)
        return key

    async def key(self, secret: tuple[str, str] | None) -> str | None:
        if not secret:
            return None
        return await self.secrets.if_present(SecretRef(*secret))


@dataclass(frozen=True)
class EngineMetrics:
    """An engine's /metrics, for which the engine's own key is read only if it asks for one there."""

    access: PoolAccess
    leader: Worker
    api: EngineApi

    async def load(self) -> Load:
        key = await self.access.key(self.leader.record.key_secret) if self.api.metrics.needs_key else None
        pool_key = await self.access.pool_key(bool(self.leader.guard))
        try:
            return await EngineClient(
                self.access.context.http, self.leader.url() or "", self.api, key, pool_key=pool_key
            ).load()
        except CallFailed as failure:
            if (key or pool_key) and failure.status == 401:  # The key may have been replaced.
                self.access.secrets.forget()
            raise


class Handler(Generic[RequestT]):
    """Makes the calls of one request. It lives for as long as passes yield that request, and may keep state so long."""

    handles: ClassVar[type[Request[Any]]]
    pause: float = 1  # the seconds until the next call
    prompt = True  # whether a change in the request ends the pause
    urgent = False  # whether a new report starts a pass at once, without waiting for more events

    def __init__(self, access: PoolAccess) -> None:
        self.access = access

    async def run(self, request: RequestT) -> object:
        """Makes one call, and returns its report."""
        raise NotImplementedError
