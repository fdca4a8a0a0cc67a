"""What the operator has to know about a gang scheduler, which admits all the pods of a cell or none of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from workerpool.api.schema import Json


@dataclass(frozen=True)
class GangRequest:
    """One attempt at a cell or at a job, as a gang scheduler is asked to admit it."""

    name: str  # the cell's id, or that of the job's admission
    size: int
    queue: str
    priority_class: str | None
    role: str = "worker"  # a DNS label that pods share if they ask for the same


@dataclass(frozen=True)
class GangObject:
    """An object that is created under the cell's id before the cell's pods, and is deleted with the cell's leader."""

    api_version: str
    kind: str
    spec: Json


@dataclass(frozen=True)
class GangScheduler:
    """A value of `gang.scheduler`."""

    name: str
    pod_patch: Callable[[GangRequest], Json]
    """A partial pod, which is merged over each of the cell's pods."""
    objects: Callable[[GangRequest], list[GangObject]] = lambda _: []
    object_annotation: str = ""
    """The annotation by which a pod names those objects. A dry run leaves it out, since they do not exist then."""
    blocking_kinds: tuple[str, ...] = ()
    """The kinds of the object that the scheduler makes for a cell of several pods, under the cell's id, and that
    keeps a finalizer on those pods. The operator deletes it once all of them are being deleted."""
    finalizer: str | None = None
    """That finalizer. The operator takes it off a job's pod that has stopped, whose successor needs its name."""
    most_groups: int | None = None
    """How many groups of different pods it admits together."""
    resources: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The API path and the plural of each kind that is named above."""
