"""The metrics that are read off the queues and the links when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from workerpool.endpoint.config import Config
from workerpool.endpoint.engines.queues import SERVICE, Queues
from workerpool.endpoint.metrics import ENGINE_LABELS, PREFIX
from workerpool.endpoint.replicas.links import Links
from workerpool.endpoint.replicas.others import Others


class Gauges(Collector):
    def __init__(self, config: Config, queues: Queues, links: Links, others: Others) -> None:
        self._config, self._queues, self._links, self._others = config, queues, links, others

    def collect(self) -> Iterator[GaugeMetricFamily]:
        pool = [self._config.table.namespace, self._config.table.pool]
        found = _family("replicas_found", "The other replicas that the DNS lists.", ENGINE_LABELS[:2])
        heard = _family("replicas_heard", "The other replicas that this one hears.", ENGINE_LABELS[:2])
        found.add_metric(pool, self._links.found)
        heard.add_metric(pool, len(self._others.heard))

        requests = _family("engine_requests", "This replica's requests at an engine.", ENGINE_LABELS)
        limit = _family("engine_limit", "How many requests all replicas together let through to it.", ENGINE_LABELS)
        up = _family("engine_up", "Whether it gets new requests.", ENGINE_LABELS)
        room = _family("engine_room", "How many more requests all replicas together may send it now.", ENGINE_LABELS)
        cache = _family("engine_cache_tokens", "How much its cache is believed to hold.", ENGINE_LABELS)
        for service in self._queues.services.values():
            for state in service.engines.values():
                target = state.target
                if state.listed.name == SERVICE and not target.usable:
                    continue
                labels = [*pool, service.listed.model, state.listed.name]
                requests.add_metric(labels, target.own.requests)
                limit.add_metric(labels, target.limit)
                up.add_metric(labels, target.usable)
                room.add_metric(labels, target.room)
                cache.add_metric(labels, target.cache.tokens)
        yield from (found, heard, requests, limit, up, room, cache)


def _family(name: str, meaning: str, labels: tuple[str, ...]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", meaning, labels=labels)
