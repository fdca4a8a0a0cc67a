"""The OpenAI-compatible API on the public port."""

import asyncio
import contextlib
import time

from aiohttp import web

from workerpool.endpoint import adapters, media_fields, peers, request_log
from workerpool.endpoint.body import check_names_no_adapter, fields_of, model_of, read_body
from workerpool.endpoint.config import Config
from workerpool.endpoint.delivery import Delivery
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.media import Media
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.relay import relay
from workerpool.endpoint.room import Claim, Room

# Some routers pass any path on to their engines, so this lists what is allowed. A path must match byte for byte, and
# the query is dropped.
INFERENCE_PATHS = frozenset(
    {
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/embeddings",
        "/v1/responses",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v2/rerank",
        "/pooling",
        *(f"{v}/{name}" for v in ("", "/v1") for name in ("rerank", "score", "classify", "tokenize", "detokenize")),
    }
)
MODELS_PATH = "/v1/models"
# Load balancers send no key. Those of GKE and AWS check `/` unless they are told otherwise.
HEALTH_PATHS = ("/", "/health")
READING_METHODS = ("GET", "HEAD")
INSPECTED_FIELDS = peers.FIELDS | media_fields.TOP_LEVEL.keys()
REQUEST_ID = web.RequestKey("request_id", str)


class PublicApi:
    def __init__(self, config: Config, limits: Limits, delivery: Delivery, demands: Demands, media: Media) -> None:
        self._config, self._limits, self._delivery, self._demands = config, limits, delivery, demands
        self._media = media
        self._requests = Room(config, limits.max_requests, "requests")
        self._bytes = Room(config, limits.max_buffered_bytes, "bytes of unanswered requests")
        self._in_flight = 0
        self._last_ended = 0.0

    def idle_since(self) -> float:
        return time.monotonic() if self._in_flight else self._last_ended

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this when the client leaves."""
        request[REQUEST_ID] = request_log.id_of(request)
        if request.method in READING_METHODS and request.path in HEALTH_PATHS:
            return web.Response(text="ok\n")
        meter = Meter(self._config.table.namespace, self._config.table.pool, request[REQUEST_ID])
        self._in_flight += 1
        try:
            return await self._answer(request, meter)
        except Refusal as refusal:
            meter.status, meter.error = refusal.status, refusal.code
            return refusal.response()
        except asyncio.CancelledError:
            meter.client_left()
            raise
        finally:
            self._in_flight -= 1
            self._last_ended = time.monotonic()
            meter.end()
            request_log.write(request, meter)

    async def add_request_id(self, request: web.Request, response: web.StreamResponse) -> None:
        """aiohttp answers a few requests without calling `handle`, such as one with an unknown `Expect`."""
        response.headers[request_log.HEADER] = request.get(REQUEST_ID) or request_log.id_of(request)

    async def _answer(self, request: web.Request, meter: Meter) -> web.StreamResponse:
        meter.key = self._authenticate(request)
        path = request.rel_url.raw_path
        if request.method == "POST" and path in INFERENCE_PATHS:
            return await self._infer(request, meter)
        if request.method in READING_METHODS and (path == MODELS_PATH or path.startswith(f"{MODELS_PATH}/")):
            response = self._models(request.path.removeprefix(MODELS_PATH).removeprefix("/"))
            meter.status = response.status
            return response
        message = f"{request.method} {path[:256]} is not served here. Only inference routes and {MODELS_PATH} are."
        raise Refusal(404, "unknown_url", message)

    def _authenticate(self, request: web.Request) -> str:
        if (keys := self._config.client_keys) is None:
            return ""
        if name := keys.name_of(request):
            return name
        raise Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send `Authorization: Bearer KEY`.")

    def _models(self, only: str) -> web.Response:
        table = self._config.table
        loaded = (name for name, route in table.routes.items() if route.loaded)
        listed = {name: {"id": name, "object": "model", "created": 0, "owned_by": table.pool} for name in loaded}
        if only and not self._config.route(only).loaded:
            message = f"The adapter `{only}` is not loaded on every engine. The pool's status says why."
            raise Refusal(404, "model_not_found", message, "model")
        return web.json_response(listed[only] if only else {"object": "list", "data": list(listed.values())})

    async def _infer(self, request: web.Request, meter: Meter) -> web.StreamResponse:
        with contextlib.ExitStack() as until_the_end:
            place = until_the_end.enter_context(self._requests.claim(meter.key))
            place.grow(1)
            with self._bytes.claim(meter.key) as buffered:
                body = await read_body(request, self._limits, buffered)
                model = model_of(body)
                route = self._config.route(model)
                meter.model = model
                place.assign(route.model)
                buffered.assign(route.model)
                if route.model in self._config.models_with_adapters:
                    check_names_no_adapter(body)
                adapters.check_path(route, request.path)
                body = await self._safe_for_engines(body, request.path, buffered)
                until_the_end.enter_context(self._demands.in_flight(route.model))
                until_the_end.enter_context(meter.in_flight())
                answer = await self._delivery.deliver(request, model, body, meter)
            del body  # A long stream must not keep it in memory.
            return await relay(request, answer, meter)

    async def _safe_for_engines(self, body: bytearray, path: str, buffered: Claim) -> bytearray:
        """A body that makes an engine fetch, open or connect to nothing."""
        fields = fields_of(body, only_once=INSPECTED_FIELDS)
        peers.check_names_no_peer(fields)
        return await self._media.inlined(body, fields, path, buffered)
