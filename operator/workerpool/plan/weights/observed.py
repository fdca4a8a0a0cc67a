"""The pods that only resolve or fetch weights."""

from collections.abc import Collection
from dataclasses import dataclass

from workerpool.api import names
from workerpool.plan.core.observed.snapshot import MetadataKey, Problem, Snapshot, Unplaced


@dataclass(frozen=True)
class DownloadPod:
    name: str
    uid: str
    created: float
    node: str | None
    url: str | None  # of its `weights` container, once it has an address
    metadata_keys: Collection[MetadataKey]  # its labels and annotations, but for the operator's own
    ready: bool
    deleted: bool
    gated: bool  # waits for a queue
    stopped: bool  # nothing of it runs any more
    unplaced: Unplaced | None
    ended: Problem | None  # how a container of it exited
    problem: Problem | None  # why a container of it does not start


def download_pods(snapshot: Snapshot) -> list[DownloadPod]:
    return [
        DownloadPod(
            name=pod.name,
            uid=pod.uid,
            created=pod.created,
            node=pod.node,
            url=pod.url(names.WEIGHTS) if names.WEIGHTS in pod.record.ports else None,
            metadata_keys=pod.other_metadata.keys(),
            ready=bool(pod.ready_since),
            deleted=bool(pod.deleted_since),
            gated=pod.gated,
            stopped=pod.stopped,
            unplaced=pod.unplaced,
            ended=pod.ended,
            problem=pod.problem,
        )
        for pod in snapshot.other_pods
        if pod.component == names.WEIGHTS
    ]
