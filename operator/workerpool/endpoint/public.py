"""The API on the public port: who is calling, and which route."""

import asyncio
import re
import time

from aiohttp import web

from workerpool.endpoint import cors, forms, models, request_log
from workerpool.endpoint.config import Config
from workerpool.endpoint.engines import stored
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.models import Models
from workerpool.endpoint.serving import Serving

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
STORED_RESPONSE = re.compile(rf"(?:GET|DELETE) {stored.PATH}/({stored.ID})|POST {stored.PATH}/({stored.ID})/cancel")
# Load balancers send no key. Those of GKE and AWS check `/` unless they are told otherwise.
HEALTH_PATHS = ("/", "/health")
READING_METHODS = ("GET", "HEAD")
METER = web.RequestKey("meter", Meter)


class PublicApi:
    def __init__(self, config: Config, serving: Serving, listing: Models) -> None:
        self._config, self._serving, self._models = config, serving, listing
        self._in_flight = 0
        self._last_ended = 0.0

    def idle_since(self) -> float:
        return time.monotonic() if self._in_flight else self._last_ended

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this when the client leaves."""
        table = self._config.table
        if request.method in READING_METHODS and request.path in HEALTH_PATHS:
            return web.Response(text="ok\n")
        if cors.is_preflight(request, table.cors_origins):
            return cors.preflight(request)

        meter = request[METER] = Meter(table.namespace, table.pool, request_log.id_of(request))
        self._in_flight += 1
        try:
            return await self._answer(request, meter)
        except Refusal as refusal:
            meter.status, meter.error = refusal.status, refusal.code
            return refusal.response(request.path)
        except asyncio.CancelledError:
            meter.client_left()
            raise
        finally:
            self._in_flight -= 1
            self._last_ended = time.monotonic()
            meter.end()
            request_log.write(request, meter)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """aiohttp answers a few requests without calling `handle`, such as one with an unknown `Expect`."""
        meter = request.get(METER)
        response.headers[request_log.HEADER] = meter.request_id if meter else request_log.id_of(request)
        response.headers.update(cors.headers(request, self._config.table.cors_origins))
        if meter:
            response.headers.update(meter.headers)

    async def _answer(self, request: web.Request, meter: Meter) -> web.StreamResponse:
        meter.key = self._authenticate(request)
        path = request.rel_url.raw_path
        if request.method == "POST" and (path in INFERENCE_PATHS or path in forms.PATHS):
            return await self._serving.infer(request, meter)
        if found := STORED_RESPONSE.fullmatch(f"{request.method} {path}"):
            return await self._serving.stored_response(request, found[1] or found[2], meter)
        if request.method in READING_METHODS and (path == models.PATH or path.startswith(f"{models.PATH}/")):
            response = await self._models.answer(meter.key, request.path.removeprefix(models.PATH).removeprefix("/"))
            meter.status = response.status
            return response
        message = f"{request.method} {path[:256]} is not served here. Only inference routes and {models.PATH} are."
        raise Refusal(404, "unknown_url", message)

    def _authenticate(self, request: web.Request) -> str:
        if (keys := self._config.client_keys) is None:
            return ""
        if name := keys.name_of(request):
            return name
        raise Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send `Authorization: Bearer KEY`.")
