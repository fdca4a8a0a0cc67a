"""The tokens and keys that the operator shows to a pool's pods."""

import base64

from workerpool.kube.client import Api, ApiError
from workerpool.specs.group import SecretRef


class SecretValues:
    """Each is read once, and again after a pod has refused one."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._known: dict[tuple[str, str], str] = {}

    async def get(self, secret: SecretRef) -> str:
        if (secret.name, secret.key) not in self._known:
            body = await self._api.get("Secret", self._namespace, secret.name)
            self._known[secret.name, secret.key] = base64.b64decode(body["data"][secret.key]).decode().strip()
        return self._known[secret.name, secret.key]

    async def if_present(self, secret: SecretRef) -> str | None:
        try:
            return await self.get(secret)
        except KeyError:
            return None
        except ApiError as error:
            if not error.object_missing:
                raise
            return None

    def forget(self) -> None:
        self._known.clear()
