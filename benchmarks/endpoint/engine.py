"""A stand-in engine that costs little for each chunk, so that the machine's time goes to the proxies.

`max_tokens: 1` is answered at once. Any other request is a stream without end, with `max_tokens` chunks a second.
Those streams wait after their first chunk until STREAMS of them are open, so that opening them is not slowed by load.

Usage: python -m benchmarks.endpoint.engine PORT STREAMS
"""

import asyncio
import json
import random
import sys

import msgspec
import uvloop
from aiohttp import web

CHOICE = {"index": 0, "delta": {"content": " token"}, "logprobs": None, "finish_reason": None}
CHUNK = {
    "id": f"chatcmpl-{'0' * 32}",
    "object": "chat.completion.chunk",
    "created": 0,
    "model": "m",
    "choices": [CHOICE],
}
EVENT = f"data: {json.dumps(CHUNK)}\n\n".encode()
ADDRESSES = ["127.0.0.1", *(f"127.0.1.{number}" for number in range(1, 64))]  # so that it can stand for many
ALL_OPEN = web.AppKey("all_open", asyncio.Barrier)


class Body(msgspec.Struct):
    max_tokens: int


async def complete(request: web.Request) -> web.StreamResponse:
    rate = msgspec.json.decode(await request.read(), type=Body).max_tokens
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(EVENT)
    if rate == 1:
        return response
    await request.app[ALL_OPEN].wait()
    loop = asyncio.get_running_loop()
    due = loop.time() + random.random() / rate  # Streams that kept in step would leave the proxy idle between steps.
    while True:
        await asyncio.sleep(due - loop.time())
        await response.write(EVENT)
        due = max(due + 1 / rate, loop.time())


async def health(_: web.Request) -> web.Response:
    return web.Response()


async def metrics(request: web.Request) -> web.Response:
    """It has room for any number."""
    return web.Response(text=f"running {request.app[ALL_OPEN].parties}\nwaiting 0\n")


if __name__ == "__main__":
    app = web.Application()
    app[ALL_OPEN] = asyncio.Barrier(int(sys.argv[2]))
    app.add_routes([web.post("/v1/completions", complete), web.get("/health", health), web.get("/readiness", health)])
    app.add_routes([web.get("/metrics", metrics)])
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host=ADDRESSES, port=port, backlog=4096, access_log=None, handler_cancellation=True, loop=loop)
