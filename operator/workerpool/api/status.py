"""What the operator reports, and all that it remembers beyond the pods themselves."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import ConfigDict

from workerpool.api.schema import Schema, Time


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


class Reported(Schema):
    """Ignores unknown fields, so that a status written by a later release opens after a rollback."""

    model_config = ConfigDict(extra="ignore", validate_by_name=True)


class Condition(Reported):
    """One aspect of the pool's state."""

    type: str
    """`Ready`, `Reconciling`, `Stalled` or, in a pool that autoscales, `Scaling`."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, for a person. For `Stalled`: the pod, the cause and what to change."""
    last_transition_time: Time
    """When `status` last changed."""
    observed_generation: int = 0
    """The generation of the spec that it describes."""


class Failure(Reported):
    """Why a cell was restarted."""

    worker: str
    """The pod that failed."""
    reason: str
    """The cause, in one word."""
    message: str
    """The cause, with the container's last lines if it left any."""
    time: Time
    """When it was seen."""


class GroupStatus(Reported):
    """A group's cells, counted."""

    name: str
    """The group's name."""
    desired_replicas: int = 0
    """Cells that the spec asks for."""
    replicas: int = 0
    """Cells that exist."""
    ready_replicas: int = 0
    """Cells whose workers are all ready."""
    updated_replicas: int = 0
    """Cells at the current revision."""
    started: bool = False
    """Whether the group has had a cell, after which `dependsOn` no longer holds it back."""
    last_failure: Failure | None = None
    """The most recent reason to restart one of its cells."""
    change: Literal["Scaling", "RollingOut"] | None = None
    """What has begun and not yet ended. An event marks each start and each end."""


class AutoscalingStatus(Reported):
    """The size of a group with `autoscale`, and what has been learned about it."""

    group: str
    """The group's name."""
    cells: list[int] = []
    """The indexes of the cells that it should have."""
    reason: str = ""
    """Why so many, for a person."""
    last_scale_time: Time | None = None
    """When the number last changed."""
    capacity: float | None = None
    """What one cell is taken to achieve: requests at once or, for prefill, prompt tokens a second."""
    revision: str | None = None
    """The revision of the cells that `capacity` was learned on."""
    cold_start_seconds: int | None = None
    """How long its latest cell took to become ready."""


class FailedStart(Reported):
    """A start that could not finish, of a model that may sleep. The pool stays `Stalled` after its pods have gone."""

    model: str
    """The model's name."""
    group: str
    """The group whose cell did not start."""
    release: str
    """A hash of the model's engines. An edit of them ends the stall."""
    reason: str
    """The cause, in one word."""
    message: str
    """The cause, for a person."""
    retry: bool = False
    """Whether a failed edit is tried again when the model has gone to sleep."""


class Start(Reported):
    """Where the time went when a group's newest cell started."""

    group: str
    """The group."""
    worker: str
    """The cell's pod whose engine began last."""
    time: Time
    """When the cell was created."""
    scheduling_seconds: int = 0
    """The wait for a node, and for a queue."""
    image_seconds: int = 0
    """The time on the node until the engine began, other than for weights. Most of it goes into pulling images."""
    weights_seconds: int = 0
    """The wait for the weights and for a copy of a compile cache."""
    load_seconds: int = 0
    """The engine's own time until it was ready."""


class WeightsStatus(Reported):
    """A path that begins with `hf://` or `s3://`, of the spec or of one of the kept revisions."""

    path: str
    """The path, as it is written."""
    refresh_id: str = ""
    """The `weights.refreshId` that it was looked up with."""
    revision: str
    """The commit, or a digest of the bucket's listing, that every cell loads."""
    nodes: list[str] = []
    """Nodes that were seen to have it, which new cells prefer. At most 32 are listed."""
    progress: str | None = None
    """How far its downloads are, while there are any."""


class AdapterStatus(Reported):
    """One of a model's adapters."""

    model: str
    """The model's name."""
    name: str
    """The adapter's name."""
    state: Literal["Loading", "Ready", "Failed"] = "Loading"
    """The state of what the spec asks for. An earlier `path` may serve meanwhile."""
    message: str = ""
    """How many engines have it or, for `Failed`, the error."""
    loaded_as: str | None = None
    """The engines' name for the version that the endpoint sends requests to."""
    path: str | None = None
    """The path of the version that last served."""
    refresh_id: str = ""
    """That version's `weights.refreshId`."""


class CanaryStatus(Reported):
    """The releases of a model with `canary`. A release is the revisions of all of the model's engines."""

    model: str
    """The model's name."""
    stable_spec: str
    """The `spec-hash` of the ControllerRevision that the model's own engines and routers are made from."""
    release: str | None = None
    """The release of the spec, while it is not the stable one."""
    state: Literal["Stable", "Starting", "Comparing", "Promoted", "RolledBack"] = "Stable"
    """`Promoted` lasts until the canary's cells have drained. `RolledBack` lasts until the engines' spec changes."""
    start_time: Time | None = None
    """When that state began."""
    probing: bool = False
    """Whether the endpoint sends requests of its own, because clients send too few."""
    message: str = ""
    """The figures of the comparison, or why it ended."""


