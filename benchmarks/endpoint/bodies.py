"""Sends the turns of long conversations at a fixed rate, whether or not the earlier ones have been answered."""

import asyncio
import json
import time

import aiohttp

from benchmarks.endpoint.measure import HEADERS, PATH
from benchmarks.endpoint.servers import Server

PER_SECOND = 100
BODY_BYTES = 400_000
CONVERSATIONS = 200
ENGINES = 64
# As in a coding agent's history: code, with quotes and line ends that JSON escapes.
LINE = 'def step_%d(value):\n    return print("the value is", value)  # and so on\n'


async def measure(proxy: Server, seconds: float) -> tuple[float, float]:
    """The requests that were answered in a second, and the cores that the proxy took."""
    bodies = [_body(number) for number in range(CONVERSATIONS)]
    count = round(PER_SECOND * seconds)
    began, cpu = time.monotonic(), proxy.cpu_seconds()
    async with aiohttp.ClientSession(headers=HEADERS, raise_for_status=True) as http, asyncio.TaskGroup() as tasks:
        for number in range(count):
            await asyncio.sleep(began + number / PER_SECOND - time.monotonic())
            tasks.create_task(_send(http, proxy, bodies[number % CONVERSATIONS]))
    elapsed = time.monotonic() - began
    return count / elapsed, (proxy.cpu_seconds() - cpu) / elapsed


def _body(number: int) -> bytes:
    text = LINE % number * 50
    message = {"role": "user", "content": text}
    messages = [message] * (BODY_BYTES // len(json.dumps(message)))
    return json.dumps({"model": "m", "messages": messages, "stream": True, "max_tokens": 1}).encode()


async def _send(http: aiohttp.ClientSession, proxy: Server, body: bytes) -> None:
    async with http.post(f"http://{proxy.host}:{proxy.port}{PATH}", data=body) as response:
        await response.read()
