"""Keeps streams open through a proxy, and meanwhile times first tokens through it and straight from the engine."""

import asyncio
import json
import random
import time
from dataclasses import dataclass
from statistics import median, quantiles

import aiohttp

from benchmarks.endpoint.servers import KEY, Server
from testbed.drivers.guard import POOL_KEY
from workerpool.api.guard import KEY_HEADER

PATH = "/v1/completions"
FEWEST_SAMPLES = 5  # An overloaded proxy may take longer than the whole measurement for one.
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json", KEY_HEADER: POOL_KEY}


@dataclass(frozen=True)
class Figures:
    chunks_per_second: float
    chunks_per_cpu_second: float
    direct_ms: float
    added_ms: float
    added_p99_ms: float
    megabytes: float


class Stream(asyncio.Protocol):
    """Only counts events. A full HTTP client for each of these would take a core of its own."""

    chunks, ended = 0, False

    def data_received(self, data: bytes) -> None:
        self.chunks += data.count(b"data:")

    def connection_lost(self, _: Exception | None) -> None:
        self.ended = True


async def measure(proxy: Server, engine: Server, count: int, rate: int, seconds: float) -> Figures:
    transports, streams = zip(*[await _open(proxy, rate) for _ in range(count)], strict=True)
    async with asyncio.timeout(60):
        while not all(stream.chunks > 1 for stream in streams):
            await asyncio.sleep(0.1)

    began, chunks, cpu = time.monotonic(), sum(stream.chunks for stream in streams), proxy.cpu_seconds()
    direct, proxied = list[float](), list[float]()
    async with aiohttp.ClientSession(headers=HEADERS, raise_for_status=True) as http:
        while time.monotonic() < began + seconds or len(proxied) < FEWEST_SAMPLES:
            for server, times in ((engine, direct), (proxy, proxied)):
                await asyncio.sleep(random.uniform(0.01, 0.03))
                times.append(await _first_token_ms(http, server))
    chunks, cpu = sum(stream.chunks for stream in streams) - chunks, proxy.cpu_seconds() - cpu
    assert not any(stream.ended for stream in streams), "a stream was cut"
    for transport in transports:
        transport.close()
    return Figures(
        chunks_per_second=chunks / (time.monotonic() - began),
        chunks_per_cpu_second=chunks / cpu,
        direct_ms=median(direct),
        added_ms=median(proxied) - median(direct),
        added_p99_ms=quantiles(proxied, n=100, method="inclusive")[-1]
        - quantiles(direct, n=100, method="inclusive")[-1],
        megabytes=proxy.peak_megabytes(),
    )


def _body(max_tokens: int) -> str:
    return json.dumps({"model": "m", "prompt": "word " * 400, "stream": True, "max_tokens": max_tokens})


async def _open(proxy: Server, rate: int) -> tuple[asyncio.Transport, Stream]:
    transport, stream = await asyncio.get_running_loop().create_connection(Stream, proxy.host, proxy.port)
    headers = HEADERS | {"Host": "localhost", "Content-Length": str(len(body := _body(rate)))}
    lines = [f"POST {PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
    transport.write("\r\n".join(lines).encode())
    return transport, stream


async def _first_token_ms(http: aiohttp.ClientSession, server: Server) -> float:
    began = time.perf_counter()
    async with http.post(f"http://{server.host}:{server.port}{PATH}", data=_body(1)) as response:
        first = await response.content.readany()
        elapsed = time.perf_counter() - began
        assert first.startswith(b"data:"), first
        await response.read()
    return elapsed * 1000
