"""The reasons that the core and the controller give. Users and their programs match on them, so none may be renamed."""

from typing import Final

# The `Ready` condition

SERVING: Final = "Serving"
"""Every model can answer a request."""

SCALED_TO_ZERO: Final = "ScaledToZero"
"""No model has the engines to answer a request, as the spec asks."""

STARTING: Final = "Starting"
"""Some group lacks ready cells. `Reconciling` gives this reason too."""

OUTAGE: Final = "Outage"
"""A group, a model or the endpoint that has served no longer does."""

SUSPENDED: Final = "Suspended"
"""`spec.suspend` is set, so no pod is meant to run."""

# The `Reconciling` condition

ROLLING_OUT: Final = "RollingOut"
"""Cells wait to be replaced."""

DRAINING: Final = "Draining"
"""Cells are on their way out. It is also why such an engine is out of routing."""

REGISTERING: Final = "Registering"
"""Every cell is ready, and some router still lacks an engine."""

UPDATING_ENDPOINT: Final = "UpdatingEndpoint"
"""The endpoint's replicas do not match the spec yet."""

SETTLED: Final = "Settled"
"""Nothing is left to do."""

# Problems, which the `Stalled` condition and its event name

NOT_STALLED: Final = "NotStalled"
"""There is no problem."""

INVALID_SPEC: Final = "InvalidSpec"
"""The spec has a mistake that the API server cannot see."""

UNSCHEDULABLE: Final = "Unschedulable"
"""A pod fits no node."""

PORTS_EXHAUSTED: Final = "PortsExhausted"
"""The port range has no block for a pod."""

PORT_CONFLICT: Final = "PortConflict"
"""A port that cannot move is taken, or the preflight keeps finding ports in use."""

IMAGE_PULL_FAILED: Final = "ImagePullFailed"
"""The kubelet cannot pull an image."""

CONTAINER_CONFIG_ERROR: Final = "ContainerConfigError"
"""The kubelet cannot create a container, as when a Secret is missing."""

CRASH_LOOP: Final = "CrashLoop"
"""A container keeps exiting. It is also a group's last failure."""

OUT_OF_MEMORY: Final = "OutOfMemory"
"""A container passed its memory limit. It is also a group's last failure."""

QUOTA_EXCEEDED: Final = "QuotaExceeded"
"""A ResourceQuota refuses an object."""

POD_SECURITY: Final = "PodSecurity"
"""The namespace's Pod Security level forbids a pod."""

REFUSED: Final = "Refused"
"""The API server or a webhook refuses an object for any other cause."""

NAME_TAKEN: Final = "NameTaken"
"""An object with a name that the pool needs belongs to someone else."""

REGISTRATION_FAILED: Final = "RegistrationFailed"
"""A router refuses an engine or the operator, or never lists an engine that it was given."""

UNREACHABLE: Final = "Unreachable"
"""A pod does not answer the operator. `Reconciling` gives this reason before `Stalled` does."""

POD_EDITED: Final = "PodEdited"
"""Someone has changed the image of a running pod."""

SECRET_LOST: Final = "SecretLost"
"""A generated Secret was deleted while pods hold its value."""

WRITE_UNDONE: Final = "WriteUndone"
"""Another controller keeps undoing a repair."""

WRITE_FAILING: Final = "WriteFailing"
"""A write to the API server keeps failing."""

REQUEST_FAILING: Final = "RequestFailing"
"""A call in the background keeps failing."""

RECONCILE_FAILED: Final = "ReconcileFailed"
"""The operator cannot plan the pool, and leaves its pods alone."""

ENDPOINT_HAS_NO_KEYS: Final = "EndpointHasNoKeys"
"""A Secret with the endpoint's keys is missing or empty."""

ROUTE_REFUSED: Final = "RouteRefused"
"""The Gateway does not accept the endpoint's HTTPRoute."""

NO_ENDPOINT_IMAGE: Final = "NoEndpointImage"
"""The operator does not know its own image, which the endpoint runs from."""

# A group's last failure. For a pod that its node stopped, the kubelet's own reason is passed on.

EXITED: Final = "Exited"
"""A container exited, and the kubelet will not start it again."""

DELETED: Final = "Deleted"
"""Someone deleted or replaced a member of a cell."""

EVICTED: Final = "Evicted"
"""A pod was evicted from its node."""

PREEMPTED: Final = "Preempted"
"""A pod had to make room for one of a higher priority."""

# Why an engine is out of routing

NOT_READY: Final = "NotReady"
"""Some member of its cell is missing, leaving or not ready."""

# Events

CELL_RESTARTED: Final = "CellRestarted"
"""A cell has failed, and is created again."""

CELL_MOVED: Final = "CellMoved"
"""A cell moves to a topology domain that has room for all of it."""

CELL_YIELDED: Final = "CellYielded"
"""A half-placed cell gives its nodes up to an older one."""

NODE_AVOIDED: Final = "NodeAvoided"
"""A group's new cells keep off a node on which one failed twice."""

PORT_IN_USE: Final = "PortInUse"
"""The preflight found a process outside Kubernetes on a pod's port."""

REALLOCATED: Final = "Reallocated"
"""A pod moves to another block, because its own is taken on the nodes that have room."""

SCALING_STARTED: Final = "ScalingStarted"
"""A group's size has changed."""

SCALING_FINISHED: Final = "ScalingFinished"
"""A group has reached its new size."""

ROLLOUT_STARTED: Final = "RolloutStarted"
"""A group has cells that are to be replaced."""

ROLLOUT_FINISHED: Final = "RolloutFinished"
"""All of a group's cells are at its revision."""

CLIENT_HAS_NO_KEY: Final = "ClientHasNoKey"
"""An entry of `endpoint.clients` has no key in `keysSecret`."""
