"""Answers `GET /v1/models`. A context length is asked of the engines, since their flags need not give it."""

import asyncio

import msgspec
from aiohttp import web

from workerpool.api.endpoint_table import Engine, Route
from workerpool.api.schema import Json
from workerpool.endpoint.config import Config
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.upstream import Upstreams

PATH = "/v1/models"


class _Meta(msgspec.Struct):
    n_ctx: int | None = None  # llama.cpp's


class _Card(msgspec.Struct):
    max_model_len: int | None = None
    meta: _Meta | None = None


class _Listing(msgspec.Struct):
    data: list[_Card]


class Models:
    def __init__(self, config: Config, upstreams: Upstreams) -> None:
        self._config, self._upstreams = config, upstreams
        self._lengths: dict[str, int] = {}  # by Service. It is kept while the model sleeps.
        self._asked: dict[str, list[Engine]] = {}  # by Service, the engines that gave it

    async def answer(self, client: str, only: str) -> web.Response:
        routes = self._config.routes_of(client)
        if only:
            routes = {only: self._config.route(self._config.resolve(client, only))}
            if not routes[only].loaded:
                message = f"The adapter `{only}` is not loaded on every engine. The pool's status says why."
                raise Refusal(404, "model_not_found", message, "model")

        await asyncio.gather(*map(self._learn_length, {route.url for route in routes.values()}))
        cards = [self._card(name, route) for name, route in routes.items() if route.loaded]
        return web.json_response(cards[0] if only else {"object": "list", "data": cards, "has_more": False})

    def _card(self, name: str, route: Route) -> Json:
        card = {"id": name, "object": "model", "created": 0, "owned_by": self._config.table.pool}
        if length := self._lengths.get(route.url):
            card |= {"max_model_len": length, "context_length": length}
        return card

    async def _learn_length(self, url: str) -> None:
        """A request may reach any group, so the shortest counts."""
        service = self._config.table.services.get(url)
        engines = []
        for group in service.groups if service else ():
            engines += [engine for engine in group.engines if engine.state == "Serving"][:1]
        if not engines or engines == self._asked.get(url):
            return

        try:
            lengths = [await self._length_at(url, engine) for engine in engines]
        except OSError:
            return
        self._asked[url] = engines
        self._lengths[url] = min(filter(None, lengths), default=0)

    async def _length_at(self, service: str, engine: Engine) -> int | None:
        headers = self._config.headers_for_engines(service)
        status, body = await self._upstreams.get(engine.url, PATH, headers)
        if status >= 500:
            raise OSError(f"{engine.name} answered {status}")
        try:
            cards = msgspec.json.decode(body, type=_Listing).data
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        for card in cards:
            if length := card.max_model_len or (card.meta and card.meta.n_ctx):
                return length
        return None
