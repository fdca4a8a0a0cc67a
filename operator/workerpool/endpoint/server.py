"""Runs a replica's two ports until SIGTERM, and then until its last request has ended."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from workerpool.endpoint import admin, sockets
from workerpool.endpoint.config import Config
from workerpool.endpoint.connections import Connection, Connections
from workerpool.endpoint.delivery import Delivery
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.media import Media
from workerpool.endpoint.probes import Probes
from workerpool.endpoint.public import PublicApi
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.routers import Routers

# Only the operator, the kubelet and Prometheus connect to the admin port.
MAX_ADMIN_CONNECTIONS = 256

log = logging.getLogger(__name__)


async def serve(config: Config, limits: Limits, port: int, admin_port: int) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async def close_when_stopping(_: web.Request, response: web.StreamResponse) -> None:
        if stopping.is_set():
            response.force_close()
            response.headers["Connection"] = "close"

    routers, releases, demands = Routers(config), Releases(), Demands()
    probes = Probes(config, limits, routers, releases)
    config.on_table(releases.follow)
    config.on_table(probes.follow)
    media = Media(config, limits)
    api = PublicApi(config, limits, Delivery(config, limits, routers, releases, demands), demands, media)
    public = web.Application()
    public.router.add_route("*", r"/{path:[\s\S]*}", api.handle)
    public.on_response_prepare.extend([api.add_request_id, close_when_stopping])
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_a_malformed_request)
    private = admin.application(config, demands, releases)
    async with (
        contextlib.aclosing(routers),
        contextlib.aclosing(media),
        _listening(private, admin_port, MAX_ADMIN_CONNECTIONS, limits),
        _listening(public, port, limits.max_connections, limits),
    ):
        following = asyncio.create_task(config.follow_files())
        log.info("serving version %d of the table on port %d", config.table.version, port)
        await stopping.wait()
        probes.stop()
        await _until_quiet(api, limits.quiet_seconds)
        following.cancel()


async def _until_quiet(api: PublicApi, seconds: int) -> None:
    # The Service takes a moment to forget this pod, and a keep-alive client may be about to use its connection again.
    # Closing either now would fail a request, so both are served, and each reply tells its client to connect anew.
    log.info("stopping once no request has been seen for %d seconds", seconds)
    signalled = time.monotonic()
    while (left := max(signalled, api.idle_since()) + seconds - time.monotonic()) > 0:
        await asyncio.sleep(left)


@contextlib.asynccontextmanager
async def _listening(app: web.Application, port: int, max_connections: int, limits: Limits) -> AsyncIterator[None]:
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    server = runner.server
    assert server
    connections = Connections(max_connections)
    listener = await asyncio.get_running_loop().create_server(
        lambda: Connection(server, connections, limits),
        sock=sockets.listener(port, limits.stall_seconds),
        backlog=sockets.BACKLOG,
    )
    try:
        yield
    finally:
        listener.close()
        await runner.cleanup()


def _is_not_about_a_malformed_request(record: logging.LogRecord) -> bool:
    """aiohttp would log the line that it could not parse, which may hold a key. The client is told in any case."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
