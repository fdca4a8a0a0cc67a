"""The operator's counters and histograms. Its gauges are in gauges.py, and kube/client.py counts its own calls."""

from prometheus_client import Counter, Gauge, Histogram

from workerpool.api.pool import Pool
from workerpool.plan.canary import reasons as canary_reasons
from workerpool.plan.core import reasons
from workerpool.plan.hangs import reasons as hang_reasons
from workerpool.specs.blueprint import Blueprint

OF_POOL = ("namespace", "pool")

RECONCILE_SECONDS = Histogram("workerpool_reconcile_seconds", "Time of one pass over a pool, with its writes")
RECONCILE_ERRORS = Counter("workerpool_reconcile_errors", "Passes that ended in an error", OF_POOL)
REALLOCATIONS = Counter("workerpool_reallocations", "Cells created again because a port was taken", OF_POOL)
QUARANTINES = Counter("workerpool_quarantines", "Times that a preflight found a port in use", ("node",))
CELL_RESTARTS = Counter("workerpool_cell_restarts", "Cells restarted after a failure", (*OF_POOL, "group"))
HANGS = Counter("workerpool_engine_hangs", "Cells restarted because their engine hung", (*OF_POOL, "group"))
RELEASES = Counter("workerpool_canary_releases", "Canaries that ended, by result", (*OF_POOL, "model", "result"))
DRAIN_SECONDS = Histogram(
    "workerpool_drain_seconds", "Time that an engine took to drain", buckets=(2, 5, 10, 30, 60, 120, 300, 900)
)
LEADER = Gauge("workerpool_leader", "Whether this replica is the one that reconciles")


def start_at_zero(pool: Pool, blueprint: Blueprint) -> None:
    """Creates a pool's series. One that began at 1 would hide its first increase."""
    for counter in (RECONCILE_ERRORS, REALLOCATIONS):
        counter.labels(pool.namespace, pool.name)
    for group in blueprint.groups.values():
        for counter in (CELL_RESTARTS, HANGS) if group.policy.is_engine else (CELL_RESTARTS,):
            counter.labels(pool.namespace, pool.name, group.name)
    for model in (model for model in blueprint.spec.models if model.canary):
        for result in ("Promoted", "RolledBack"):
            RELEASES.labels(pool.namespace, pool.name, model.name, result)


def count_event(pool: Pool, reason: str, subject: str) -> None:
    if reason in (reasons.REALLOCATED, reasons.PORT_IN_USE):
        REALLOCATIONS.labels(pool.namespace, pool.name).inc()
    if reason == reasons.PORT_IN_USE:
        QUARANTINES.labels(subject).inc()
    if reason == reasons.CELL_RESTARTED:
        CELL_RESTARTS.labels(pool.namespace, pool.name, subject).inc()
    if reason == hang_reasons.ENGINE_HUNG:
        HANGS.labels(pool.namespace, pool.name, subject).inc()
    if reason in (canary_reasons.CANARY_PROMOTED, canary_reasons.CANARY_ROLLED_BACK):
        RELEASES.labels(pool.namespace, pool.name, subject, reason.removeprefix("Canary")).inc()


def forget(pool: Pool) -> None:
    for counter in (RECONCILE_ERRORS, REALLOCATIONS, CELL_RESTARTS, HANGS, RELEASES):
        counter.remove_by_labels({"namespace": pool.namespace, "pool": pool.name})
