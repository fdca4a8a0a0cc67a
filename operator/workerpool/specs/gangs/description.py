"""What the operator has to know about a gang scheduler, which admits all the pods of a cell or none of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from workerpool.api.schema import Json


@dataclass(frozen=True)
class GangRequest:
    """One attempt at a cell, as a gang scheduler is asked to admit it."""

    name: str  # the cell's id
    size: int
    queue: str
    priority_class: str | None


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
    resources: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The API path and the plural of each kind that is named above."""
