"""Generates a pool's tokens, and keeps each in a Secret for as long as pods hold it."""

import asyncio
import base64
import secrets
from dataclasses import dataclass, field

from workerpool.api.schema import Json
from workerpool.controller.object_writer import ObjectWriter
from workerpool.kube.client import ApiError
from workerpool.manifests import secret
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.specs.group import SecretRef


class SecretLost(Exception):
    """A generated Secret is gone, and a new token would not be the one that the running pods hold."""

    def __init__(self, name: str) -> None:
        advice = "put it back, or delete all the pods that use it so that they start with a new one"
        super().__init__(f"the Secret {name} was deleted while running pods hold its token; {advice}")
        self.problem = Problem(reasons.SECRET_LOST, str(self))


@dataclass(frozen=True)
class SecretWriter:
    objects: ObjectWriter
    _tokens: dict[SecretRef, str] = field(default_factory=dict)  # so that a deleted Secret can be put back as it was
    _adopting: asyncio.Lock = field(default_factory=asyncio.Lock)  # Many orphans lead to the same Secret at once.

    async def ensure(self, reference: SecretRef, in_use: bool = False) -> None:
        """Generates a token unless there is one. A token that is `in_use` by running pods is never replaced."""
        if await self.adopt(reference):
            return
        if in_use and reference not in self._tokens:
            raise SecretLost(reference.name)
        token = self._tokens.get(reference) or secrets.token_hex(32)
        live, _ = await self.objects.create(secret.secret(self.objects.pool, reference, token))
        if parse.owner(live) != self.objects.pool.uid:
            raise self.objects.name_taken("Secret", live)
        self._remember_token(reference, live)

    async def token(self, reference: SecretRef) -> str:
        """The token in a generated Secret, which is created if it is missing."""
        await self.ensure(reference)
        return self._tokens[reference].strip()

    async def adopt(self, reference: SecretRef) -> bool:
        """Gives a generated Secret its owner back if it is an orphan. Returns whether the Secret exists."""
        async with self._adopting:
            return await self._adopt(reference)

    async def _adopt(self, reference: SecretRef) -> bool:
        try:
            live = await self.objects.context.api.get("Secret", self.objects.pool.namespace, reference.name)
        except ApiError as error:
            if not error.object_missing:
                raise
            return False
        manifest = secret.secret(self.objects.pool, reference, "")
        await self.objects.claim(manifest, live)
        self._remember_token(reference, live)
        if not parse.owner(live):
            await self.objects.patch(
                "Secret", live, "/metadata/ownerReferences", manifest["metadata"]["ownerReferences"]
            )
            self.objects.log("adopted", "Secret", reference.name)
        return True

    def _remember_token(self, reference: SecretRef, live: Json) -> None:
        self._tokens[reference] = base64.b64decode(live.get("data", {}).get(reference.key, "")).decode()
