"""An event on a pool."""

from workerpool.api.pool import Pool
from workerpool.api.schema import API_VERSION, KIND, Json
from workerpool.api.status import timestamp

MAX_MESSAGE = 1024


def event(pool: Pool, reason: str, message: str, warning: bool, now: float) -> Json:
    where = {"name": pool.name, "namespace": pool.namespace, "uid": pool.uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{pool.name}-", "namespace": pool.namespace},
        "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, **where},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:MAX_MESSAGE],
        "source": {"component": "workerpool"},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }


def repeated(count: int, now: float) -> Json:
    """The merge patch for an event that has happened again."""
    return {"count": count, "lastTimestamp": timestamp(now)}
