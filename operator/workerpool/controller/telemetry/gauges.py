"""Gauges, worked out from the cache when they are scraped."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from workerpool.api.pool import Pool
from workerpool.api.status import PoolStatus
from workerpool.controller.context import OperatorContext
from workerpool.controller.telemetry.metrics import OF_POOL
from workerpool.plan.core.observed.cells import STATES, by_group


class Gauges(Collector):
    def __init__(self, context: OperatorContext) -> None:
        self._context = context

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._pools()
        yield from self._autoscaling()
        yield from self._starts()
        yield from self._ports()

    def _statuses(self) -> Iterator[tuple[Pool, PoolStatus]]:
        for resource in self._context.cache.pools:
            if status := self._context.statuses.get(resource.pool.uid):
                yield resource.pool, status

    def _pools(self) -> Iterator[GaugeMetricFamily]:
        cells = GaugeMetricFamily("workerpool_cells", "Cells by state", labels=(*OF_POOL, "group", "state"))
        conditions = GaugeMetricFamily("workerpool_condition", "Whether it holds", labels=(*OF_POOL, "type", "reason"))
        for pool, status in self._statuses():
            present = by_group(self._context.cache.pods.owned_by(pool.uid))
            for group in status.groups:
                states = Counter(cell.state for cell in present.get(group.name, {}).values())
                states["missing"] = max(0, group.desired_replicas - states.total())
                for state in (*STATES, "missing"):
                    cells.add_metric((pool.namespace, pool.name, group.name, state), states[state])
            for condition in status.conditions:
                labels = pool.namespace, pool.name, condition.type, condition.reason
                conditions.add_metric(labels, int(condition.status == "True"))
        yield from (cells, conditions)

    def _autoscaling(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"workerpool_autoscaling_{name}", meaning, labels=(*OF_POOL, "group"))

        cells = gauge("cells", "Cells that the autoscaler asks for")
        capacity = gauge("capacity", "What one cell was seen to achieve while it had a queue")
        cold_start = gauge("cold_start_seconds", "Time that a cell takes to become ready")
        for pool, status in self._statuses():
            for entry in status.autoscaling or ():
                labels = pool.namespace, pool.name, entry.group
                cells.add_metric(labels, len(entry.cells))
                if entry.capacity is not None:
                    capacity.add_metric(labels, entry.capacity)
                if entry.cold_start_seconds is not None:
                    cold_start.add_metric(labels, entry.cold_start_seconds)
        yield from (cells, capacity, cold_start)

    def _starts(self) -> Iterator[GaugeMetricFamily]:
        meaning = "Time that each phase of a group's latest start took"
        seconds = GaugeMetricFamily("workerpool_start_seconds", meaning, labels=(*OF_POOL, "group", "phase"))
        for pool, status in self._statuses():
            for start in status.starts or ():
                for phase in ("scheduling", "image", "weights", "load"):
                    labels = pool.namespace, pool.name, start.group, phase
                    seconds.add_metric(labels, getattr(start, f"{phase}_seconds"))
        yield seconds

    def _ports(self) -> Iterator[GaugeMetricFamily]:
        held = GaugeMetricFamily("workerpool_ports_held", "Ports of the range that workers hold", labels=("node",))
        free = GaugeMetricFamily("workerpool_ports_free", "Ports of the range that no worker holds", labels=("node",))
        offered = {port for run in self._context.cluster.port_ranges for port in run}
        by_node: defaultdict[str, set[int]] = defaultdict(set)
        for worker in self._context.cache.pods:
            if worker.node:
                by_node[worker.node].update(*worker.host_ports)
        for node, ports in by_node.items():
            held.add_metric((node,), len(ports & offered))
            free.add_metric((node,), len(offered - ports))
        yield from (held, free)
