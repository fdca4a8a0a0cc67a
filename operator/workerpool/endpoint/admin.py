"""The port for Prometheus, the kubelet, the operator and the other replicas. No Ingress leads to it."""

import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import ValidationError

from workerpool.api.endpoint_table import PUSH_PATH, TRAFFIC_PATH, Table, Traffic
from workerpool.endpoint import metrics
from workerpool.endpoint.config import Config
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.replicas.links import PATH as NEWS_PATH
from workerpool.endpoint.replicas.links import Links


def application(config: Config, demands: Demands, releases: Releases, queues: Queues, links: Links) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        # A replica that is not ready takes no other's place, so a mistyped Secret stops its own rollout.
        if "ready" in request.query and not config.has_had_keys:
            return web.Response(status=503, text="a Secret with keys is missing or empty\n")
        return web.Response(text="ok\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def push(request: web.Request) -> web.Response:
        if not config.push_token.name_of(request):
            raise web.HTTPUnauthorized
        try:
            config.offer(Table.model_validate_json(await request.read()))
        except ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        config.pushed_at = time.monotonic()
        return web.json_response(text=config.receipt().model_dump_json())

    async def traffic(request: web.Request) -> web.Response:
        if not config.push_token.name_of(request):
            raise web.HTTPUnauthorized
        if awaited := request.query.getall("awaiting", []):
            await demands.await_request(awaited)
        demand = demands.report(route.model for route in config.table.routes.values())
        for url, service in queues.services.items():
            model = config.models_by_service.get(url)
            if model in demand:
                demand[model] = demand[model].model_copy(update={"queued": demand[model].queued + len(service.queue)})
        found = Traffic(demand=demand, comparisons=releases.report(), reused_tokens=queues.reused_tokens())
        return web.json_response(text=found.model_dump_json())

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/metrics", scrape)])
    app.add_routes([web.put(PUSH_PATH, push), web.get(TRAFFIC_PATH, traffic), web.get(NEWS_PATH, links.tell)])
    return app
