"""What all observers have in common."""

from dataclasses import dataclass
from typing import Any

from workerpool.api.pool import Pool
from workerpool.controller.clients.endpoint import EndpointClient
from workerpool.controller.clients.engines import EngineClient
from workerpool.controller.context import OperatorContext
from workerpool.controller.secret_values import SecretValues
from workerpool.plan.observed.snapshot import Worker
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.worker import SecretRef


@dataclass(frozen=True)
class PoolAccess:
    """How one pool's pods are reached."""

    context: OperatorContext
    pool: Pool
    secrets: SecretValues
    endpoint: EndpointClient

    def metrics_of(self, leader: Worker, api: EngineApi) -> EngineClient:
        """A client without the engine's key, which /metrics does not ask for."""
        return EngineClient(self.context.http, leader.url() or "", api, None)

    async def engine(self, leader: Worker, api: EngineApi) -> EngineClient:
        key, admin_key = await self._key(leader.record.key_secret), await self._key(api.admin_key)
        return EngineClient(self.context.http, leader.url() or "", api, key, admin_key)

    async def _key(self, secret: tuple[str, str] | None) -> str | None:
        return await self.secrets.if_present(SecretRef(*secret)) if secret else None


class Observer:
    """It lives for as long as passes yield its request."""

    pause: float = 1  # the seconds until the next call
    prompt = True  # whether a change in the request ends the pause

    def __init__(self, access: PoolAccess) -> None:
        self.access = access

    async def run(self, request: Any) -> Any:
        raise NotImplementedError
