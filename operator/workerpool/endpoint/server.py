"""Runs a replica's two ports until SIGTERM, and then until its last request has ended."""

import asyncio
import logging
import signal
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError

from workerpool.endpoint import admin, sockets
from workerpool.endpoint.config import Config
from workerpool.endpoint.delivery import Delivery
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.probes import Probes
from workerpool.endpoint.public import PublicApi
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.routers import Routers

# Longer than load balancers keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_SECONDS = 620

log = logging.getLogger(__name__)


async def serve(config: Config, limits: Limits, port: int, admin_port: int) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async def close_when_stopping(_: web.Request, response: web.StreamResponse) -> None:
        if stopping.is_set():
            response.force_close()
            response.headers["Connection"] = "close"

    routers, releases, demands = Routers(), Releases(), Demands()
    probes = Probes(config, limits, routers, releases)
    config.on_table(releases.follow)
    config.on_table(probes.follow)
    api = PublicApi(config, limits, Delivery(config, limits, routers, releases, demands), demands)
    public = web.Application()
    public.router.add_route("*", r"/{path:[\s\S]*}", api.handle)
    public.on_response_prepare.extend([api.add_request_id, close_when_stopping])
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_a_malformed_request)
    private = admin.application(config, demands, releases)
    runners = [await _listen(public, port, limits), await _listen(private, admin_port, limits)]
    following = asyncio.create_task(config.follow_files())
    log.info("serving version %d of the table on port %d", config.table.version, port)

    await stopping.wait()
    probes.stop()
    # The Service takes a moment to forget this pod, and a keep-alive client may be about to use its connection again.
    # Closing either now would fail a request, so both are served, and each reply tells its client to connect anew.
    log.info("stopping once no request has been seen for %d seconds", limits.quiet_seconds)
    signalled = time.monotonic()
    while (left := max(signalled, api.idle_since()) + limits.quiet_seconds - time.monotonic()) > 0:
        await asyncio.sleep(left)
    following.cancel()
    for runner in runners:
        await runner.cleanup()
    await routers.close()


async def _listen(app: web.Application, port: int, limits: Limits) -> web.AppRunner:
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=KEEP_ALIVE_SECONDS,
        read_bufsize=sockets.BUFFER_BYTES,
    )
    await runner.setup()
    await web.SockSite(runner, sockets.listener(port, limits.stall_seconds), backlog=sockets.BACKLOG).start()
    return runner


def _is_not_about_a_malformed_request(record: logging.LogRecord) -> bool:
    """aiohttp would log the line that it could not parse, which may hold a key. The client is told in any case."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
