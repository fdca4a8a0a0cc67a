"""The table and the keys that a replica serves with. They follow the mounted files, and the table also takes pushes."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workerpool.api.endpoint_table import Receipt, Route, Table, Wording
from workerpool.api.guard import key_headers
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.keys import Keys, read_secret

REFRESH_SECONDS = 0.5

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
        key = self.engine_keys.get(model)
        headers = {"Content-Type": "application/json", **key_headers(self._pool_key)}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def route(self, name: str) -> Route:
        if route := self.table.routes.get(name):
            return route
        message = f"The model `{name[:256]}` does not exist. GET /v1/models lists those that do."
        raise Refusal(404, "model_not_found", message, "model")

    def receipt(self) -> Receipt:
        keys = None if self.client_keys is None else len(self.client_keys)
        engine_keys = len(self.engine_keys) if self._mounts.engine_keys else None
        return Receipt(version=self.table.version, keys=keys, engine_keys=engine_keys)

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
        for follower in self._followers:
            follower(table)
        self._replaced.set()
        self._replaced = asyncio.Event()

    def _read_secrets(self) -> None:
        mounts = self._mounts
        self.client_keys = Keys(read_secret(mounts.client_keys)) if mounts.client_keys else None
        self.engine_keys = read_secret(mounts.engine_keys) if mounts.engine_keys else {}
        self._pool_key = read_secret(mounts.pool_key).get("token") if mounts.pool_key else None
        self.push_token = Keys(read_secret(mounts.push_token))
        receipt = self.receipt()
        if 0 not in (receipt.keys, receipt.engine_keys):
            self.has_had_keys = True


def _is_renamed(name: str, route: Route) -> bool:
    """Whether the engines know an adapter by an internal name. One that their args load has none."""
    return route.send_as is not None and not f":{route.send_as}".endswith(f":{name}")
