"""The fields that every group takes, and those that it inherits."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from workerpool.api.quantity import Quantity
from workerpool.api.schema import Count, Json, Name, Schema, Seconds, one_of

PORT_NAME_PATTERN = r"^[a-z](-?[a-z0-9])*$"
Scope = Literal["worker", "leader", "cell"]
Arguments = Annotated[list[str], Field(max_length=256)]
Gpus = Annotated[StrictInt, Field(ge=0, le=1024)]
CellSize = Annotated[StrictInt, Field(ge=1, le=256)]


class EnvVar(Schema):
    """An environment variable, as on a container."""

    name: Annotated[str, Field(min_length=1, max_length=253)]
    """The variable's name."""
    value: str | None = None
    """Its value. Placeholders work here."""
    value_from: Json | None = None
    """Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`, `fieldRef` and so on."""


class Resources(Schema):
    """Compute resources, as on a container."""

    requests: dict[str, Quantity] = {}
    """What the scheduler sets aside."""
    limits: dict[str, Quantity] = {}
    """What the container may use. GPUs come from `gpus`."""


class TemplateMetadata(Schema):
    """Labels and annotations for the pods."""

    labels: dict[str, str] = {}
    """More labels. Placeholders work in the values."""
    annotations: dict[str, str] = {}
    """More annotations. Placeholders work in the values."""


class PodTemplate(Schema):
    """A partial pod template."""

    metadata: TemplateMetadata = TemplateMetadata()
    """Labels and annotations for the pods."""
    spec: Json = {}
    """A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere in it."""


class Port(Schema):
    """A port, or a run of consecutive ports."""

    name: Annotated[str, Field(max_length=15, pattern=PORT_NAME_PATTERN)]
    """The name in `$(ports.NAME)`. A single port is also a container port of this name."""
    count: Annotated[StrictInt, Field(ge=1, le=4096)] = 1
    """How many consecutive ports."""
    scope: Scope = "worker"
    """`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole cell is told. `cell`: every
    member holds the same number, so members land on different nodes."""
    port: Annotated[StrictInt, Field(ge=1, le=65535)] | None = None
    """Pins the number instead of taking it from the block. A pinned port is never renumbered."""
    offset_by_cell: StrictBool = False
    """With `port`, cell n gets `port + n * count`."""


class Rollout(Schema):
    """How cells are replaced and removed."""

    type: Literal["Rolling", "OnDelete"] = "Rolling"
    """`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their pods."""
    max_surge: Count | None = None
    """Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router whose ports may move."""
    max_unavailable: Count | None = None
    """Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge` keeps a router's cells, and
    any group's only cell, until the replacement is ready. A node drain may evict this many pods, and at least one."""
    drain_seconds: Seconds = 120
    """The longest that an engine or router is given to finish its requests before it is stopped."""
    min_ready_seconds: Seconds = 2
    """How long a new cell must have been ready before the rollout moves on."""


class Gang(Schema):
    """All-or-nothing admission of each cell."""

    scheduler: Annotated[str, one_of("gang schedulers")]
    """The system that admits cells. It must be installed."""
    queue: Annotated[str, Field(min_length=1, max_length=63)] = "default"
    """Kueue's LocalQueue, or Volcano's Queue."""


class PodDefaults(Schema):
    """Fields that reach every group beneath the place where they are set."""

    env: Annotated[list[EnvVar], Field(max_length=256)] = []
    """Environment variables. They merge by name with inherited ones."""
    network: Literal["Host", "Pod"] = "Host"
    """`Host` runs on the node's network with a block of ports. `Pod` uses the pod network and fixed ports."""
    gpu_resource: Annotated[str, Field(min_length=1, max_length=253)] = "nvidia.com/gpu"
    """The extended resource that `gpus` counts."""
    pod_template: PodTemplate = PodTemplate()
    """Merged over the generated pod as a strategic merge would, after inherited templates. Tolerations append."""


class ContainerDefaults(PodDefaults):
    """Fields that a model hands to its engines, and a Ray cluster to its nodes."""

    image: Annotated[str, Field(max_length=512, pattern=r"^\S+$")] | None = None
    """The container image. Engines and routers have pinned defaults."""
    args: Arguments = []
    """More arguments, after the generated and the inherited ones. Placeholders work here."""
    resources: Resources = Resources()
    """Compute resources. They merge by key with inherited ones."""


class Group(ContainerDefaults):
    """Identical cells."""

    command: Arguments = []
    """The program to run. On a generated group it replaces the launcher and keeps the generated flags."""
    ports: Annotated[list[Port], Field(max_length=64)] = []
    """More ports, or a pin for a generated one, by name."""
    rollout: Rollout = Rollout()
    """How cells are replaced and removed."""
    stable_addresses: StrictBool = False
    """Keeps each worker's DNS name and ports when it is replaced."""
    scaling: Literal["Pool", "Fixed"] | None = None
    """`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed` is the default
    elsewhere."""
    depends_on: Annotated[list[Annotated[str, Field(max_length=81)]], Field(max_length=32)] = []
    """Groups that must be ready before this one first starts."""
    gang: Gang | None = None
    """Has Kueue or Volcano admit each cell whole."""
    topology_key: Annotated[str, Field(min_length=1, max_length=317)] | None = None
    """A node label, such as a rack's. All workers of a cell run on nodes with the same value of it."""


class Replicated(Group):
    """A group with any number of cells."""

    replicas: Count = 1
    """The number of cells."""


class WorkerGroup(Replicated):
    """A group that runs any program."""

    name: Name
    """The group's name."""
    gpus: Gpus = 0
    """GPUs for each worker."""
    workers_per_cell: CellSize = 1
    """Workers that start, fail and are replaced together."""
