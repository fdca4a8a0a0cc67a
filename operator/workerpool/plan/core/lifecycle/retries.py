"""Giving up an attempt at a cell, and how long the next attempt waits.

A `Retry` in the pool's memory names the attempt that was given up. drain.py deletes that attempt's pods, and
create.py makes the next attempt once they are gone and the wait is over.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workerpool.api.status import Reservation, Retry, seconds, timestamp
from workerpool.plan.core.desired import Desired, FailureKinds
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cell, Cells, find
from workerpool.plan.core.result import Deadline, Output
from workerpool.specs.group import GroupSpec

FORGIVEN_SECONDS = 120  # a cell that has been ready for this long starts its count of failures again
SURPLUS_SECONDS = 60
FREE_MOVES = 5


def backoff(failures: int) -> int:
    """Seconds to wait: none after the first failure, then 5, doubling up to 300."""
    return min(300, 5 << min(failures - 2, 6)) if failures > 1 else 0


def given_up(cell: Cell, memory: Memory) -> Retry | None:
    retry = memory.retries.get(cell.key)
    return retry if retry and retry.cell_id == cell.leader.cell_id else None


def mark_given_up(cells: Cells, memory: Memory) -> Cells:
    """The same cells, in which those whose attempt was given up are leaving."""
    if not memory.retries:
        return cells
    return {
        group: {index: replace(cell, leaving=True) if given_up(cell, memory) else cell for index, cell in its.items()}
        for group, its in cells.items()
    }


def fail(cell: Cell, memory: Memory, now: float, node: str | None = None, times: int = 1) -> Retry:
    """Gives up a cell that has failed, on this node if that may be the cause. Each failure makes the wait longer."""
    earlier = memory.retries.get(cell.key)
    before = earlier.failures if earlier else 0
    retry = _retry(cell, now, backoff(before + 1), before + times, earlier.moves if earlier else 0)
    return retry.model_copy(update={"node": node, "tried_nodes": earlier and earlier.tried_nodes})


def move(
    cell: Cell,
    memory: Memory,
    now: float,
    *,
    starts: Mapping[str, int] | None = None,
    wait: int = 0,
    domain: str | None = None,
) -> Iterator[Output]:
    """Gives up a cell that is not at fault, to be created again with these blocks or in this topology domain."""
    for worker in cell.workers:
        if start := (starts or {}).get(worker.name):
            yield Reservation(worker=worker.name, start=start, count=worker.record.count)
    earlier = memory.retries.get(cell.key)
    failures, moves = (earlier.failures, earlier.moves) if earlier else (0, 0)
    retry = _retry(cell, now, wait, failures, moves + 1, domain)
    yield retry.model_copy(update={"tried_nodes": earlier and earlier.tried_nodes})


def may_move(cell: Cell, memory: Memory, now: float) -> bool:
    retry = memory.retries.get(cell.key)
    return not retry or now >= _next_move(retry)


def expire(memory: Memory, desired: Desired, cells: Cells, now: float) -> Memory:
    """Forgets the retries that have served their purpose, and the ports and nodes that may be tried again."""
    kept = {}
    for key, retry in memory.retries.items():
        group, cell = desired.groups.get(retry.group), find(cells, *key)
        if cell and cell.leader.cell_id == retry.cell_id:
            edited = group and cell.leader.revision != group.revision  # An edit may be the cure, so it does not wait.
            kept[key] = retry.model_copy(update={"not_before": timestamp(0)}) if edited else retry
        elif (
            group
            and group.revision == retry.revision
            and now < _expiry(retry, cell, group, desired.failure_kinds, memory)
        ):
            kept[key] = retry
    quarantine = tuple(entry for entry in memory.quarantine if now < seconds(entry.until))
    nodes = (entry for entry in memory.avoided_nodes if now < seconds(entry.until) and entry.group in desired.groups)
    avoided = tuple(entry for entry in nodes if desired.groups[entry.group].revision == entry.revision)
    return replace(memory, retries=kept, quarantine=quarantine, avoided_nodes=avoided)


def deadlines(memory: Memory, desired: Desired, cells: Cells) -> Iterator[Deadline]:
    """When a wait ends, when a cell may move again, and when `expire` will forget something."""
    for key, retry in memory.retries.items():
        yield from (Deadline(seconds(retry.not_before)), Deadline(_next_move(retry)))
        if group := desired.groups.get(retry.group):
            yield Deadline(_expiry(retry, find(cells, *key), group, desired.failure_kinds, memory))
    yield from (Deadline(seconds(entry.until)) for entry in memory.quarantine)
    yield from (Deadline(seconds(entry.until)) for entry in memory.avoided_nodes)


def _retry(cell: Cell, now: float, wait: int, failures: int, moves: int, domain: str | None = None) -> Retry:
    return Retry(
        group=cell.leader.group,
        cell=cell.leader.cell,
        cell_id=cell.leader.cell_id,
        revision=cell.leader.revision,
        failures=failures,
        moves=moves,
        not_before=timestamp(math.ceil(now + wait) if wait else now),
        domain=domain,
    )


def _next_move(retry: Retry) -> float:
    """A few moves come at once, and further ones ever more slowly."""
    return seconds(retry.not_before) + backoff(retry.moves - FREE_MOVES + 2)


def _expiry(retry: Retry, successor: Cell | None, group: GroupSpec, kinds: FailureKinds, memory: Memory) -> float:
    if successor:
        failure = memory.failures.get(group.name)
        wait = FORGIVEN_SECONDS
        if failure and failure.reason in kinds:
            wait = kinds[failure.reason].forgiven_seconds
        forgiven = (successor.ready_since or 0) + wait if retry.failures else 0
        return forgiven if successor.ready else math.inf
    if retry.cell in group.indexes:
        return math.inf
    # A cell past the group's size is a surge cell or a router, which may or may not be wanted again.
    return seconds(retry.not_before) + (SURPLUS_SECONDS if group.max_surge else 0)
