"""Keeps the pods that only resolve or fetch weights, for as long as some step asks for them."""

from collections.abc import Collection, Iterable

from workerpool.api import names
from workerpool.manifests import weights as manifests
from workerpool.plan.core import reasons as core_reasons
from workerpool.plan.core.actions import Create, Delete, RestoreMetadata
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.snapshot import Problem, Snapshot, Unplaced
from workerpool.plan.core.placement.unschedulable import GRACE_SECONDS
from workerpool.plan.core.result import Result, Waiting, after_refusal
from workerpool.plan.weights import reasons
from workerpool.plan.weights.namespace import awaits_namespace
from workerpool.plan.weights.observed import DownloadPod, download_pods
from workerpool.plan.weights.result import WantedPod
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

BATCH = f"{names.WEIGHTS}.pods"  # It stands for a group's name in their creation, and no group's name has a dot.
RETRY_SECONDS = 30


def keep_download_pods(asked: Iterable[WantedPod], desired: Desired, snapshot: Snapshot) -> Result:
    problem = _missing_image(desired, snapshot)
    if problem:
        return Result(problems=[problem])

    blueprint = desired.blueprint
    downloader = snapshot.cluster.pod_options.downloader
    missing = {}
    if not desired.stopped:
        for asked_for in asked:
            name = manifests.download_pod_name(blueprint, asked_for.group, downloader, asked_for.node)
            missing[name] = asked_for

    result = Result()
    for pod in download_pods(snapshot):
        wanted = missing.pop(pod.name, None)
        if pod.deleted:
            continue
        if wanted:
            result.add(_check(pod, wanted, blueprint.spec.scheduling_deadline_seconds, snapshot.now))
        else:
            result.actions.append(Delete([pod], "its download is over"))

    if missing:
        result.add(_create(missing.values(), blueprint, snapshot))
    return result


def _missing_image(desired: Desired, snapshot: Snapshot) -> Problem | None:
    if snapshot.cluster.pod_options.downloader.image:
        return None
    for group in desired.groups.values():
        if group.weights:
            cause = "downloads run from the operator's image, which it was not told; start it with --endpoint-image"
            return Problem(core_reasons.NO_ENDPOINT_IMAGE, f"{group.settings.path}: {cause}")
    return None


def _create(missing: Collection[WantedPod], blueprint: Blueprint, snapshot: Snapshot) -> Result:
    result = after_refusal(BATCH, snapshot)
    if not snapshot.may_write(BATCH):
        return result

    downloader = snapshot.cluster.pod_options.downloader
    for index, wanted in enumerate(missing):
        if wanted.node and awaits_namespace(wanted.group, snapshot):
            continue
        manifest = manifests.download_pod(blueprint, wanted.group, downloader, wanted.node)
        create = Create(BATCH, index, [manifest], secrets=[weights.token(snapshot.pool)])
        result.add(after_refusal(create.key, snapshot))
        result.actions.append(create)
    return result


def _check(pod: DownloadPod, wanted: WantedPod, deadline_seconds: int, now: float) -> Result:
    if pod.gated:
        return _wait_for_admission(pod, wanted.group)
    if pod.problem:
        return Result(problems=[Problem(pod.problem.reason, f"pod {pod.name} {pod.problem.message}")])
    if wanted.node:  # A rollout goes on without a pod that cannot fetch.
        return Result()
    if pod.unplaced:
        return _wait_for_a_node(pod, pod.unplaced, deadline_seconds, now)
    if pod.stopped:
        return _replace(pod, now)
    return Result()


def _wait_for_admission(pod: DownloadPod, group: GroupSpec) -> Result:
    """Kueue never admits a pod that names no queue. One that it has not gated stays out, and so needs no quota."""
    result = Result(waiting=[Waiting(f"pod {pod.name} waits for admission")])
    labels = {("labels", key): queue for key, queue in manifests.queue_labels(group).items()}
    if any(key not in pod.metadata_keys for key in labels):
        result.actions.append(RestoreMetadata(pod, labels))
    return result


def _wait_for_a_node(pod: DownloadPod, unplaced: Unplaced, deadline_seconds: int, now: float) -> Result:
    message = f"pod {pod.name} fits no node. The scheduler says: {unplaced.message}"
    due = unplaced.since + max(GRACE_SECONDS, deadline_seconds)
    if now >= due:
        return Result(problems=[Problem(core_reasons.UNSCHEDULABLE, message)])
    return Result(waiting=[Waiting(message)], deadlines=[due])


def _replace(pod: DownloadPod, now: float) -> Result:
    due = pod.created + RETRY_SECONDS
    if now >= due:
        return Result(actions=[Delete([pod], "it stopped before it had resolved its path")])

    result = Result(deadlines=[due])
    if pod.ended and pod.ended.reason in (core_reasons.EXITED, core_reasons.OUT_OF_MEMORY):
        result.problems.append(Problem(reasons.WEIGHTS_DOWNLOAD_FAILED, f"pod {pod.name} {pod.ended.message}"))
    return result
