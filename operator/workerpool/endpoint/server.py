"""Runs a replica's two ports until SIGTERM, and then until its last request has ended."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from workerpool.endpoint import sockets
from workerpool.endpoint.config import Config
from workerpool.endpoint.connections import Connection, Connections
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.parts import assemble
from workerpool.endpoint.public import PublicApi

# Only the operator, the kubelet, Prometheus and the other replicas connect to the admin port.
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

    parts = assemble(config, limits, admin_port)
    public = web.Application()
    public.router.add_route("*", r"/{path:[\s\S]*}", parts.api.handle)
    public.on_response_prepare.extend([parts.api.add_headers, close_when_stopping])
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_a_malformed_request)
    async with (
        contextlib.aclosing(parts.media),
        _listening(parts.admin, admin_port, MAX_ADMIN_CONNECTIONS, limits),
        contextlib.aclosing(parts.links),
        _listening(public, port, limits.max_connections, limits),
        asyncio.TaskGroup() as tasks,
    ):
        lasting = [tasks.create_task(each) for each in (config.follow_files(), parts.watch.run(), parts.links.search())]
        log.info("serving version %d of the table on port %d", config.table.version, port)
        await stopping.wait()
        parts.probes.stop()
        await _until_quiet(parts.api, limits.quiet_seconds)
        for task in lasting:
            task.cancel()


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
