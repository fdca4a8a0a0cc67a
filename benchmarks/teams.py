"""Usage: python -m benchmarks.teams [--rounds 3] [--seconds 10]

On real nodes, with two llama.cpp engines behind two replicas, one client keeps ten times as many requests under way as
the engines have slots. That batch runs straight at the engines, alone through the endpoint, and beside another client.
The three take turns, since the engines' speed follows the machine's load. The model is the untrained one, so that a
turn has many requests. It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp

from testbed import sandbox
from testbed.artifacts import model
from testbed.cluster.client import Object
from testbed.cluster.real.cluster import RealCluster
from testbed.drivers.teams import ENGINES, MODEL, PATIENCE, SLOTS, SharedPool, key_of
from testbed.waiting import wait_for

BATCH = 10 * ENGINES * SLOTS
BATCH_TOKENS = (200, 600)
PATH = "/v1/completions"
WARM_UP_SECONDS = 2
PAUSE_SECONDS = 0.2  # between the other client's requests, on average
MOST_WAITING, MOST_LOST = 1, 0.1
STRAIGHT, ALONE, BESIDE = WAYS = "Straight to the engines", "Alone through the endpoint", "Beside another client"


@dataclass
class Turn:
    """What is seen of one way in one round."""

    tokens: int = 0
    running_seconds: list[float] = field(default_factory=list)  # of the batch's requests, by their engine's clock
    first_tokens: list[float] = field(default_factory=list)  # the other client's
    tokens_per_second: float = 0


def body(tokens: int) -> Object:
    return {"model": MODEL, "prompt": "Once upon a time", "max_tokens": tokens, "temperature": 0}


async def keep_asking(
    session: aiohttp.ClientSession, url: str, headers: Mapping[str, str], seed: int, turn: Turn
) -> None:
    chance = random.Random(seed)
    while True:
        async with session.post(url + PATH, json=body(chance.randint(*BATCH_TOKENS)), headers=headers) as response:
            timings = (await response.json())["timings"]
        turn.tokens += timings["predicted_n"]
        turn.running_seconds.append((timings["prompt_ms"] + timings["predicted_ms"]) / 1000)


async def ask_now_and_then(session: aiohttp.ClientSession, urls: Sequence[str], until: float, turn: Turn) -> None:
    """Its last request is awaited too, however long that takes."""
    chance, replicas = random.Random(0), itertools.cycle(urls)
    streamed = body(1) | {"stream": True}
    while (sent := time.monotonic()) < until:
        async with session.post(next(replicas) + PATH, json=streamed, headers=bearer("other")) as response:
            await response.content.readline()
            turn.first_tokens.append(time.monotonic() - sent)
            await response.read()
        await asyncio.sleep(chance.uniform(0, 2 * PAUSE_SECONDS))


def bearer(client: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key_of(client)}"}


async def take_turn(pool: SharedPool, way: str, seconds: float) -> Turn:
    urls, headers = (pool.engine_urls, pool.engine_headers) if way == STRAIGHT else (pool.replica_urls, bearer("batch"))
    turn = Turn()
    async with contextlib.AsyncExitStack() as stack:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
        await stack.enter_async_context(session)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        for seed in range(BATCH):
            stack.callback(tasks.create_task(keep_asking(session, urls[seed % len(urls)], headers, seed, turn)).cancel)
        await asyncio.sleep(WARM_UP_SECONDS)

        tokens, began = turn.tokens, time.monotonic()
        if way == BESIDE:
            await ask_now_and_then(session, pool.replica_urls, began + seconds, turn)
        else:
            await asyncio.sleep(seconds)
        turn.tokens_per_second = (turn.tokens - tokens) / (time.monotonic() - began)
    return turn


def measure(pool: SharedPool, rounds: int, seconds: float) -> dict[str, list[Turn]]:
    def is_idle() -> bool:
        return not any(pool.engine_metrics("requests_processing") + pool.engine_metrics("requests_deferred"))

    turns: dict[str, list[Turn]] = {way: [] for way in WAYS}
    for number in range(rounds):
        for way in WAYS[::-1] if number % 2 else WAYS:
            turn = asyncio.run(take_turn(pool, way, seconds))
            wait_for(is_idle, "the engines to drop the batch", PATIENCE)
            print(f"{way}: {turn.tokens_per_second:.1f} tokens a second", file=sys.stderr)
            turns[way].append(turn)
    return turns


def report(turns: Mapping[str, Sequence[Turn]]) -> bool:
    """Returns whether every target is met."""
    rates = {way: [turn.tokens_per_second for turn in turns[way]] for way in WAYS}
    print("| The batch | Tokens a second | Spread |\n| --- | --- | --- |")
    for way, rate in rates.items():
        print(f"| {way} | {statistics.mean(rate):.1f} | {min(rate):.1f} to {max(rate):.1f} |")

    first_tokens = [seconds for turn in turns[BESIDE] for seconds in turn.first_tokens]
    waiting = statistics.quantiles(first_tokens, n=20, method="inclusive")[-1]
    running = statistics.median(seconds for turn in turns[BESIDE] for seconds in turn.running_seconds)
    verdicts = [waiting / running <= MOST_WAITING]
    print(f"\nThe other client's 95th-percentile first token, of {len(first_tokens)}: {waiting:.2f} s.")
    print(f"That is {waiting / running:.2f} of a running request, which takes {running:.2f} s: {word(verdicts[-1])}.")
    for way in (ALONE, STRAIGHT):
        lost = 1 - statistics.mean(rates[BESIDE]) / statistics.mean(rates[way])
        verdicts.append(lost < MOST_LOST)
        print(f"The batch loses {lost:.1%} of what it has {way.lower()}: {word(verdicts[-1])}.")
    return all(verdicts)


def word(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.teams", description="Measures how a batch and another client share.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="how long each turn is measured")
    options = parser.parse_args()
    if options.rounds < 2 or options.seconds < 1:
        parser.error("it takes at least 2 rounds of 1 second")
    sandbox.enter()
    with RealCluster() as real, real.scope():
        pool = SharedPool(real, model.untrained(), [{"name": "batch"}, {"name": "other"}])
        turns = measure(pool, options.rounds, options.seconds)
    sys.exit(0 if report(turns) else 1)


if __name__ == "__main__":
    main()
