"""`workerpool top`: what the endpoint's replicas measure, added up."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.cli import replicas, top_figures
from workerpool.cli.cluster import LivePool, persistently
from workerpool.cli.output import columns, fail, print_json, say
from workerpool.cli.replicas import Replica
from workerpool.cli.top_figures import Reading
from workerpool.kube.client import Api, ApiError, failure
from workerpool.manifests.endpoint import ADMIN_PORT

INTERVAL_SECONDS = 2
WINDOW_SECONDS = 30

Round = Mapping[str, Reading | str]  # for each replica its reading, or why there is none


@dataclass(frozen=True)
class Wanted:
    interval: float
    once: bool
    as_json: bool


async def show(api: Api, live: LivePool, wanted: Wanted) -> None:
    rounds = [await _read_all(api, live.pool)]
    if not rounds[0]:
        fail([f"{live.title} has no replica of an endpoint; it needs spec.endpoint, and must not be suspended"])

    kept = max(1, int(WINDOW_SECONDS / wanted.interval))
    while True:
        await asyncio.sleep(wanted.interval)
        rounds = [*rounds[-kept:], await persistently(lambda: _read_all(api, live.pool))]
        found = {"name": live.pool.name, "namespace": live.pool.namespace, **report(rounds)}
        if wanted.once:
            break
        Console().clear()
        say(text(found))

    if wanted.as_json:
        print_json(found)
    else:
        say(text(found))
    if not _known(found):
        fail([f"no replica of {live.title} answers"])


def report(rounds: Sequence[Round]) -> Json:
    """The replicas of the last round, each compared with the first reading of the same process."""
    samples: list[top_figures.Sample] = []
    states: list[Json] = []
    seconds = 0.0
    for name, latest in sorted(rounds[-1].items()):
        if isinstance(latest, str):
            states.append({"name": name, "state": "unknown", "message": latest})
            continue
        earlier = _first_reading([each.get(name) for each in rounds[:-1]], latest)
        if not earlier:
            states.append({"name": name, "state": "unknown", "message": "it has answered only once so far"})
            continue

        own = top_figures.between(earlier, latest)
        samples += own
        seconds = max(seconds, latest.at - earlier.at)
        states.append({"name": name, "state": "up", "unheardReplicas": top_figures.unheard(own)})
    return {"seconds": round(seconds, 1), "replicas": states, **top_figures.figures(samples)}


def text(found: Json) -> str:
    known, listed = _known(found), found["replicas"]
    head = [f"{found['namespace']}/{found['name']}: {known} of {len(listed)} replicas, over {found['seconds']:g} s"]
    for replica in listed:
        if replica["state"] == "unknown":
            head.append(f"{replica['name']} is unknown, and is in no figure: {replica['message']}")
        elif replica["unheardReplicas"]:
            head.append(f"{replica['name']} does not hear {replica['unheardReplicas']} of the other replicas")

    tables = [
        _table(found["models"], ["model"]),
        _table(found["engines"], ["engine", "model", "state"]),
        _table(found["clients"], ["client"]),
    ]
    return "\n\n".join(filter(None, ["\n".join(head), *tables]))


async def _read_all(api: Api, pool: Pool) -> Round:
    # One that is stopping still carries requests.
    found = [replica for replica in await replicas.of_pool(api, pool) if replica.running or not replica.stopping]
    readings = await asyncio.gather(*(_read(api, replica) for replica in found))
    return {replica.name: reading for replica, reading in zip(found, readings, strict=True)}


async def _read(api: Api, replica: Replica) -> Reading | str:
    if not replica.running:
        return "it is not running"
    try:
        status, body = await replicas.get(api, replica, ADMIN_PORT, "/metrics")
        if status != 200:
            raise failure(status, body)
        return top_figures.reading(body.decode(), time.monotonic())
    except ApiError as error:
        return str(error)
    except ValueError:
        return "its answer is not metrics"


def _first_reading(earlier: Sequence[Reading | str | None], latest: Reading) -> Reading | None:
    for reading in earlier:
        if isinstance(reading, Reading) and reading.process_started == latest.process_started:
            return reading
    return None


def _known(found: Json) -> int:
    return sum(replica["state"] == "up" for replica in found["replicas"])


def _rate(value: float) -> str:
    return f"{value:.1f}" if 0 < value < 10 else f"{value:.0f}"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"


FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "inFlight": ("IN FLIGHT", str),
    "limit": ("LIMIT", str),
    "queued": ("QUEUED", str),
    "held": ("HELD", str),
    "requestsPerSecond": ("REQ/S", _rate),
    "limitedPerSecond": ("429/S", _rate),
    "failedPerSecond": ("5XX/S", _rate),
    "promptTokensPerSecond": ("IN/S", _rate),
    "completionTokensPerSecond": ("OUT/S", _rate),
    "cachedShare": ("CACHED", "{:.0%}".format),
    "queueP95Seconds": ("WAIT P95", _time),
    "firstTokenP50Seconds": ("TTFT P50", _time),
    "firstTokenP95Seconds": ("TTFT P95", _time),
}


def _table(entries: Sequence[Json], names: Sequence[str]) -> str:
    if not entries:
        return ""
    shown = {field: figure for field, figure in FIGURES.items() if field in entries[0]}
    rows = [[*map(str.upper, names), *(title for title, _ in shown.values())]]
    for entry in entries:
        row = [entry[name] or "(no key)" for name in names]
        row += ["-" if entry[field] is None else written(entry[field]) for field, (_, written) in shown.items()]
        rows.append(row)
    return columns(rows, len(names))
