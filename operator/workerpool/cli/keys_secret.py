"""The Secret with the clients' keys. An entry is a client, with one key a line and the newest last."""

import base64
import hashlib
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from workerpool.api.schema import Json
from workerpool.cli.cluster import persistently
from workerpool.kube.client import Api, ApiError

FIELD_MANAGER = "workerpool-keys"


@dataclass(frozen=True)
class KeysSecret:
    namespace: str
    name: str
    body: Json | None  # None if it does not exist

    @property
    def clients(self) -> dict[str, list[str]]:
        """Those that have a key."""
        entries = (self.body or {}).get("data") or {}
        found = {client: _keys(value) for client, value in sorted(entries.items())}
        return {client: keys for client, keys in found.items() if keys}

    @property
    def controller(self) -> str | None:
        """What writes it from somewhere else, as a SealedSecret or an ExternalSecret does."""
        for owner in (self.body or {}).get("metadata", {}).get("ownerReferences", ()):
            if owner.get("controller"):
                return f"{owner['kind']} {owner['name']}"
        return None


def new_key() -> str:
    return f"sk-{secrets.token_hex(24)}"


def id_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:8]


async def read(api: Api, namespace: str, name: str) -> KeysSecret:
    try:
        return KeysSecret(namespace, name, await api.get("Secret", namespace, name))
    except ApiError as error:
        if not error.object_missing:
            raise
        return KeysSecret(namespace, name, None)


async def edit(api: Api, secret: KeysSecret, client: str, change: Callable[[list[str]], list[str]]) -> KeysSecret:
    """Applies `change` to the client's latest keys. It must be safe to repeat, since an answer can get lost."""

    async def attempt() -> KeysSecret | None:
        latest = await read(api, secret.namespace, secret.name)
        before = latest.clients.get(client, [])
        after = change(before)
        if after == before:
            return latest
        try:
            return KeysSecret(secret.namespace, secret.name, await _write(api, latest, client, after))
        except ApiError as error:
            deleted = error.object_missing and latest.body is not None
            if error.code == 409 or deleted:  # Someone else came first.
                return None
            raise

    while True:
        if edited := await persistently(attempt):
            return edited


async def _write(api: Api, secret: KeysSecret, client: str, keys: list[str]) -> Json:
    text = "\n".join(keys).encode(errors="surrogateescape")
    data = {client: base64.b64encode(text).decode() or None}
    if secret.body is None:
        meta = {"name": secret.name, "namespace": secret.namespace}
        manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": meta, "data": data}
        return await api.create(manifest, fieldManager=FIELD_MANAGER)

    patch = {"metadata": {"resourceVersion": secret.body["metadata"]["resourceVersion"]}, "data": data}
    return await api.call("PATCH", "Secret", secret.namespace, secret.name, patch, fieldManager=FIELD_MANAGER)


def _keys(value: str) -> list[str]:
    """As the endpoint reads them."""
    text = base64.b64decode(value or "").decode("utf-8-sig", "surrogateescape")
    return [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
