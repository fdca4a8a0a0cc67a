"""The table and the keys that a replica serves with. They follow the mounted files, and the table also takes pushes."""

import asyncio
import hmac
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workerpool.api.endpoint_table import Client, Receipt, Route, Table, Wording
from workerpool.api.guard import MODEL_HEADER, key_headers
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.keys import Keys, read_secret

REFRESH_SECONDS = 0.5
UNLISTED_CLIENT = Client()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mounts:
    table: Path
    push_token: Path
    client_keys: Path | None = None  # Without it, no key is asked for.
    engine_keys: Path | None = None
    pool_key: Path | None = None


class Config:
    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._file = mounts.table.read_bytes()
        self._followers: list[Callable[[Table], None]] = []
        self._replaced = asyncio.Event()
        self.wording = Wording()
        self.pushed_at = time.monotonic()
        """When the operator was last heard, or else when the replica started."""
        self.has_had_keys = False
        """Whether each Secret that it was given has had a key. Revoking them all later must still give 401."""
        self._take(Table.model_validate_json(self._file))
        self._read_secrets()

    def on_table(self, follower: Callable[[Table], None]) -> None:
        """Calls it with this table, and with each later one before any request is routed by it."""
        self._followers.append(follower)
        follower(self.table)

    async def next_table(self) -> None:
        await self._replaced.wait()

    def headers_for(self, model: str) -> dict[str, str]:
        """What every request to the routers of this model carries."""
        headers = key_headers(self._pool_key)
        if key := self.engine_keys.get(model):
            headers["Authorization"] = f"Bearer {key.splitlines()[0]}"
        return headers

    def headers_for_engines(self, service: str) -> dict[str, str]:
        """The same for the engines behind a Service."""
        headers = self.headers_for(self.models_by_service.get(service, ""))
        if listed := self.table.services.get(service):
            headers[MODEL_HEADER] = listed.model
        return headers

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    def signature(self, *words: str) -> str:
        """Every replica gives the same words the same one, and nobody without the operator's token can."""
        return hmac.new(self._token, json.dumps(words).encode(), "sha256").hexdigest()

    def client(self, name: str) -> Client:
        return self.table.clients.get(name, UNLISTED_CLIENT)

    def resolve(self, client: str, asked_as: str) -> str:
        """The name of the route for what a client has sent. It cannot tell a model that it may not use from none."""
        allowed = self.client(client).names
        name = asked_as if asked_as in self.table.routes else self.table.aliases.get(asked_as)
        if name not in self.table.routes or (allowed is not None and asked_as not in allowed):
            raise _no_such_model(asked_as)
        return name

    def route(self, name: str) -> Route:
        if route := self.table.routes.get(name):
            return route
        raise _no_such_model(name)

    def routes_of(self, client: str) -> dict[str, Route]:
        """By all the names that it may send."""
        routes = dict(self.table.routes)
        for alias, name in self.table.aliases.items():
            if name in self.table.routes:
                routes.setdefault(alias, self.table.routes[name])
        allowed = self.client(client).names
        return {name: route for name, route in routes.items() if allowed is None or name in allowed}

    def receipt(self) -> Receipt:
        keys = self.client_keys
        return Receipt(
            version=self.table.version,
            keys=None if keys is None else len(keys),
            engine_keys=len(self.engine_keys) if self._mounts.engine_keys else None,
            clients_without_keys=() if keys is None else tuple(sorted(self.table.clients.keys() - keys.names)),
        )

    def offer(self, table: Table) -> None:
        """The mounted file lags behind pushes, so an older table may arrive after a newer one."""
        if table != self.table and (table.uid != self.table.uid or table.version >= self.table.version):
            self._take(table)
            log.info("serving version %d of the table, with %d models", table.version, len(table.routes))

    async def follow_files(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await asyncio.to_thread(self._read_secrets)
                if (content := self._mounts.table.read_bytes()) != self._file:
                    self._file = content
                    self.offer(Table.model_validate_json(content))
            except (OSError, ValueError) as error:
                log.warning("a mounted file cannot be read, so its last content stays in use: %s", error)

    def _take(self, table: Table) -> None:
        self.table = table
        self.wording = table.wording or self.wording
        self.models = {route.model for route in table.routes.values()}
        self.models_with_adapters = {route.model for name, route in table.routes.items() if _is_renamed(name, route)}
        self.models_by_service = {route.url: route.model for route in table.routes.values()}
        self.models_by_service |= {route.canary.url: route.model for route in table.routes.values() if route.canary}
        for follower in self._followers:
            follower(table)
        self._replaced.set()
        self._replaced = asyncio.Event()

    def _read_secrets(self) -> None:
        mounts = self._mounts
        self.client_keys = Keys(read_secret(mounts.client_keys)) if mounts.client_keys else None
        self.engine_keys = read_secret(mounts.engine_keys) if mounts.engine_keys else {}
        self._pool_key = read_secret(mounts.pool_key).get("token") if mounts.pool_key else None
        tokens = read_secret(mounts.push_token)
        self.push_token = Keys(tokens)
        self._token = tokens.get("token", "").encode()
        receipt = self.receipt()
        if 0 not in (receipt.keys, receipt.engine_keys):
            self.has_had_keys = True


def _no_such_model(name: str) -> Refusal:
    message = f"The model `{name[:256]}` does not exist. GET /v1/models lists those that do."
    return Refusal(404, "model_not_found", message, "model")


def _is_renamed(name: str, route: Route) -> bool:
    """Whether the engines know an adapter by an internal name. One that their args load has none."""
    return route.send_as is not None and not f":{route.send_as}".endswith(f":{name}")
