"""Decides when each of a pool's actions is carried out, and when a failed one is tried again.

Actions run in the background, in batches: one for each group's new cells, one for new disruption budgets, one for
the other objects to apply, and one for all else. A slow batch holds up neither the others nor the next pass. What a
pass asks of a batch that is still running is dropped, which loses nothing, because the first pass after that batch asks
again.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.controller.context import OperatorContext
from workerpool.controller.event_writer import EventWriter
from workerpool.controller.object_writer import NameTaken, ObjectWriter
from workerpool.controller.pod_writer import PodWriter
from workerpool.controller.repeated_writes import RepeatedWrites
from workerpool.controller.secret_writer import SecretLost, SecretWriter
from workerpool.controller.telemetry import metrics
from workerpool.kube.backoff import LONGEST_DELAY_SECONDS, Backoff
from workerpool.kube.client import ApiError
from workerpool.kube.store import Key
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import (
    Action,
    AdoptPod,
    Annotate,
    Apply,
    Create,
    Delete,
    DeleteObject,
    RecordEvent,
    RestoreIdentity,
    RestoreMetadata,
    SetDraining,
    SetOutOfRouting,
)
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Problem, WriteRefusal
from workerpool.specs.group import SecretRef

# More would gain a large pool nothing: its pods would only fill the scheduler's queue, ahead of other pools' pods.
CONCURRENT_WRITES = 8
MANY_PODS = 64  # A pass asks for only so many new pods, so after a batch of this size more may be missing.
FIRST_REFUSAL_SECONDS = 2
UNTIL_BATCH_ENDS = 3600
APPLIES, BUDGETS, CHANGES = "(applies)", "(budgets)", "(changes)"  # A batch of new cells has its group's name.

log = logging.getLogger(__name__)


@dataclass
class Batch:
    name: str
    waiting: deque[Action]
    edits: int  # how often the spec had been edited when these actions were planned
    new_pods: list[Key] = field(default_factory=list)  # Their ports are held until the batch ends.
    ensured_secrets: set[SecretRef] = field(default_factory=set)
    given_up: bool = False  # A write has failed in such a way that the others would fail too.
    task: asyncio.Task[None] = field(init=False)


class Executor:
    def __init__(
        self,
        context: OperatorContext,
        pool: Pool,
        tasks: asyncio.TaskGroup,
        wake: Callable[[], None],
        hurry: Callable[[], None],
    ):
        """`hurry` wakes the pool without waiting for more events."""
        self._context = context
        self._tasks = tasks
        self._wake = wake
        self._hurry = hurry
        self._where = {"namespace": pool.namespace, "pool": pool.name}

        self._objects = ObjectWriter(context, pool)
        self._secrets = SecretWriter(self._objects)
        self._pods = PodWriter(context, pool, self._objects, self._secrets)
        self._events = EventWriter(context.api, pool)

        self._running: dict[str, Batch] = {}
        self._failed: dict[str, WriteRefusal] = {}  # by the key of an action or of a batch
        self._backoffs: dict[str, Backoff] = {}
        self._repeats = RepeatedWrites()
        self._edits = 0

    @property
    def refusals(self) -> dict[str, WriteRefusal]:
        """What the plan should not ask for yet: writes that failed, and new cells of a group whose batch still runs."""
        refusals = dict(self._failed)
        for group in self._running.keys() - {APPLIES, BUDGETS, CHANGES}:
            last = refusals.get(group, WriteRefusal(None, 0))
            refusals[group] = replace(last, retry_at=time.time() + UNTIL_BATCH_ENDS, under_way=True)
        return refusals

    @property
    def is_creating_many(self) -> bool:
        """Whether a batch with many new pods is under way. Its end hurries the next pass."""
        return any(len(batch.new_pods) >= MANY_PODS for batch in self._running.values())

    @property
    def problems(self) -> list[Problem]:
        """Why deletions and drains keep failing. The plan reports the other failures by itself, from `refusals`."""
        return [failed.problem for key, failed in self._failed.items() if failed.problem and _is_private(key)]

    def start(self, actions: Sequence[Action]) -> float:
        """Starts the actions that are due, and returns the time at which the first of the others will be."""
        now = time.time()
        next_due = math.inf
        wanted_keys = set(self._running)
        due: defaultdict[str, deque[Action]] = defaultdict(deque)  # by batch
        for action in actions:
            if isinstance(action, RecordEvent):
                self._tasks.create_task(self._events.record(action))
                continue
            name = _batch_of(action)
            key = _key_of(action)
            wanted_keys.update((name, key))
            retry_at = max(self._retry_at(name), self._retry_at(key))
            if retry_at > now:
                next_due = min(next_due, retry_at)
            elif name not in self._running:
                due[name].append(action)

        self._forget_failures_except(wanted_keys, now)
        for name, waiting in due.items():
            self._start_batch(Batch(name, waiting, self._edits))
        return next_due

    async def wait(self, seconds: float) -> None:
        """Returns when every batch that is not waiting on purpose has ended, or after so many seconds."""
        tasks = [batch.task for batch in self._running.values() if batch.name != BUDGETS]
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)

    def spec_changed(self) -> None:
        """An edit may be the cure, so nothing waits any longer. Cells not yet begun are left to the next pass."""
        self._edits += 1
        self._failed.clear()
        self._backoffs.clear()
        self._repeats = RepeatedWrites()

    def stop(self) -> None:
        for batch in self._running.values():
            batch.task.cancel()

    def _retry_at(self, key: str) -> float:
        if key in self._failed:
            return self._failed[key].retry_at
        return 0

    def _forget_failures_except(self, wanted: set[str], now: float) -> None:
        """The plan does not ask for a creation or an apply before it is due, so those are remembered for longer."""
        for key, failed in list(self._failed.items()):
            if key not in wanted and (_is_private(key) or failed.retry_at + LONGEST_DELAY_SECONDS < now):
                self._forget_failure(key)

    def _start_batch(self, batch: Batch) -> None:
        for action in batch.waiting:
            if isinstance(action, Create):
                batch.new_pods += map(self._context.ports.creation_began, action.pods)

        if batch.name == BUDGETS:
            batch.task = self._tasks.create_task(self._run_after_rush(batch))
        else:
            batch.task = self._tasks.create_task(self._run(batch))
        batch.task.add_done_callback(partial(self._ended, batch))
        self._running[batch.name] = batch

    def _ended(self, batch: Batch, _: object) -> None:
        del self._running[batch.name]
        for key in batch.new_pods:
            self._context.ports.creation_ended(key)
        if len(batch.new_pods) >= MANY_PODS:  # Or nothing would be created while the pool lets events gather.
            self._hurry()
        else:
            self._wake()

    async def _run_after_rush(self, batch: Batch) -> None:
        """For each change to a pod, Kubernetes looks through every disruption budget of the pod's namespace."""
        async with self._context.cache.rush.over():
            await self._run(batch)

    async def _run(self, batch: Batch) -> None:
        # The first cell goes alone, so that a group whose pods are refused, or hang, costs one call and not many.
        if isinstance(batch.waiting[0], Create):
            await self._write_next(batch)

        writers = min(len(batch.waiting), CONCURRENT_WRITES)
        await asyncio.gather(*(self._write_rest(batch) for _ in range(writers)))
        if not batch.given_up:
            self._forget_failure(batch.name)

    async def _write_rest(self, batch: Batch) -> None:
        while batch.waiting and not batch.given_up and batch.edits == self._edits:
            await self._write_next(batch)

    async def _write_next(self, batch: Batch) -> None:
        action = batch.waiting.popleft()
        try:
            await self._write(action, batch.ensured_secrets)
        except Exception as error:
            key = _key_of(action)
            if _fails_its_batch(action, error):
                key = batch.name
                batch.given_up = True
            self._after_failure(key, action, error)
        else:
            self._after_success(action)

    async def _write(self, action: Action, ensured: set[SecretRef]) -> None:
        match action:
            case Create():
                for reference in action.secrets:
                    if reference not in ensured:
                        await self._secrets.ensure(reference, reference in action.secrets_in_use)
                        ensured.add(reference)
                await self._pods.create_cell(action)
            case Delete():
                await self._pods.delete(action)
            case SetDraining():
                await self._pods.set_draining(action)
            case SetOutOfRouting():
                await self._pods.set_out_of_routing(action)
            case RestoreIdentity():
                await self._pods.restore_identity(action)
            case RestoreMetadata():
                await self._pods.restore_metadata(action)
            case Annotate():
                await self._pods.annotate(action)
            case AdoptPod():
                await self._pods.adopt(action)
            case Apply():
                for reference in action.orphaned_secrets:
                    await self._secrets.adopt(reference)
                await self._objects.apply(action.manifest, exists=action.existing is not None)
            case DeleteObject():
                await self._objects.delete(action.existing)

    def _after_success(self, action: Action) -> None:
        key = _key_of(action)
        self._forget_failure(key)
        if delay := self._repeats.delay_after(key):
            message = f"something keeps undoing the operator's attempts to {_describe(action)}; find it and stop it"
            self._failed[key] = WriteRefusal(Problem(reasons.WRITE_UNDONE, message), time.time() + delay)

    def _forget_failure(self, key: str) -> None:
        self._failed.pop(key, None)
        self._backoffs.pop(key, None)

    def _after_failure(self, key: str, action: Action, error: Exception) -> None:
        """Sets the time of the next try for `key`, which is the action's or that of its whole batch."""
        now = time.time()
        if self._retry_at(key) > now:  # Writes that were under way together count as one failure.
            return

        problem = _refusal_in(action, error)
        if key not in self._backoffs:
            self._backoffs[key] = Backoff(FIRST_REFUSAL_SECONDS) if problem else Backoff()
        backoff = self._backoffs[key]
        delay = backoff.after(error)

        if not problem and not isinstance(error, NameTaken):
            message = f"cannot {_describe(action)}: {error}"
            log.error(message, extra=self._where, exc_info=not isinstance(error, ApiError))
            metrics.RECONCILE_ERRORS.labels(*self._where.values()).inc()
            if backoff.worth_reporting:
                problem = Problem(reasons.WRITE_FAILING, message)
        self._failed[key] = WriteRefusal(problem, now + delay)


