"""Each adapter's state is in the status. The version of it that has served is also on the pool's revision."""

from collections.abc import Sequence

from workerpool.api.revision_record import RevisionRecord
from workerpool.api.status import AdapterStatus, PoolStatus


def recall(status: PoolStatus) -> Sequence[AdapterStatus]:
    return status.adapters or []


def status_fields(adapters: Sequence[AdapterStatus]) -> dict[str, object]:
    return {"adapters": list(adapters) or None}


def record_fields(adapters: Sequence[AdapterStatus]) -> dict[str, object]:
    """Progress is left out, since each change in a record is a write."""
    served = []
    for adapter in adapters:
        if adapter.path:
            served.append(adapter.model_copy(update={"state": "Loading", "message": ""}))
    return {"adapters": served}


def restored(status: PoolStatus, records: Sequence[RevisionRecord]) -> dict[str, object]:
    adapters = {(adapter.model, adapter.name): adapter for adapter in recall(status)}
    for adapter in records[-1].adapters:
        adapters.setdefault((adapter.model, adapter.name), adapter)
    return status_fields(list(adapters.values()))


def urgent(status: PoolStatus) -> object:
    return recall(status)
