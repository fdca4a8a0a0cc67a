"""Keeps the pods that only resolve or fetch weights, for as long as some step asks for them."""

from collections.abc import Iterable, Iterator

from workerpool.api import names
from workerpool.manifests import weights as manifests
from workerpool.plan.core.actions import Create, Delete, RestoreMetadata
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.placement.unschedulable import GRACE_SECONDS
from workerpool.plan.core.result import Deadline, Output, Waiting, after_refusal
from workerpool.plan.weights.observed import DownloadPod, download_pods
from workerpool.plan.weights.result import WantedPod
from workerpool.specs import weights
from workerpool.specs.group import GroupSpec

BATCH = f"{names.WEIGHTS}.pods"  # It stands for a group's name in their creation, and no group's name has a dot.
RETRY_SECONDS = 30


def keep_download_pods(asked: Iterable[WantedPod], desired: Desired, snapshot: Snapshot) -> Iterator[Output]:
    blueprint, downloader = desired.blueprint, snapshot.cluster.pod_options.downloader
    if not downloader.image and (group := next((g for g in desired.groups.values() if g.weights), None)):
        cause = "downloads run from the operator's image, which it was not told; start it with --endpoint-image"
        yield Problem("NoEndpointImage", f"{group.settings.path}: {cause}")
        return
    if desired.stopped:
        asked = ()
    wanted = {manifests.download_pod_name(blueprint, each.group, downloader, each.node): each for each in asked}
    for pod in download_pods(snapshot):
        if each := wanted.pop(pod.name, None):
            yield from _check(pod, each, blueprint.spec.scheduling_deadline_seconds, snapshot.now)
        elif not pod.deleted:
            yield Delete([pod], "its download is over")
    if wanted:
        yield from after_refusal(BATCH, snapshot)
    for index, each in enumerate(wanted.values() if snapshot.may_write(BATCH) else ()):
        manifest = manifests.download_pod(blueprint, each.group, downloader, each.node)
        create = Create(BATCH, index, [manifest], secrets=[weights.token(snapshot.pool)])
        yield from after_refusal(create.key, snapshot)
        yield create


def _check(pod: DownloadPod, wanted: WantedPod, deadline: int, now: float) -> Iterator[Output]:
    if pod.deleted:
        return
    if pod.gated:
        yield from _join_queue(pod, wanted.group)
        yield Waiting(f"pod {pod.name} waits for admission")
    elif pod.problem:
        yield Problem(pod.problem.reason, f"pod {pod.name} {pod.problem.message}")
    elif wanted.node:  # A rollout goes on without a pod that cannot fetch.
        return
    elif pod.unplaced:
        message = f"pod {pod.name} fits no node. The scheduler says: {pod.unplaced.message}"
        due = pod.unplaced.since + max(GRACE_SECONDS, deadline)
        yield Deadline(due)
        yield Problem("Unschedulable", message) if now >= due else Waiting(message)
    elif pod.stopped:
        yield from _replace(pod, now)


def _join_queue(pod: DownloadPod, group: GroupSpec) -> Iterator[Output]:
    """Kueue never admits a pod that names no queue. One that it has not gated stays out, and so needs no quota."""
    labels = {("labels", key): queue for key, queue in manifests.queue_labels(group).items()}
    if any(key not in pod.metadata_keys for key in labels):
        yield RestoreMetadata(pod, labels)


def _replace(pod: DownloadPod, now: float) -> Iterator[Output]:
    due = pod.created + RETRY_SECONDS
    if now >= due:
        yield Delete([pod], "it stopped before it had resolved its path")
        return
    yield Deadline(due)
    if pod.ended and pod.ended.reason in ("Exited", "OutOfMemory"):
        yield Problem("WeightsDownloadFailed", f"pod {pod.name} {pod.ended.message}")
