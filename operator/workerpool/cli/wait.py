"""`workerpool wait`: a gate for pipelines."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from workerpool.cli import outcome
from workerpool.cli.cluster import POLL_SECONDS, persistently, read_pool
from workerpool.cli.outcome import Outcome
from workerpool.cli.output import fail, print_json, say
from workerpool.kube.client import PAGE_SIZE, Api

TIMED_OUT = 3  # 1 is a failure, and 2 a mistake in the command line.


async def wait(api: Api, namespace: str, name: str, for_job: bool, timeout: float | None, as_json: bool) -> None:
    latest = Outcome("Waiting", "NoAnswer", "the API server has not answered")
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout or None):
            async for latest in _changes(api, namespace, name, for_job):
                if as_json:
                    print_json(latest._asdict(), one_line=True)
                elif latest.state != "Failed":
                    say(_sentence(latest) if latest.state == "Waiting" else latest.message)
    if latest.state == "Failed":
        fail([_sentence(latest)])
    if latest.state == "Waiting":
        if as_json:
            print_json(latest._replace(state="TimedOut")._asdict(), one_line=True)
        fail([f"timed out after {timeout:g} s at {_sentence(latest)}"], TIMED_OUT)


async def _changes(api: Api, namespace: str, name: str, for_job: bool) -> AsyncIterator[Outcome]:
    """Ends with the first outcome that is final."""
    latest, uid = None, ""
    while True:
        live = await persistently(lambda: read_pool(api, namespace, name))
        uid = uid or live.pool.uid
        found = outcome.of_job(live) if for_job else outcome.of_rollout(live)
        if live.pool.uid != uid:
            found = Outcome("Failed", "Deleted", f"{live.title} was deleted, and another pool has its name")
        if found != latest:
            yield (latest := found)
        if found.state != "Waiting":
            return
        await asyncio.sleep(POLL_SECONDS * (1 + len(live.pods) // PAGE_SIZE))  # A page a second, however many pods.


def _sentence(found: Outcome) -> str:
    return f"{found.reason}: {found.message}" if found.message else found.reason
