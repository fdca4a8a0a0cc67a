"""Small requests of the replica's own, sent alike to both revisions of a release whose clients send too few."""

import asyncio
import contextlib
import json
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import Table
from workerpool.api.schema import Json
from workerpool.endpoint import request_log, usage
from workerpool.endpoint.config import Config
from workerpool.endpoint.failures import AttemptFailure
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.releases import Release, Releases
from workerpool.endpoint.results import Sample, Tally
from workerpool.endpoint.sending import Outgoing, Sender
from workerpool.endpoint.upstream import Response

INTERVAL_SECONDS = 0.5
# No promotion needs more probes than this. A release that still waits for its clients is only watched.
ENOUGH_PROBES = 4000
WATCHING_INTERVAL_SECONDS = 5
MAX_UNANSWERED = 8  # for each revision
LONGEST_PAUSE_SECONDS = 30
MAX_TOKENS = 16
GENERATE = {"max_tokens": MAX_TOKENS, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
# The table does not say what a model can do, so the first of these that it answers is used.
BODIES: Mapping[str, Callable[[str], Json]] = {
    "/v1/chat/completions": lambda text: {"messages": [{"role": "user", "content": text}], **GENERATE},
    "/v1/completions": lambda text: {"prompt": text, **GENERATE},
    "/v1/embeddings": lambda text: {"input": text},
    "/v1/rerank": lambda text: {"query": text, "documents": [text]},
    "/v1/classify": lambda text: {"input": text},
    "/classify": lambda text: {"input": text},
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    model: str
    url: str
    send_as: str


class Probes:
    def __init__(self, config: Config, limits: Limits, sender: Sender, releases: Releases) -> None:
        self._config, self._limits, self._sender, self._releases = config, limits, sender, releases
        self._tasks: dict[tuple[str, Target, Target], asyncio.Task[None]] = {}
        self._stopped = False

    def follow(self, table: Table) -> None:
        wanted = set() if self._stopped else _wanted(table)
        for key in self._tasks.keys() - wanted:
            self._tasks.pop(key).cancel()
        for release, stable, canary in wanted - self._tasks.keys():
            self._tasks[release, stable, canary] = asyncio.create_task(
                self._probe(self._releases[release], stable, canary)
            )

    def stop(self) -> None:
        self._stopped = True
        self.follow(self._config.table)

    async def _probe(self, release: Release, stable: Target, canary: Target) -> None:
        path = await self._find_path(stable, canary)
        revisions: list[tuple[Target, Tally, set[asyncio.Task[bool]]]]
        revisions = [(stable, release.stable_probes, set()), (canary, release.canary_probes, set())]
        # A Service takes a moment to lead to its first router, which is no fault of the revision.
        due = time.monotonic() + self._limits.probe_timeout_seconds
        async with asyncio.TaskGroup() as tasks:
            while True:
                text, may_lack_engine = _text(), time.monotonic() < due
                for target, tally, unanswered in revisions:
                    if len(unanswered) < MAX_UNANSWERED:
                        sample = release.sample(tally, path)
                        task = tasks.create_task(self._send(target, path, text, sample, may_lack_engine))
                        unanswered.add(task)
                        task.add_done_callback(unanswered.discard)
                revisions.reverse()  # The one that is sent second waits a little longer.
                await asyncio.sleep(interval_seconds(release))

    async def _find_path(self, stable: Target, canary: Target) -> str:
        """The canary must answer what the stable revision does. It is asked too, since it may be the repair."""
        pause = INTERVAL_SECONDS
        while True:
            for target in (stable, canary):
                for path in BODIES:
                    if await self._send(target, path, _text(), Sample(Tally(), path)):
                        log.info("probing both revisions of %s at %s", stable.model, path)
                        return path
            log.warning("neither revision of %s answers a probe at any of %s", stable.model, ", ".join(BODIES))
            await asyncio.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))

    async def _send(self, target: Target, path: str, text: str, sample: Sample, may_lack_engine: bool = False) -> bool:
        """Whether it was answered. A 4xx counts as an error, since the request is known to be a good one."""
        body = json.dumps({"model": target.send_as, **BODIES[path](text)}).encode()
        headers = {**self._config.headers_for(target.model), request_log.HEADER: f"probe-{request_log.new_id()}"}
        headers["Content-Type"] = "application/json"
        sample.sending()
        try:
            async with asyncio.timeout(self._limits.probe_timeout_seconds):
                reply = await self._sender.send(Outgoing(target.url, path, headers, [body]))
                if reply is AttemptFailure.UNAVAILABLE and may_lack_engine:
                    return False
                if not isinstance(reply, AttemptFailure):
                    with contextlib.closing(reply.response) as source:
                        if source.status == 200:
                            sample.began(reply.streamed)
                            return await _read(source, sample)
        except OSError:
            pass
        finally:
            sample.close()
        sample.failed()
        return False


def interval_seconds(release: Release) -> float:
    if release.canary_probes.requests < ENOUGH_PROBES:
        return INTERVAL_SECONDS
    return WATCHING_INTERVAL_SECONDS


async def _read(source: Response, sample: Sample) -> bool:
    reading = usage.Reading()

    def add(chunk: bytes) -> None:
        sample.saw(chunk)
        reading.add(chunk)

    await source.pass_to(add)
    reading.end()
    sample.ended(reading)
    return not reading.failed


def _text() -> str:
    """It begins differently each time, so that a cache-aware router spreads the probes over its engines."""
    return f"{secrets.randbelow(10**9)} is a number. Count from one to twenty in words: one, two,"


def _wanted(table: Table) -> set[tuple[str, Target, Target]]:
    """One route of each release is probed, and the model's own rather than an adapter's."""
    wanted: dict[str, tuple[str, Target, Target]] = {}
    for name, route in sorted(table.routes.items(), key=lambda item: item[1].send_as is not None):
        if (canary := route.canary) and canary.probe and route.loaded:
            stable = Target(route.model, route.url, route.send_as or name)
            new = Target(route.model, canary.url, canary.send_as or stable.send_as)
            wanted.setdefault(canary.release, (canary.release, stable, new))
    return set(wanted.values())
