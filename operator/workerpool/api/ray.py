"""A Ray cluster and the job that runs on it."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from workerpool.api.group import ContainerDefaults, Gpus, Group, Replicated
from workerpool.api.schema import Json, Name, Schema


class RayNode(Group):
    """The Ray head, or what any Ray node takes."""

    gpus: Gpus = 0
    """GPUs for each Ray node."""
    worker_ports: Annotated[StrictInt, Field(ge=8, le=4096)] | None = None
    """The size of Ray's worker port range: one port for each actor or task process. Default: 32, plus 2 for each CPU
    and 8 for each GPU. Ray's CPU count is the pod's; without one it is 4 for each GPU, and at least 1."""


class RayWorkerGroup(RayNode, Replicated):
    """Identical Ray nodes."""

    name: Name
    """The group is called `ray-<name>`."""


class SecretKey(Schema):
    """One key of a Secret in the pool's namespace."""

    name: Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
    """The Secret's name."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] = "token"
    """The key in it."""


class RayAuth(Schema):
    """Ray's token authentication."""

    enabled: StrictBool = True
    """Without it, anyone who reaches the head's node can run code there. With it, a Ray before 2.52 does
    not start."""
    secret: SecretKey | None = None
    """Your own token. Default: one generated into the Secret `<pool>-ray-token`, under the key `token`."""


class Job(Schema):
    """A Ray job, submitted once when every group is ready."""

    entrypoint: Annotated[str, Field(min_length=1, max_length=65536)]
    """A shell command, run on the head. The values of placeholders are quoted."""
    runtime_env: Json = {}
    """Ray's runtime environment. Code comes from the image, a volume or a remote URI. Placeholders work in the values
    of `env_vars`."""
    run_id: Annotated[str, Field(max_length=63)] = ""
    """Changing it, and nothing else, runs the job again."""
    backoff_limit: Annotated[StrictInt, Field(ge=0, le=100)] = 0
    """How many failed attempts are tried again."""
    disruption_limit: Annotated[StrictInt, Field(ge=0, le=1000)] = 10
    """How many attempts are tried again, without counting as failures, because a pod was evicted, preempted or
    deleted, or its node was lost. Any further one counts against `backoffLimit`."""
    active_deadline_seconds: Annotated[StrictInt, Field(ge=1, le=2**31 - 1)] | None = None
    """The job is stopped, and fails for good, this long after its first attempt began. The time between attempts
    counts. Suspending the pool starts it anew."""
    on_stale_weights: Literal["KeepOutOfRouting", "FailAttempt"] | None = None
    """What happens when an engine ends and so loses the weights that the job gave it. `KeepOutOfRouting` gives its
    successor no requests until it has the weight version of the other engines. `FailAttempt` stops the job, which
    `backoffLimit` then runs again. Default: the first if the job's requests pass through a router that the operator
    fills, and otherwise the second. Until the job has set a weight version, a loss always stops it."""
    shutdown_after_finish: StrictBool = False
    """Removes all of the pool's pods once the job has succeeded or failed for good. The status stays, with
    the end of the job's log."""


class Ray(ContainerDefaults):
    """A Ray cluster."""

    head: RayNode = RayNode()
    """The head, which is the group `ray-head`."""
    worker_groups: Annotated[list[RayWorkerGroup], Field(max_length=32)] = []
    """The other Ray nodes."""
    auth: RayAuth = RayAuth()
    """Token authentication, which is on by default."""
    job: Job | None = None
    """A job to run on the cluster."""
