"""Saying which routers, engines and replicas of the endpoint the operator cannot reach, or cannot understand."""

from workerpool.api.status import Unreachable, timestamp
from workerpool.manifests.endpoint import ADMIN_PORT
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Problem, Unknown, Worker
from workerpool.plan.core.result import Result

READY_SECONDS = 3  # a shorter lapse of a ready pod is not worth a write
STARTING_SECONDS = 30  # a pod that is not ready may not listen yet
STALL_SECONDS = 60
REFUSED_SECONDS = 5  # a router may refuse an engine that has just died


def report(pod: Worker, unknown: Unknown | None, now: float) -> Result:
    """A router that stays out of reach stalls the pool, since its engines can be neither replaced nor put back."""
    if not unknown:
        return Result()
    if unknown.pending:
        return _report_pending(pod, unknown, now)

    result = list_in_status(pod.name, bool(pod.ready_since), unknown, now)
    if now < _stalled_from(unknown) or not pod.policy.is_router:
        return result

    if unknown.refused:
        advice = "check the router's version and its logs"
        result.problems.append(Problem(reasons.REGISTRATION_FAILED, f"pod {pod.name} {unknown.cause}; {advice}"))
    elif pod.ready_since:
        advice = f"check the pod, and that no firewall or NetworkPolicy keeps the operator from {pod.url()}"
        result.problems.append(Problem(reasons.UNREACHABLE, f"pod {pod.name} {unknown.cause}; {advice}"))
    return result


def report_replica(name: str, unknown: Unknown, now: float) -> Result:
    """A ready replica of the endpoint that takes no push learns of a new model up to a minute late."""
    result = _list_after(READY_SECONDS, name, unknown, now)

    stalled_from = unknown.since + STALL_SECONDS
    result.deadlines.append(stalled_from)
    if now >= stalled_from:
        advice = f"check the pod, and that no firewall or NetworkPolicy keeps the operator from its port {ADMIN_PORT}"
        result.problems.append(Problem(reasons.UNREACHABLE, f"the endpoint's pod {name} {unknown.cause}; {advice}"))
    return result


def list_in_status(name: str, ready: bool, unknown: Unknown, now: float) -> Result:
    delay = READY_SECONDS if ready else STARTING_SECONDS
    result = _list_after(delay, name, unknown, now)
    result.deadlines.append(_stalled_from(unknown))
    return result


def _report_pending(router: Worker, unknown: Unknown, now: float) -> Result:
    """The router has accepted an engine, and has yet to list it."""
    stalled_from = unknown.since + STALL_SECONDS
    result = Result(deadlines=[stalled_from])
    if now >= stalled_from:
        advice = "check the router's logs, and that it can reach the engine"
        result.problems.append(Problem(reasons.REGISTRATION_FAILED, f"pod {router.name} {unknown.cause}; {advice}"))
    return result


def _list_after(seconds: int, name: str, unknown: Unknown, now: float) -> Result:
    listed_from = unknown.since + seconds
    result = Result(deadlines=[listed_from])
    if now >= listed_from:
        result.unreachable.append(Unreachable(worker=name, since=timestamp(unknown.since), message=unknown.cause))
    return result


def _stalled_from(unknown: Unknown) -> float:
    if unknown.refused:
        return unknown.since + REFUSED_SECONDS
    return unknown.since + STALL_SECONDS
