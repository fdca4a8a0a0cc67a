"""`workerpool logs`: the logs of a pool's pods as one, with the pod's name before each line."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds, timestamp
from workerpool.cli import targets
from workerpool.cli.cluster import POLL_SECONDS, LivePool, list_all, persistently
from workerpool.cli.output import fail, print_json, say, warn
from workerpool.kube.client import CONCURRENT_CALLS, PAGE_SIZE, Api, ApiError

MAIN_CONTAINERS = (names.MAIN_CONTAINER, names.ENDPOINT_NAME)
MOST_FOLLOWED = 500  # Each takes a connection, and a process often may have only 1,024.


@dataclass(frozen=True)
class Wanted:
    target: str | None
    container: str | None
    follow: bool
    previous: bool
    tail: int | None
    since: float | None
    timestamps: bool
    as_json: bool


class LogSource(NamedTuple):
    pod: str
    container: str

    def __str__(self) -> str:
        return self.pod if self.container in MAIN_CONTAINERS else f"{self.pod}/{self.container}"


class Run(NamedTuple):
    """The latest run of a container."""

    id: str
    running: bool


class LogLine(NamedTuple):
    time: float
    stamp: str
    source: LogSource
    text: str


async def show(api: Api, live: LivePool, wanted: Wanted) -> None:
    endpoint = await list_all(api, "Pod", live.pool.namespace, f"{names.ENDPOINT}={live.pool.name}")
    selects = targets.selector(replace(live, pods=[*live.pods, *endpoint]), wanted.target)
    logs = Logs(api, live, selects, wanted)
    runs = await logs.runs()
    complete = await logs.print_so_far(list(runs))
    kept = wanted.previous and logs.print_last_failures(live)
    if not runs and not kept:
        what = f"container {wanted.container}" if wanted.container else "container"
        cause = f"no {what} of {wanted.target or live.title} has {'restarted' if wanted.previous else 'started'}"
        if not wanted.follow:
            fail([f"{cause}; `workerpool status {live.pool.name}` shows the pods"])
        warn(f"{cause} yet")
    if wanted.follow:
        await logs.follow()
    if not (complete or kept):
        fail([])


class Logs:
    def __init__(self, api: Api, live: LivePool, selects: targets.Selector, wanted: Wanted) -> None:
        self._api, self._pool, self._began, self._selects, self._wanted = api, live.pool, live.now, selects, wanted
        self._printed_until: dict[LogSource, float] = {}
        self._finished: set[str] = set()  # the runs that were read to their end
        self._pod_count = 0

    async def runs(self) -> dict[LogSource, Run]:
        pool = self._pool
        pods = [
            pod
            for label in (names.POOL, names.ENDPOINT)
            for pod in await list_all(self._api, "Pod", pool.namespace, f"{label}={pool.name}")
        ]
        self._pod_count = len(pods)
        return dict(run for pod in pods if self._selects(pod["metadata"]) for run in self._runs_of(pod))

    async def print_so_far(self, sources: Sequence[LogSource]) -> bool:
        """Returns whether every log could be read."""
        wanted = self._wanted
        lines: list[LogLine] = []
        turn = asyncio.Semaphore(CONCURRENT_CALLS)
        query = {
            "previous": "true" if wanted.previous else "",
            "tailLines": "" if wanted.tail is None else str(wanted.tail),
            "sinceSeconds": str(math.ceil(wanted.since)) if wanted.since else "",
        }

        async def read(source: LogSource) -> bool:
            try:
                async with turn:
                    own = [line async for line in self._read(source, **query)]
            except ApiError as error:
                if not error.object_missing:
                    warn(f"cannot read the log of {source}: {error}")
                return error.object_missing
            lines.extend(own)
            is_limited = wanted.tail is not None or wanted.since
            if wanted.follow and is_limited and not own:  # What was left out must stay so.
                self._printed_until[source] = self._began
            return True

        complete = all(await asyncio.gather(*map(read, sources)))
        for line in sorted(lines, key=attrgetter("time")):
            self._print(line)
        return complete

    def print_last_failures(self, live: LivePool) -> bool:
        """A pod that is replaced takes its log along, but the status keeps the end. Returns whether it had any."""
        if self._wanted.container not in (None, names.MAIN_CONTAINER):
            return False

        printed = {source.pod for source in self._printed_until}
        found = False
        for group in live.status.groups:
            failure = group.last_failure
            if not failure or failure.worker in printed:
                continue
            cell = failure.worker.rpartition("-")[0].rpartition("-")[2]
            labels = {names.MODEL: live.model_of.get(group.name), names.GROUP_NAME: group.name, names.CELL: cell}
            _, has_log, log_end = failure.message.partition(":\n")
            if not has_log or not self._selects({"name": failure.worker, "labels": labels}):
                continue

            warn(f"pod {failure.worker} failed at {failure.time} and was replaced; the status kept its last lines")
            lines = log_end.split("\n")
            if self._wanted.tail is not None:
                lines = lines[max(0, len(lines) - self._wanted.tail) :]
            source = LogSource(failure.worker, names.MAIN_CONTAINER)
            for text in lines:
                self._print(LogLine(0, failure.time, source, text))
            found = True
        return found

    async def follow(self) -> None:
        """A pod's replacement has its name, so each source is taken up again from the time of its last line."""
        readers: dict[LogSource, asyncio.Task[None]] = {}
        try:
            while True:
                for source in [source for source, reader in readers.items() if reader.done()]:
                    readers.pop(source).result()
                for source, run in (await persistently(self.runs)).items():
                    if source not in readers and run.id not in self._finished:
                        readers[source] = asyncio.create_task(self._follow(source, run))
                if len(readers) > MOST_FOLLOWED:
                    fail([f"cannot follow more than {MOST_FOLLOWED} containers; name a model, a group or a cell"])
                await asyncio.sleep(POLL_SECONDS * (1 + self._pod_count // PAGE_SIZE))
        finally:
            for reader in readers.values():
                reader.cancel()
            await asyncio.gather(*readers.values(), return_exceptions=True)

    async def _follow(self, source: LogSource, run: Run) -> None:
        printed = self._printed_until.get(source, 0)
        try:
            async for line in self._read(source, follow="true", sinceTime=timestamp(printed) if printed else ""):
                if line.stamp and line.time > printed:  # The API takes only whole seconds.
                    self._print(line)
        except ApiError as error:  # The pod is going, or its node or the API server is away. The next round tells.
            if error.code in (401, 403):
                raise
        else:
            if not run.running:
                self._finished.add(run.id)

    def _runs_of(self, pod: Json) -> Iterator[tuple[LogSource, Run]]:
        status = pod.get("status", {})
        for entry in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            state, before = entry.get("state", {}), entry.get("lastState", {}).get("terminated")
            has_log = before if self._wanted.previous else before or "running" in state or "terminated" in state
            if has_log and self._wanted.container in (None, entry["name"]):
                run = Run(f"{pod['metadata']['uid']}/{entry['name']}/{entry.get('restartCount')}", "running" in state)
                yield LogSource(pod["metadata"]["name"], entry["name"]), run

    async def _read(self, source: LogSource, **query: str) -> AsyncIterator[LogLine]:
        query |= {"container": source.container, "timestamps": "true"}
        rest = b""
        async for chunk in self._api.stream("Pod", self._pool.namespace, f"{source.pod}/log", None, **query):
            *whole, rest = (rest + chunk).split(b"\n")
            for data in whole:
                yield _line(source, data)
        if rest:
            yield _line(source, rest)

    def _print(self, line: LogLine) -> None:
        if line.stamp:
            self._printed_until[line.source] = max(line.time, self._printed_until.get(line.source, 0))
        if self._wanted.as_json:
            print_json({**line.source._asdict(), "time": line.stamp, "text": line.text}, one_line=True)
            return
        prefix = f"[{line.source}] {line.stamp} " if self._wanted.timestamps else f"[{line.source}] "
        # A progress bar redraws itself after a carriage return. Here each of its states is a line.
        say("\n".join(prefix + part for part in line.text.strip("\r").split("\r")))


def _line(source: LogSource, data: bytes) -> LogLine:
    whole = data.decode(errors="replace")
    stamp, _, text = whole.partition(" ")
    with suppress(ValueError):
        return LogLine(seconds(stamp), stamp, source, text)
    return LogLine(0, "", source, whole)  # The kubelet says why it has no log.
