"""What a job without room says that it waits for."""

from collections.abc import Mapping, Sequence

from workerpool.api.pool import Pool
from workerpool.api.status import Placement, seconds
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result, Waiting
from workerpool.plan.job.placement.demand import Shape
from workerpool.plan.job.placement.turns import Turn

MOST_NAMES = 3


def report(placement: Placement, deadline_seconds: int, snapshot: Snapshot) -> Result:
    """Like a pod that fits no node, the job stalls the pool only after `schedulingDeadlineSeconds`."""
    message = placement.message
    if not message:
        return Result()

    stalled_at = seconds(placement.wait_start_time or placement.since) + deadline_seconds
    if snapshot.now >= stalled_at and placement.state != "Claiming":
        return Result(problems=[Problem(reasons.UNSCHEDULABLE, message)])
    return Result(waiting=[Waiting(message)], deadlines=[stalled_at])


def describe(turn: Turn, shapes: Mapping[str, Shape], pool: Pool) -> str | None:
    placement = turn.placement
    if placement.state == "Claiming":
        return "the job has found room, and waits for other jobs to make way"
    if placement.state == "Placing":
        return None
    if placement.state == "Requesting" and not turn.behind:
        return None  # Its pending pods are reported, with the scheduler's words.

    cause = "it has no room"
    if turn.fit:
        cause = f"there is no room for {_pods(turn.fit.left_over, shapes)}"

    remedy = "it waits for more nodes"
    if turn.behind:
        remedy = f"it waits for {_jobs(turn.behind, pool)}, or for more nodes"
    elif placement.not_before:
        remedy += f", and asks for them again at {placement.not_before}"
    return f"the job is placed whole or not at all, and {cause}; {remedy}"


def _pods(left_over: Mapping[str, int], shapes: Mapping[str, Shape]) -> str:
    parts = []
    for group, count in list(left_over.items())[:MOST_NAMES]:
        part = f"{count} {'pod' if count == 1 else 'pods'} of {group}"
        devices = [f"{amount:g} {name}" for name, amount in shapes[group].requests.items() if "/" in name]
        if devices:
            part += f" with {', '.join(devices)}"
        parts.append(part)
    return " and ".join(parts)


def _jobs(others: Sequence[Placement], pool: Pool) -> str:
    """Whoever reads this status may have no right to know what runs in another namespace."""
    found = set()
    for other in others:
        namespace, _, name = other.pool.partition("/")
        found.add(f"the job of pool {name}" if namespace == pool.namespace else "a job in another namespace")
    return " or ".join(sorted(found)[:MOST_NAMES])