class AvoidedNode(Reported):
    """A node on which a cell failed twice, and then worked on another."""

    group: str
    """The group whose new cells keep off it."""
    revision: str
    """The revision that failed. Another one starts afresh."""
    node: str
    """The node."""
    until: Time
    """When it is tried again."""
    needed: bool = False
    """Whether it is used even so, because no other node has room."""


class Endpoint(Reported):
    """Where clients connect."""

    name: str
    """`endpoint` for that of `spec.endpoint`, a model's name, `<model>-session`, `ray-dashboard` or `ray-client`."""
    url: str
    """Its address inside the cluster."""
    ready: str | None = None
    """For `endpoint`, its ready replicas over those that it should have."""
    message: str | None = None
    """For `endpoint`, the `clients` that have no key."""


class Allocation(Reported):
    """The ports of one worker."""

    worker: str
    """The pod's name."""
    uid: str | None = None
    """The pod's UID."""
    checksum: str | None = None
    """A checksum of the operator's labels and record on the pod, by which an edit of them is noticed."""
    node: str | None = None
    """Its node, once it is bound."""
    start: int | None = None
    """The first port of its block. Absent if it needs no block."""
    count: int = 0
    """The width of its block."""
    ports: dict[str, int] = {}
    """Each port that it holds, by name; for a run, the first."""
    cell_id: str | None = None
    """The attempt at its cell that it belongs to."""


class Reservation(Reported):
    """The block that a worker gets when it is next created."""

    worker: str
    """The pod's name."""
    start: int
    """The first port."""
    count: int
    """The number of ports."""


class Retry(Reported):
    """A cell that failed or was moved recently."""

    group: str
    """Its group."""
    cell: int
    """Its index."""
    cell_id: str
    """The last attempt that was given up."""
    revision: str
    """The revision of that attempt. Another one starts afresh."""
    failures: int = 0
    """Attempts that failed in a row."""
    moves: int = 0
    """Attempts given up in a row for another block."""
    not_before: Time
    """When the next attempt may start."""
    domain: str | None = None
    """The value of `topologyKey` that has room for the next attempt."""
    node: str | None = None
    """The node on which the last attempt failed."""
    tried_nodes: list[str] | None = None
    """Nodes on which it failed twice. The next attempt keeps off them, to find out whether they are the cause."""


class Generation(Reported):
    """A version of a prefill/decode model that is wanted, or that still has pods."""

    model: str
    """The model's name."""
    name: str
    """The value of its pods' `generation` label."""
    spec: str
    """What its routers are made from, as JSON, so that they can be replaced during a rollout."""


class Quarantine(Reported):
    """A port that a process outside Kubernetes was found on."""

    node: str
    """The node."""
    port: int
    """The port."""
    until: Time
    """When it is tried again."""


class Unreachable(Reported):
    """A router, a draining engine or a replica of the endpoint whose state is unknown."""

    worker: str
    """The pod's name."""
    since: Time
    """Since when the operator has had no usable answer from it."""
    message: str
    """What happens when it is asked."""


class SchedulingProblem(Reported):
    """Why no block of ports would let a pod be scheduled."""

    reason: str
    """The cause, in one word."""
    message: str
    """The pod, the cause and what to change."""


class JobEngines(Reported):
    """The processes of one group's engines that the job's attempt relies on."""

    group: str
    """The group."""
    incarnations: dict[str, str] = {}
    """A short hash of each one's incarnation, by its cell's index. It is empty once the job's weights are lost."""
    updated: list[int] = []
    """The cells that were seen with other weights than they started with."""
    behind: list[int] = []
    """The cells that may have missed an update, and are out of routing until they have the latest version."""


Protection = Literal["FailAttempt", "KeepOutOfRouting", "None"]


class JobModel(Reported):
    """How the job is kept from sampling from a model's stale weights."""

    name: str
    """The model's name."""
    groups: list[str] = []
    """Its groups of engines, if the job may train it."""
    protection: Protection = "None"
    """What follows the loss of one of those engines, as for `onStaleWeights`."""
    message: str = ""
    """Why."""
    version: str | None = None
    """During an attempt, the weight version that a new or returning engine must have. Empty for the initial weights."""
    previous_version: str | None = None
    """The one before, which an engine may keep while an update is on its way."""


class JobStatus(Reported):
    """The Ray job's progress."""

    run_id: str = ""
    """The `runId` that this describes."""
    state: Literal["Waiting", "Submitting", "Running", "Succeeded", "Failed"] = "Waiting"
    """`Waiting` covers the time before each attempt. `Succeeded` and `Failed` are final."""
    attempt: int = 0
    """Attempts begun."""
    failures: int = 0
    """Attempts failed."""
    disruptions: int = 0
    """Attempts that ended after a pod was taken from them, and were no failures."""
    submission_id: str | None = None
    """Ray's name for the latest attempt, as in `ray job logs`."""
    head: str | None = None
    """The run of the head that the attempt belongs to: its pod's UID and restart count."""
    first_start_time: Time | None = None
    """When the first attempt began, or the first since the pool was resumed."""
    start_time: Time | None = None
    """When the latest attempt began."""
    end_time: Time | None = None
    """When it ended."""
    message: str = ""
    """What the job is waiting for, or how the latest attempt ended."""
    log_tail: str | None = None
    """The end of the log of the latest attempt that has ended."""
    stopping: str | None = None
    """Why the operator is stopping the attempt."""
    disruption: str | None = None
    """The first pod or node that was taken from the attempt that runs."""
    models: list[JobModel] | None = None
    """The protection that each model has."""
    trained: list[str] | None = None
    """The models on which the latest attempt was seen to set a weight version."""
    engines: list[JobEngines] | None = None
    """While an attempt runs, the engines that it can give weights to."""

    @property
    def finished(self) -> bool:
        return self.state in ("Succeeded", "Failed")


