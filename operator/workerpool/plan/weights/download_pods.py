"""Keeps the pods that only resolve or fetch weights, for as long as some step asks for them."""

from collections.abc import Iterable, Iterator

from workerpool.api import names
from workerpool.manifests import weights as manifests
from workerpool.plan.actions import Create, Delete
from workerpool.plan.observed.snapshot import Problem, Snapshot, Worker
from workerpool.plan.result import Deadline, DownloadPod, Output, after_refusal
from workerpool.plan.sizing import Desired
from workerpool.specs import weights

BATCH = f"{names.WEIGHTS}.pods"  # It stands for a group's name in their creation, and no group's name has a dot.
RETRY_SECONDS = 30


def keep_download_pods(outputs: Iterable[Output], desired: Desired, seen: Snapshot) -> Iterator[Output]:
    blueprint, downloader = desired.blueprint, seen.cluster.downloader
    if not downloader.image and (group := next((g for g in desired.groups.values() if g.weights), None)):
        cause = "downloads run from the operator's image, which it was not told; start it with --endpoint-image"
        yield Problem("NoEndpointImage", f"{group.settings.path}: {cause}")
        return
    asked = (output for output in outputs if isinstance(output, DownloadPod) and not desired.stopped)
    wanted = {manifests.download_pod_name(blueprint, each.group, downloader, each.node): each for each in asked}
    for pod in seen.download_pods:
        if each := wanted.pop(pod.name, None):
            yield from _check(pod, each, seen.now)
        elif not pod.deleted_since:
            yield Delete([pod], "its download is over")
    if wanted:
        yield from after_refusal(BATCH, seen)
    for index, each in enumerate(wanted.values() if seen.may_write(BATCH) else ()):
        manifest = manifests.download_pod(blueprint, each.group, downloader, each.node)
        create = Create(BATCH, index, [manifest], secrets=[weights.token(seen.pool)])
        yield from after_refusal(create.key, seen)
        yield create


def _check(pod: Worker, wanted: DownloadPod, now: float) -> Iterator[Output]:
    if pod.problem:
        yield Problem(pod.problem.reason, f"pod {pod.name} {pod.problem.message}")
    elif wanted.node or pod.deleted_since or not (pod.stopped or pod.unplaced):
        return
    elif now < (due := pod.created + RETRY_SECONDS):
        yield Deadline(due)
        if pod.ended and pod.ended.reason in ("Exited", "OutOfMemory"):
            yield Problem("WeightsDownloadFailed", f"pod {pod.name} {pod.ended.message}")
    elif pod.unplaced:
        yield Problem("Unschedulable", f"pod {pod.name} fits no node. The scheduler says: {pod.unplaced.message}")
    else:
        yield Delete([pod], "it stopped before it had resolved its path")