def _fails_its_batch(action: Action, error: Exception) -> bool:
    """A group's cells are alike, and an API server that is busy or away is so for every write."""
    if not isinstance(error, ApiError):
        return False
    return isinstance(action, Create) or bool(error.retry_after) or not error.code


def _refusal_in(action: Action, error: Exception) -> Problem | None:
    """What a person has to put right before the write can succeed, if the error tells."""
    if isinstance(error, NameTaken | SecretLost):
        return error.problem
    if isinstance(error, ApiError) and isinstance(action, Create | Apply):
        return parse.refusal(error.code, error.message)
    return None


def _batch_of(action: Action) -> str:
    if isinstance(action, Create):
        return action.group
    if not isinstance(action, Apply):
        return CHANGES
    if action.manifest["kind"] == "PodDisruptionBudget" and not action.existing:
        return BUDGETS
    return APPLIES


def _key_of(action: Action) -> str:
    if isinstance(action, Create | Apply):
        return action.key
    return f"({_describe(action)})"


def _is_private(key: str) -> bool:
    """The plan knows the keys of groups, cells and objects, and looks them up in `refusals`. It knows no others."""
    return key.startswith("(")


def _describe(action: Action) -> str:
    match action:
        case Create():
            return f"create pod {action.pods[0]['metadata']['name']}"
        case Delete():
            return f"delete pod {action.workers[0].name}"
        case SetDraining():
            return f"{'drain' if action.since else 'stop draining'} pod {action.workers[0].name}"
        case SetOutOfRouting():
            return f"{'withhold requests from' if action.reason else 'route to'} pod {action.worker.name}"
        case RestoreIdentity() | RestoreMetadata():
            return f"restore the labels of pod {action.worker.name}"
        case Annotate():  # Other values are another write, and no repeat.
            return f"annotate pod {action.worker.name} ({names.digest(dict(action.values), 6)})"
        case AdoptPod():
            return f"adopt pod {action.worker.name}"
        case Apply():
            return f"write the {action.manifest['kind']} {action.manifest['metadata']['name']}"
        case DeleteObject():
            return f"delete the {action.existing.kind} {action.existing.name}"
    return "record an event"
