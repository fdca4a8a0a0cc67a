"""Turns two readings of each replica's metrics into figures by model, engine and client."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from workerpool.api.schema import Json

PREFIX = "workerpool_endpoint_"
START_TIME = "process_start_time_seconds"
COUNTING = ("_total", "_bucket", "_count", "_sum")
FIRST_TOKEN, ENGINE_FIRST_TOKEN = "time_to_first_token_seconds", "engine_time_to_first_token_seconds"

Series = tuple[str, frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class Reading:
    at: float
    process_started: float | None
    values: Mapping[Series, float]


class Sample(NamedTuple):
    """One replica's gauge, or how fast its counter rose."""

    name: str
    labels: Mapping[str, str]
    value: float


def reading(text: str, at: float) -> Reading:
    """Raises ValueError for text that is not metrics."""
    started = None
    values = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name == START_TIME:
                started = sample.value
            elif sample.name.startswith(PREFIX):
                values[sample.name.removeprefix(PREFIX), frozenset(sample.labels.items())] = sample.value
    return Reading(at, started, values)


def between(earlier: Reading, later: Reading) -> list[Sample]:
    """Both must be of one process. A counter that only the later one has began at 0."""
    samples = []
    for series, value in later.values.items():
        name, labels = series
        if name.endswith(COUNTING):
            value = max(0, value - earlier.values.get(series, 0)) / (later.at - earlier.at)
        samples.append(Sample(name, dict(labels), value))
    return samples


def figures(samples: Sequence[Sample]) -> Json:
    """A share or a time is None if no request gave one."""
    of_engines = [sample for sample in samples if "engine" in sample.labels]
    of_requests = [sample for sample in samples if "key" in sample.labels]
    models = _grouped(of_requests, "model")
    engines = _grouped(of_engines, "model", "engine")
    clients = _grouped(of_requests, "key")
    return {
        "models": [{"model": model, **_of_requests(own)} for (model,), own in models.items() if model],
        "engines": [{"model": model, "engine": engine, **_of_engine(own)} for (model, engine), own in engines.items()],
        "clients": [{"client": client, **_of_requests(own)} for (client,), own in clients.items()],
    }


def unheard(samples: Sequence[Sample]) -> int:
    """How many of the others one replica does not hear."""
    return max(0, int(_sum(samples, "replicas_found") - _sum(samples, "replicas_heard")))


def _grouped(samples: Iterable[Sample], *labels: str) -> dict[tuple[str, ...], list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[tuple(sample.labels.get(label, "") for label in labels)].append(sample)
    return dict(sorted(groups.items()))


def _of_requests(samples: Sequence[Sample]) -> Json:
    ended = [sample for sample in samples if sample.name == "requests_total"]
    return {
        "inFlight": int(_sum(samples, "requests_in_flight")),
        "queued": int(_sum(samples, "requests_queued")),
        "held": int(_sum(samples, "requests_held")),
        "requestsPerSecond": _sum(ended, "requests_total"),
        "limitedPerSecond": _sum(ended, "requests_total", code="429"),
        "failedPerSecond": sum(sample.value for sample in ended if sample.labels["code"].startswith("5")),
        **_tokens(samples, "tokens_total"),
        "queueP95Seconds": _quantile(samples, "queue_seconds", 0.95),
        "firstTokenP50Seconds": _quantile(samples, FIRST_TOKEN, 0.5),
        "firstTokenP95Seconds": _quantile(samples, FIRST_TOKEN, 0.95),
    }


def _of_engine(samples: Sequence[Sample]) -> Json:
    limit = max(_values(samples, "engine_limit"), default=math.inf)
    return {
        "state": _state(_values(samples, "engine_up")),
        "inFlight": int(_sum(samples, "engine_requests")),
        "limit": int(limit) if math.isfinite(limit) else None,
        **_tokens(samples, "engine_tokens_total"),
        "firstTokenP50Seconds": _quantile(samples, ENGINE_FIRST_TOKEN, 0.5),
        "firstTokenP95Seconds": _quantile(samples, ENGINE_FIRST_TOKEN, 0.95),
    }


def _state(ups: Sequence[float]) -> str:
    """Each replica judges an engine by its own requests, so they can differ."""
    if not ups:
        return "unknown"
    if all(ups):
        return "up"
    return "partly up" if any(ups) else "down"


def _tokens(samples: Sequence[Sample], name: str) -> Json:
    prompt = _sum(samples, name, type="prompt")
    return {
        "promptTokensPerSecond": prompt,
        "completionTokensPerSecond": _sum(samples, name, type="completion"),
        "cachedShare": _sum(samples, name, type="cached") / prompt if prompt else None,
    }


def _quantile(samples: Sequence[Sample], name: str, share: float) -> float | None:
    """As Prometheus estimates it: on a straight line within a bucket, and at most the highest bound."""
    buckets: dict[float, float] = defaultdict(float)
    for sample in samples:
        if sample.name == f"{name}_bucket":
            buckets[float(sample.labels["le"])] += sample.value
    rank = share * buckets[math.inf]
    if not rank:
        return None

    lower, below = 0.0, 0.0
    for bound, count in sorted(buckets.items()):
        if math.isinf(bound):
            break
        if count >= rank:
            return lower + (bound - lower) * (rank - below) / (count - below)
        lower, below = bound, count
    return lower


def _sum(samples: Sequence[Sample], name: str, **labels: str) -> float:
    return sum(_values(samples, name, **labels))


def _values(samples: Sequence[Sample], name: str, **labels: str) -> list[float]:
    return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
