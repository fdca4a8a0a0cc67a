"""The `Guarded` condition. It is true only if nothing in the pool is known to be open."""

import re
from collections.abc import Sequence

from workerpool.api.guard import LOOPBACK, AccessPolicy
from workerpool.manifests import guard as manifests
from workerpool.plan.access import reasons
from workerpool.plan.access.policies import lacks_guard
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.status.conditions import ConditionState
from workerpool.specs import guard
from workerpool.specs.blueprint import Blueprint

GUARDED = "Guarded"
MOST_PODS_NAMED = 10
ADDRESS_TAKEN = re.compile(r"address (already )?in use", re.IGNORECASE)


def guarded_condition(blueprint: Blueprint, snapshot: Snapshot) -> dict[str, ConditionState]:
    """A pool without models has none."""
    if not blueprint.spec.models:
        return {}
    return {GUARDED: _state(blueprint, snapshot)}


def _state(blueprint: Blueprint, snapshot: Snapshot) -> ConditionState:
    if blueprint.spec.access.open:
        return ConditionState(False, reasons.OPEN, "spec.access.open lets anyone use every route of the models' pods")
    if not snapshot.cluster.pod_options.guard_image:
        message = "anyone can use every route of the models' pods; start the operator with --image"
        return ConditionState(False, reasons.NO_GUARD_IMAGE, message)

    return _of_commands(blueprint, snapshot) or _of_pods(blueprint, snapshot)


def _of_commands(blueprint: Blueprint, snapshot: Snapshot) -> ConditionState | None:
    for group in blueprint.groups.values():
        if guard.is_needed(blueprint.spec, group) and (cause := guard.why_impossible(group)):
            message = f"anyone can use every route of {group.name}, since {cause}"
            return ConditionState(False, reasons.OWN_COMMAND, message)

    for pod in snapshot.workers:
        if _contends_with_its_guard(pod, blueprint):
            cause = f"the command of {pod.name} wants its guard's address"
            advice = f"have it listen on {LOOPBACK}, or set spec.access.open and restart the pool"
            return ConditionState(False, reasons.OWN_COMMAND, f"{cause}; {advice}")
    return None


def _of_pods(blueprint: Blueprint, snapshot: Snapshot) -> ConditionState:
    unguarded = [pod for pod in snapshot.workers if lacks_guard(pod)]
    if unguarded:
        step = f"workerpool restart {blueprint.pool.name} -n {blueprint.pool.namespace}"
        message = f"anyone can use every route of {_named(unguarded)}; run `{step}`"
        return ConditionState(False, reasons.RESTART_NEEDED, message)

    of_spec = manifests.policy(blueprint.spec)
    behind = [pod for pod in snapshot.workers if _allows_more(pod, of_spec)]
    if behind:
        return ConditionState(False, reasons.CLOSING, f"the guard of {_named(behind)} still allows more than the spec")

    failing = [pod for pod in snapshot.workers if _runs_without_its_guard(pod)]
    if failing:
        message = f"the guard of {_named(failing)} is not running; see `kubectl logs -c guard`"
        return ConditionState(False, reasons.GUARD_DOWN, message)
    return ConditionState(True, reasons.CLOSED)


def _contends_with_its_guard(pod: Worker, blueprint: Blueprint) -> bool:
    """The guard of such a pod listens first."""
    group = blueprint.groups.get(pod.group)
    if not pod.guard or not group or not group.settings.group.command:
        return False
    problem = pod.problem or pod.ended
    return bool(problem and ADDRESS_TAKEN.search(problem.message))


def _allows_more(pod: Worker, of_spec: AccessPolicy) -> bool:
    """Single addresses are left aside, since most are those of the pool's own pods."""
    if not pod.guard or pod.stopped:
        return False
    try:
        policy = AccessPolicy.from_json(pod.guard.policy)
    except ValueError:  # Its guard cannot read it either, and lets nobody in.
        return False
    if policy.anonymous_inference and not of_spec.anonymous_inference:
        return True
    return any("/" in entry and entry not in of_spec.trusted for entry in policy.trusted)


def _runs_without_its_guard(pod: Worker) -> bool:
    return bool(pod.guard and pod.guard.down and pod.started and not pod.deleted_since)


def _named(pods: Sequence[Worker]) -> str:
    listed = sorted(pod.name for pod in pods)
    text = ", ".join(listed[:MOST_PODS_NAMED])
    if len(listed) > MOST_PODS_NAMED:
        text += f" and {len(listed) - MOST_PODS_NAMED} more"
    return text