class Claim(Reported):
    """The room that a job has on one node."""

    node: str
    """The node's name."""
    requests: dict[str, float] = {}
    """What the job's pods take of it, or will take."""


PlacementState = Literal["Waiting", "Requesting", "Claiming", "Placing", "Placed", "Queued", "Draining"]


class Placement(Reported):
    """How far the job is from having a node for each of its pods. Other pools' jobs read it."""

    state: PlacementState
    """Without room it is `Waiting`, with no pod, or `Requesting` nodes. With room it is `Claiming`, `Placing`, and then
    `Placed`. Under a gang scheduler it is `Queued`, or `Draining` the pods of an earlier admission."""
    since: Time
    """When it entered that state."""
    message: str | None = None
    """What it waits for."""
    pool: str = ""
    """The pool's namespace and name."""
    devices: list[str] = []
    """The extended resources that it asks for, such as GPUs."""
    claims: list[Claim] = []
    """The room that other jobs count as taken, also between its attempts."""
    wait_start_time: Time | None = None
    """Since when some pod has lacked a node."""
    not_before: Time | None = None
    """When it may next ask for nodes."""
    refused: bool = False
    """Whether the scheduler has refused a pod that seemed to fit."""
    admission: str | None = None
    """The name under which a gang scheduler is asked to admit it."""

    def entering(self, state: PlacementState, now: float, **changes: object) -> Self:
        since = self.since if state == self.state else timestamp(now)
        return self.model_copy(update={"state": state, "since": since, "message": None, **changes})


class PoolStatus(Reported):
    """What the operator last saw."""

    observed_generation: int = 0
    """The generation of the spec that this describes."""
    conditions: list[Condition] = []
    """`Ready`, `Reconciling` and `Stalled`, as kstatus reads them."""
    replicas: int = 0
    """The pool's present size, in the unit of `spec.replicas`."""
    selector: str = ""
    """A label selector that matches one pod for each of `replicas`, for an HPA."""
    workers: str = ""
    """Ready workers out of those wanted, such as `7/8`."""
    groups: list[GroupStatus] = []
    """Each group's cells."""
    endpoints: list[Endpoint] = []
    """Where clients connect."""
    unreachable: list[Unreachable] | None = None
    """The pods that the operator needs an answer from and cannot reach. At most 20 are listed."""
    port_range: str = ""
    """The operator's `--port-range`."""
    allocations: list[Allocation] = []
    """One entry for each pod."""
    reservations: list[Reservation] = []
    """Blocks kept for workers that are being replaced: stable ones, and ones chosen again."""
    retries: list[Retry] = []
    """Cells that failed or were moved recently."""
    generations: list[Generation] = []
    """The versions of prefill/decode models."""
    quarantine: list[Quarantine] = []
    """Ports that every pool avoids for now."""
    scheduling_problem: SchedulingProblem | None = None
    """What the last look at the nodes found. It stands until the next one."""
    was_complete: bool | None = None
    """Whether every group has been complete, with no outage since. It then stays `Ready` while it grows or rolls."""
    served: list[str] | None = None
    """What has served: groups, models as `model/NAME`, and `spec/endpoint`. If one stops, that is an outage."""
    last_valid_spec: str | None = None
    """The last spec without a mistake, as JSON, by which the pool is run while its spec has one. At most 64 KiB."""
    previous_spec: str | None = None
    """The spec from before the first edit, as JSON, until a ControllerRevision holds it."""
    weights: list[WeightsStatus] | None = None
    """What each `hf://` and `s3://` path was resolved to."""
    starts: list[Start] | None = None
    """The latest start of each group of engines."""
    adapters: list[AdapterStatus] | None = None
    """Each model's adapters."""
    autoscaling: list[AutoscalingStatus] | None = None
    """The groups that autoscale."""
    failed_starts: list[FailedStart] | None = None
    """The models that may sleep and whose last start failed."""
    canaries: list[CanaryStatus] | None = None
    """The models with `canary`."""
    avoided_nodes: list[AvoidedNode] | None = None
    """Nodes that some group's new cells keep off for now."""
    job: JobStatus | None = None
    """The Ray job's progress."""
    placement: Placement | None = None
    """Whether the Ray job has room on the nodes."""

    def condition(self, kind: str) -> Condition | None:
        """The condition of this type, if it holds."""
        return next((c for c in self.conditions if c.type == kind and c.status == "True"), None)
