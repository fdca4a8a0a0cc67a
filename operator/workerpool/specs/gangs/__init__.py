"""The gang schedulers. Each is one file that defines a `GangScheduler`, and one entry in `GANG_SCHEDULERS`."""

from workerpool.specs.gangs import kueue, volcano
from workerpool.specs.gangs.description import GangScheduler

GANG_SCHEDULERS: dict[str, GangScheduler] = {each.name: each for each in (kueue.SCHEDULER, volcano.SCHEDULER)}
# The kinds that the operator makes for a scheduler, such as PodGroup.
GANG_KINDS = frozenset(
    kind for each in GANG_SCHEDULERS.values() for kind in each.resources if kind not in each.blocking_kinds
)


def finalizer_of(scheduler: str | None) -> str | None:
    return GANG_SCHEDULERS[scheduler].finalizer if scheduler in GANG_SCHEDULERS else None


def blocking_kinds(scheduler: str | None) -> tuple[str, ...]:
    """The `blocking_kinds` of the scheduler that a pod's record names. There are none if it names no known one."""
    return GANG_SCHEDULERS[scheduler].blocking_kinds if scheduler in GANG_SCHEDULERS else ()
