"""Saying which routers, engines and replicas of the endpoint the operator cannot reach, or cannot understand."""

from collections.abc import Iterator

from workerpool.api.status import Unreachable, timestamp
from workerpool.manifests.endpoint import ADMIN_PORT
from workerpool.plan.core.observed.snapshot import Problem, Unknown, Worker
from workerpool.plan.core.result import Deadline, Output

READY_SECONDS = 3  # a shorter lapse of a ready pod is not worth a write
STARTING_SECONDS = 30  # a pod that is not ready may not listen yet
STALL_SECONDS = 60
REFUSED_SECONDS = 5  # a router may refuse an engine that has just died


def report(pod: Worker, unknown: Unknown | None, now: float) -> Iterator[Output]:
    """A router that stays out of reach stalls the pool, since its engines can be neither replaced nor put back."""
    if not unknown:
        return
    if unknown.pending:
        yield Deadline(unknown.since + STALL_SECONDS)
        if now >= unknown.since + STALL_SECONDS:
            advice = "check the router's logs, and that it can reach the engine"
            yield Problem("RegistrationFailed", f"pod {pod.name} {unknown.cause}; {advice}")
        return
    yield from list_in_status(pod.name, bool(pod.ready_since), unknown, now)
    if now < _stalled_from(unknown) or not pod.policy.is_router:
        return
    if unknown.refused:
        yield Problem("RegistrationFailed", f"pod {pod.name} {unknown.cause}; check the router's version and its logs")
    elif pod.ready_since:
        advice = f"check the pod, and that no firewall or NetworkPolicy keeps the operator from {pod.url()}"
        yield Problem("Unreachable", f"pod {pod.name} {unknown.cause}; {advice}")


def list_in_status(name: str, ready: bool, unknown: Unknown, now: float) -> Iterator[Output]:
    listed = unknown.since + (READY_SECONDS if ready else STARTING_SECONDS)
    yield from (Deadline(listed), Deadline(_stalled_from(unknown)))
    if now >= listed:
        yield Unreachable(worker=name, since=timestamp(unknown.since), message=unknown.cause)


def _stalled_from(unknown: Unknown) -> float:
    return unknown.since + (REFUSED_SECONDS if unknown.refused else STALL_SECONDS)


def report_replica(name: str, unknown: Unknown, now: float) -> Iterator[Output]:
    """A ready replica of the endpoint that takes no push learns of a new model up to a minute late."""
    listed, stalled = unknown.since + READY_SECONDS, unknown.since + STALL_SECONDS
    yield from (Deadline(listed), Deadline(stalled))
    if now >= listed:
        yield Unreachable(worker=name, since=timestamp(unknown.since), message=unknown.cause)
    if now >= stalled:
        advice = f"check the pod, and that no firewall or NetworkPolicy keeps the operator from its port {ADMIN_PORT}"
        yield Problem("Unreachable", f"the endpoint's pod {name} {unknown.cause}; {advice}")
