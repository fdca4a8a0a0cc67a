"""The writes that a pass asks for. `key` is the name under which a refusal comes back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from workerpool.api.schema import Json
from workerpool.plan.core.observed.identity import Identity
from workerpool.plan.core.observed.snapshot import MetadataKey, Owned, Worker
from workerpool.specs.group import SecretRef


class NamedPod(Protocol):
    """All that it takes to delete or to patch a pod, whether or not it is a worker."""

    @property
    def name(self) -> str: ...

    @property
    def uid(self) -> str: ...


@dataclass(frozen=True)
class Create:
    """A cell's pods, or its missing ones: first what a gang scheduler needs, then the leader, then the rest."""

    group: str
    cell: int
    pods: Sequence[Json]
    companions: Sequence[Json] = ()
    secrets: Sequence[SecretRef] = ()
    leader: Worker | None = None  # if it exists already
    secrets_in_use: Collection[SecretRef] = ()  # running pods hold their values, so they must not be generated anew

    @property
    def key(self) -> str:
        return cell_key(self.group, self.cell)


@dataclass(frozen=True)
class Delete:
    workers: Sequence[NamedPod]  # in order
    why: str
    grace: int | None = None


@dataclass(frozen=True)
class SetDraining:
    """Takes workers out of their Services and notes when, or with `since` None puts them back."""

    workers: Sequence[Worker]
    since: str | None


@dataclass(frozen=True)
class SetOutOfRouting:
    """Takes an engine's leader out of its Services and notes why, or with `reason` None puts it back."""

    worker: Worker
    reason: str | None


@dataclass(frozen=True)
class RestoreIdentity:
    """Gives a pod back the identity that it was created with, or stamps it with the names of a new hash."""

    worker: Worker
    identity: Identity


@dataclass(frozen=True)
class RestoreMetadata:
    """Gives a pod back labels and annotations that come from its template or from its gang scheduler's description."""

    worker: NamedPod
    values: Mapping[MetadataKey, str | None]  # None removes one


@dataclass(frozen=True)
class Annotate:
    """Sets annotations that the kubelet passes on to a pod's containers."""

    worker: NamedPod
    values: Mapping[str, str]


@dataclass(frozen=True)
class AdoptPod:
    """Makes the pool the owner of a pod that bears its name and has no owner, and of the Secrets that it uses."""

    worker: Worker
    secrets: Sequence[SecretRef] = ()


@dataclass(frozen=True)
class Apply:
    """Creates an object that is not a pod, or makes it match its manifest."""

    manifest: Json
    existing: Owned | None
    orphaned_secrets: Collection[SecretRef] = ()  # to be adopted first, if they are orphans

    @property
    def key(self) -> str:
        return f"{self.manifest['kind']}/{self.manifest['metadata']['name']}"


@dataclass(frozen=True)
class DeleteObject:
    existing: Owned


@dataclass(frozen=True)
class RecordEvent:
    """A Kubernetes event on the pool. `subject` is the group or node that a metric counts it under."""

    reason: str
    message: str
    subject: str = ""
    warning: bool = True


Action = (
    Create
    | Delete
    | SetDraining
    | SetOutOfRouting
    | RestoreIdentity
    | RestoreMetadata
    | Annotate
    | AdoptPod
    | Apply
    | DeleteObject
    | RecordEvent
)


def cell_key(group: str, cell: int) -> str:
    return f"{group}/{cell}"
