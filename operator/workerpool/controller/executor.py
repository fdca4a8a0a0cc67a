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
from dataclasses import replace
from functools import partial

from workerpool.api.pool import Pool
from workerpool.controller.context import OperatorContext
from workerpool.controller.object_writer import NameTaken, ObjectWriter
from workerpool.controller.pod_writer import PodWriter
from workerpool.controller.repeated_writes import RepeatedWrites
from workerpool.controller.secret_writer import SecretLost, SecretWriter
from workerpool.controller.telemetry import metrics
from workerpool.kube.backoff import LONGEST_DELAY_SECONDS, Backoff
from workerpool.kube.client import ApiError
from workerpool.kube.store import Key
from workerpool.manifests import event
from workerpool.plan.core.actions import (
    Action,
    AdoptPod,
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
from workerpool.plan.core.observed.snapshot import Problem, Refusal
from workerpool.specs.group import SecretRef

# More would gain a large pool nothing: its pods would only fill the scheduler's queue, ahead of other pools' pods.
CONCURRENT_WRITES = 8
FIRST_REFUSAL_SECONDS = 2
UNTIL_BATCH_ENDS = 3600
APPLIES, BUDGETS, CHANGES = "(applies)", "(budgets)", "(changes)"  # A batch of new cells has its group's name.

log = logging.getLogger(__name__)


class Executor:
    def __init__(self, context: OperatorContext, pool: Pool, tasks: asyncio.TaskGroup, wake: Callable[[], None]):
        self._context, self._pool, self._tasks, self._wake = context, pool, tasks, wake
        self._objects = ObjectWriter(context, pool)
        self._secrets = SecretWriter(self._objects)
        self._pods = PodWriter(context, pool, self._objects, self._secrets)
        self._where = {"namespace": pool.namespace, "pool": pool.name}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._failed: dict[str, Refusal] = {}  # by the key of an action or of a batch
        self._backoffs: dict[str, Backoff] = {}
        self._repeats = RepeatedWrites()
        self._edits = 0

    @property
    def refusals(self) -> dict[str, Refusal]:
        """What the plan should not ask for yet: writes that failed, and new cells of a group whose batch still runs."""
        busy = {
            group: replace(
                self._failed.get(group, Refusal(None, 0)), retry_at=time.time() + UNTIL_BATCH_ENDS, under_way=True
            )
            for group in self._running.keys() - {APPLIES, BUDGETS, CHANGES}
        }
        return self._failed | busy

    @property
    def problems(self) -> list[Problem]:
        """Why deletions and drains keep failing. The plan reports the other failures by itself, from `refusals`."""
        return [failed.problem for key, failed in self._failed.items() if failed.problem and _is_private(key)]

    def start(self, actions: Sequence[Action]) -> float:
        """Starts the actions that are due, and returns the time at which the first of the others will be."""
        batches: defaultdict[str, list[Action]] = defaultdict(list)
        now, next_due, wanted = time.time(), math.inf, set()
        for action in actions:
            if isinstance(action, RecordEvent):
                self._tasks.create_task(self._record(action))
                continue
            wanted |= (keys := {_batch_of(action), _key_of(action)})
            due = max((self._failed[key].retry_at for key in keys if key in self._failed), default=now)
            if due > now:
                next_due = min(next_due, due)
            elif _batch_of(action) not in self._running:
                batches[_batch_of(action)].append(action)
        self._forget_failures_except(wanted | self._running.keys(), now)
        for name, batch in batches.items():
            pods = [pod for action in batch if isinstance(action, Create) for pod in action.pods]
            held = [self._context.ports.creation_began(pod) for pod in pods]
            run = self._run_after_rush if name == BUDGETS else self._run
            self._running[name] = task = self._tasks.create_task(run(name, batch, self._edits))
            task.add_done_callback(partial(self._ended, name, held))
        return next_due

    async def wait(self, seconds: float) -> None:
        """Returns when every batch that is not waiting on purpose has ended, or after so many seconds."""
        if tasks := [task for name, task in self._running.items() if name != BUDGETS]:
            await asyncio.wait(tasks, timeout=seconds)

    def spec_changed(self) -> None:
        """An edit may be the cure, so nothing waits any longer. Cells not yet begun are left to the next pass."""
        self._edits += 1
        self._failed.clear()
        self._backoffs.clear()
        self._repeats = RepeatedWrites()

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _forget_failures_except(self, wanted: set[str], now: float) -> None:
        """The plan does not ask for a creation or an apply before it is due, so those are remembered for longer."""
        for key, failed in list(self._failed.items()):
            if key not in wanted and (_is_private(key) or failed.retry_at + LONGEST_DELAY_SECONDS < now):
                self._forget_failure(key)

    def _ended(self, name: str, held: Sequence[Key], _: object) -> None:
        del self._running[name]
        for key in held:
            self._context.ports.creation_ended(key)
        self._wake()

    async def _run_after_rush(self, name: str, batch: list[Action], edits: int) -> None:
        """For each change to a pod, Kubernetes looks through every disruption budget of the pod's namespace."""
        async with self._context.cache.rush.over():
            await self._run(name, batch, edits)

    async def _run(self, name: str, batch: list[Action], edits: int) -> None:
        waiting, secrets, hopeless = deque(batch), set[SecretRef](), False

        async def write_next() -> None:
            nonlocal hopeless
            action = waiting.popleft()
            try:
                await self._write(action, secrets)
            except Exception as error:
                hopeless |= self._failed_with(action, error) == name
            else:
                self._after_success(action)

        async def write_rest() -> None:
            while waiting and not hopeless and edits == self._edits:
                await write_next()

        # The first cell goes alone, so that a group whose pods are refused, or hang, costs one call and not many.
        if isinstance(batch[0], Create):
            await write_next()
        await asyncio.gather(*(write_rest() for _ in range(min(len(waiting), CONCURRENT_WRITES))))
        if not hopeless:
            self._forget_failure(name)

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
            self._failed[key] = Refusal(Problem("WriteUndone", message), time.time() + delay)

    def _forget_failure(self, key: str) -> None:
        self._failed.pop(key, None)
        self._backoffs.pop(key, None)

    def _failed_with(self, action: Action, error: Exception) -> str:
        """Sets the time of the next try, and returns the key of what has to wait: the action, or all of its batch."""
        key, problem = _key_of(action), None
        if isinstance(error, NameTaken | SecretLost):
            problem = error.problem
        elif isinstance(error, ApiError):
            problem = parse.refusal(error.code, error.message) if isinstance(action, Create | Apply) else None
            if isinstance(action, Create) or error.retry_after or not error.code:
                key = _batch_of(action)
        now, earlier = time.time(), self._failed.get(key)
        if earlier and earlier.retry_at > now:  # Writes that were under way together count as one failure.
            return key
        backoff = self._backoffs.setdefault(key, Backoff(FIRST_REFUSAL_SECONDS) if problem else Backoff())
        delay = backoff.after(error)
        if not problem and not isinstance(error, NameTaken | SecretLost):
            message = f"cannot {_describe(action)}: {error}"
            log.error(message, extra=self._where, exc_info=not isinstance(error, ApiError))
            metrics.RECONCILE_ERRORS.labels(*self._where.values()).inc()
            problem = Problem("WriteFailing", message) if backoff.worth_reporting else None
        self._failed[key] = Refusal(problem, now + delay)
        return key

    async def _record(self, action: RecordEvent) -> None:
        metrics.count_event(self._pool, action.reason, action.subject)
        level = logging.WARNING if action.warning else logging.INFO
        log.log(level, action.message, extra=self._where | {"reason": action.reason})
        manifest = event.event(self._pool, action.reason, action.message, action.warning, time.time())
        try:
            await self._context.api.create(manifest)
        except ApiError as error:
            log.warning("could not post an event: %s", error, extra=self._where)


def _batch_of(action: Action) -> str:
    if isinstance(action, Apply):
        return BUDGETS if action.manifest["kind"] == "PodDisruptionBudget" and not action.existing else APPLIES
    return action.group if isinstance(action, Create) else CHANGES


def _key_of(action: Action) -> str:
    return action.key if isinstance(action, Create | Apply) else f"({_describe(action)})"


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
        case AdoptPod():
            return f"adopt pod {action.worker.name}"
        case Apply():
            return f"write the {action.manifest['kind']} {action.manifest['metadata']['name']}"
        case DeleteObject():
            return f"delete the {action.existing.kind} {action.existing.name}"
    return "record an event"
