"""Prometheus metrics. `model` comes from the table and `key` from the Secret, so no client can add a label value."""

import contextlib
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from workerpool.endpoint.usage import Reading, Usage

PREFIX = "workerpool_endpoint"
LABELS = ("namespace", "pool", "model", "key")
ENGINE_LABELS = ("namespace", "pool", "model", "engine")
SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
CLIENT_LEFT = 499  # As in nginx.

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"{PREFIX}_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"{PREFIX}_{name}", meaning, LABELS, registry=REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"{PREFIX}_{name}", meaning, labels, registry=REGISTRY, buckets=SECONDS)


REQUESTS = _counter("requests", "Requests that have ended, by status.", *LABELS, "code")
ERRORS = _counter("errors", "Requests that failed, by cause.", *LABELS, "reason")
RETRIES = _counter("retries", "Attempts after a request's first.", *LABELS)
TOKENS = _counter("tokens", "Tokens used. The cached ones are among the prompt's.", *LABELS, "type", "estimated")
IN_FLIGHT = _gauge("requests_in_flight", "Requests under way, waiting or not.")
HELD = _gauge("requests_held", "Requests that wait for a ready engine.")
QUEUED = _gauge("requests_queued", "Requests that wait because every engine is full.")
QUEUE_TIME = _histogram("queue_seconds", "How long requests waited for room in an engine.", *LABELS)
FIRST_TOKEN = _histogram(
    "time_to_first_token_seconds", "From a request's arrival to the first chunk of its stream.", *LABELS
)
ENGINE_TOKENS = _counter("engine_tokens", "Tokens that an engine's replies reported.", *ENGINE_LABELS, "type")
ENGINE_FIRST_TOKEN = _histogram(
    "engine_time_to_first_token_seconds", "From sending a request to the first chunk of its stream.", *ENGINE_LABELS
)


class Meter:
    """Measures one request. `model` and `key` stay empty until they are known to be the pool's."""

    def __init__(self, namespace: str, pool: str, request_id: str) -> None:
        self._pool = namespace, pool
        self.request_id, self.arrived = request_id, time.monotonic()
        self.model = self.key = self.error = ""
        self.headers: dict[str, str] = {}  # to add to its reply
        self.status, self.attempts = 500, 0
        self.held_seconds = self.queued_seconds = self.first_byte_seconds = 0.0
        self.usage = Usage()
        self.results = 1  # the choices that it asks for, of all its prompts
        self.unseen_tokens = 0  # what the engine is expected to write after its reply
        # Where its last attempt went.
        self.url = self.service = self.revision = ""
        self.engine: tuple[str, str] | None = None  # the names of the model or its canary, and of the engine
        self.is_at_engine = False
        self._sent = 0.0
        self._reading = Reading()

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

    @contextlib.contextmanager
    def queued(self) -> Iterator[None]:
        since = time.monotonic()
        try:
            with QUEUED.labels(*self._labels).track_inprogress():
                yield
        finally:
            self.queued_seconds += time.monotonic() - since

    def sending(self, url: str) -> None:
        if self.attempts:
            RETRIES.labels(*self._labels).inc()
        self.url, self.is_at_engine = url, True
        self.attempts += 1
        self._sent = time.monotonic()

    def began(self, status: int, reading: Reading) -> None:
        self.status, self.first_byte_seconds = status, time.monotonic() - self.arrived
        self._reading = reading
        if status >= 400:
            self.error = "engine_error" if status >= 500 else "engine_refused"
            self.is_at_engine = False

    def began_stream(self) -> None:
        FIRST_TOKEN.labels(*self._labels).observe(self.first_byte_seconds)
        if self.engine:
            ENGINE_FIRST_TOKEN.labels(*self._pool, *self.engine).observe(time.monotonic() - self._sent)

    def client_left(self) -> None:
        self.status = CLIENT_LEFT

    def count_tokens(self, estimated_prompt: int) -> Usage:
        """A request that no engine took, or that one refused, has used none."""
        if not self.is_at_engine:
            return self.usage
        usage = self._reading.usage(estimated_prompt, self.results)
        if usage.estimated:
            usage = usage._replace(completion=max(usage.completion, self.unseen_tokens))
        self.usage = usage
        for kind, count in (("prompt", usage.prompt), ("cached", usage.cached), ("completion", usage.completion)):
            TOKENS.labels(*self._labels, kind, str(usage.estimated).lower()).inc(count)
            if self.engine and not usage.estimated:
                ENGINE_TOKENS.labels(*self._pool, *self.engine, kind).inc(count)
        return usage

    def end(self) -> None:
        REQUESTS.labels(*self._labels, self.status).inc()
        if self.queued_seconds:
            QUEUE_TIME.labels(*self._labels).observe(self.queued_seconds)
        if self.error:
            ERRORS.labels(*self._labels, self.error).inc()
