"""Giving up an attempt at a cell, and how long the next attempt waits.

A `Retry` in the pool's memory names the attempt that was given up. drain.py deletes that attempt's pods, and
create.py makes the next attempt once they are gone and the wait is over.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from workerpool.api.status import AvoidedNode, Reservation, Retry, seconds, timestamp
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find
from workerpool.plan.core.result import Result
from workerpool.specs.group import GroupSpec

FORGIVEN_SECONDS = 120  # a cell that has been ready for this long starts its count of failures again
SURPLUS_SECONDS = 60
FREE_MOVES = 5


def backoff(failures: int) -> int:
    """Seconds to wait: none after the first failure, then 5, doubling up to 300."""
    if failures <= 1:
        return 0
    doublings = min(failures - 2, 6)
    return min(5 << doublings, 300)


def given_up(cell: Cell, memory: Memory) -> Retry | None:
    retry = memory.retries.get(cell.key)
    if retry and retry.cell_id == cell.leader.cell_id:
        return retry
    return None


def mark_given_up(cells: Cells, memory: Memory) -> Cells:
    """The same cells, in which those whose attempt was given up are leaving."""
    if not memory.retries:
        return cells

    marked = {group: dict(by_index) for group, by_index in cells.items()}
    for group, index in memory.retries:
        cell = find(cells, group, index)
        if cell and given_up(cell, memory):
            marked[group][index] = replace(cell, leaving=True)
    return marked


def fail(cell: Cell, memory: Memory, now: float, node: str | None = None, times: int = 1) -> Retry:
    """Gives up a cell that has failed, on this node if that may be the cause. Each failure makes the wait longer."""
    earlier = memory.retries.get(cell.key)
    failures = earlier.failures if earlier else 0
    retry = _next_retry(cell, earlier, now, wait=backoff(failures + 1))
    return retry.model_copy(update={"failures": failures + times, "node": node})


def move(
    cell: Cell,
    memory: Memory,
    now: float,
    *,
    starts: Mapping[str, int] | None = None,
    wait: int = 0,
    domain: str | None = None,
) -> Result:
    """Gives up a cell that is not at fault, to be created again with these blocks or in this topology domain."""
    result = Result()
    starts = starts or {}
    for worker in cell.workers:
        start = starts.get(worker.name)
        if start:
            result.reservations.append(Reservation(worker=worker.name, start=start, count=worker.record.count))

    retry = _next_retry(cell, memory.retries.get(cell.key), now, wait)
    result.retries.append(retry.model_copy(update={"moves": retry.moves + 1, "domain": domain}))
    return result


def may_move(cell: Cell, memory: Memory, now: float) -> bool:
    retry = memory.retries.get(cell.key)
    return not retry or now >= _next_move(retry)


def expire(memory: Memory, desired: Desired, cells: Cells, now: float) -> Memory:
    """Forgets the retries that have served their purpose, and the ports and nodes that may be tried again."""
    kept = {}
    for key, retry in memory.retries.items():
        remaining = _remaining(retry, desired, cells, memory, now)
        if remaining:
            kept[key] = remaining

    quarantine = tuple(entry for entry in memory.quarantine if now < seconds(entry.until))
    avoided = tuple(entry for entry in memory.avoided_nodes if _is_still_avoided(entry, desired, now))
    return replace(memory, retries=kept, quarantine=quarantine, avoided_nodes=avoided)


def deadlines(memory: Memory, desired: Desired, cells: Cells) -> Result:
    """When a wait ends, when a cell may move again, and when `expire` will forget something."""
    times: list[float] = []
    for retry in memory.retries.values():
        times.append(seconds(retry.not_before))
        times.append(_next_move(retry))
        group = desired.groups.get(retry.group)
        if group:
            successor = find(cells, retry.group, retry.cell)
            times.append(_expiry(retry, successor, group, desired.failure_kinds, memory))

    for port in memory.quarantine:
        times.append(seconds(port.until))
    for node in memory.avoided_nodes:
        times.append(seconds(node.until))
    return Result(deadlines=times)


def _next_retry(cell: Cell, earlier: Retry | None, now: float, wait: int) -> Retry:
    """Gives up this attempt, and carries over what the earlier ones have counted and tried."""
    not_before = math.ceil(now + wait) if wait else now
    retry = Retry(
        group=cell.leader.group,
        cell=cell.leader.cell,
        cell_id=cell.leader.cell_id,
        revision=cell.leader.revision,
        failures=0,
        moves=0,
        not_before=timestamp(not_before),
    )
    if not earlier:
        return retry
    carried = {"failures": earlier.failures, "moves": earlier.moves, "tried_nodes": earlier.tried_nodes}
    return retry.model_copy(update=carried)


def _next_move(retry: Retry) -> float:
    """A few moves come at once, and further ones ever more slowly."""
    return seconds(retry.not_before) + backoff(retry.moves - FREE_MOVES + 2)


def _remaining(retry: Retry, desired: Desired, cells: Cells, memory: Memory, now: float) -> Retry | None:
    """The retry as it is to be kept, or None if it has served its purpose."""
    group = desired.groups.get(retry.group)
    cell = find(cells, retry.group, retry.cell)

    if cell and cell.leader.cell_id == retry.cell_id:  # The attempt that was given up is still there.
        if group and cell.leader.revision != group.revision:  # An edit may be the cure, so it does not wait.
            return retry.model_copy(update={"not_before": timestamp(0)})
        return retry

    if not group or group.revision != retry.revision:
        return None
    if now >= _expiry(retry, cell, group, desired.failure_kinds, memory):
        return None
    return retry


def _is_still_avoided(entry: AvoidedNode, desired: Desired, now: float) -> bool:
    group = desired.groups.get(entry.group)
    if not group or group.revision != entry.revision:
        return False
    return now < seconds(entry.until)


def _expiry(retry: Retry, successor: Cell | None, group: GroupSpec, kinds: FailureKinds, memory: Memory) -> float:
    if successor:
        if not successor.ready:
            return math.inf
        if not retry.failures:
            return 0
        return (successor.ready_since or 0) + _forgiven_seconds(group, kinds, memory)

    if retry.cell in group.indexes:
        return math.inf
    # A cell past the group's size is a surge cell or a router, which may or may not be wanted again.
    if group.max_surge:
        return seconds(retry.not_before) + SURPLUS_SECONDS
    return seconds(retry.not_before)


def _forgiven_seconds(group: GroupSpec, kinds: FailureKinds, memory: Memory) -> int:
    failure = memory.failures.get(group.name)
    if failure and failure.reason in kinds:
        return kinds[failure.reason].forgiven_seconds
    return FORGIVEN_SECONDS
