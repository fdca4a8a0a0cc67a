"""Prometheus metrics. `model` comes from the table and `key` from the Secret, so no client can add a label value."""

import contextlib
import time
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

PREFIX = "workerpool_endpoint"
LABELS = ("namespace", "pool", "model", "key")
FIRST_TOKEN_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
CLIENT_LEFT = 499  # As in nginx.

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
REQUESTS = Counter(f"{PREFIX}_requests", "Requests that have ended, by status.", (*LABELS, "code"), registry=REGISTRY)
ERRORS = Counter(f"{PREFIX}_errors", "Requests that failed, by cause.", (*LABELS, "reason"), registry=REGISTRY)
RETRIES = Counter(f"{PREFIX}_retries", "Attempts after a request's first.", LABELS, registry=REGISTRY)
TOKENS = Counter(f"{PREFIX}_tokens", "Tokens that replies reported.", (*LABELS, "type"), registry=REGISTRY)
IN_FLIGHT = Gauge(f"{PREFIX}_requests_in_flight", "Requests under way, held or not.", LABELS, registry=REGISTRY)
HELD = Gauge(f"{PREFIX}_requests_held", "Requests that wait for a ready engine.", LABELS, registry=REGISTRY)
FIRST_TOKEN = Histogram(
    f"{PREFIX}_time_to_first_token_seconds",
    "From a request's arrival to the first chunk of its stream, with any time that it was held.",
    LABELS,
    registry=REGISTRY,
    buckets=FIRST_TOKEN_BUCKETS,
)


class Meter:
    """Measures one request. `model` and `key` stay empty until they are known to be the pool's."""

    def __init__(self, namespace: str, pool: str, request_id: str) -> None:
        self._pool = namespace, pool
        self.request_id, self.arrived = request_id, time.monotonic()
        self.model = self.key = self.error = ""
        self.url = self.revision = ""  # where its last attempt went
        self.status, self.attempts = 500, 0
        self.held_seconds = self.first_byte_seconds = 0.0

    @property
    def _labels(self) -> tuple[str, ...]:
        return *self._pool, self.model, self.key

    def in_flight(self) -> contextlib.AbstractContextManager[None]:
        return IN_FLIGHT.labels(*self._labels).track_inprogress()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        since = time.monotonic()
        try:
            with HELD.labels(*self._labels).track_inprogress():
                yield
        finally:
            self.held_seconds += time.monotonic() - since

    def sending(self, url: str) -> None:
        if self.attempts:
            RETRIES.labels(*self._labels).inc()
        self.url = url
        self.attempts += 1

    def began(self, status: int, streamed: bool) -> None:
        self.status, self.first_byte_seconds = status, time.monotonic() - self.arrived
        if status >= 400:
            self.error = "engine_error" if status >= 500 else "engine_refused"
        elif streamed:
            FIRST_TOKEN.labels(*self._labels).observe(self.first_byte_seconds)

    def client_left(self) -> None:
        self.status = CLIENT_LEFT

    def used(self, tokens: Mapping[str, int]) -> None:
        for kind, count in tokens.items():
            TOKENS.labels(*self._labels, kind).inc(count)

    def end(self) -> None:
        REQUESTS.labels(*self._labels, self.status).inc()
        if self.error:
            ERRORS.labels(*self._labels, self.error).inc()
