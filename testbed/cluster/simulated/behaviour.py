"""What a test can make a simulated pod answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

HEALTH_PATHS = ("/health", "/liveness", "/readiness")


@dataclass(frozen=True)
class Behaviour:
    """How one pod answers. A test changes it with `SimulatedCluster.pod_server(pod).set(...)`."""

    # "unreachable" drops packets, "closed" refuses connections, and "hung" accepts them and never answers.
    network: Literal["up", "unreachable", "closed", "hung"] = "up"
    # An engine reports this many unfinished requests.
    load: int = 0
    # Without gauges, an engine's /metrics holds only other metrics.
    gauges: bool = True
    # A router answers every call that adds or removes an engine with this status, and changes nothing.
    refuse: int | None = None
    # A Ray head reports this status for every job that it has been sent and has not been told to stop.
    job: Literal["RUNNING", "SUCCEEDED", "FAILED"] = "RUNNING"
    # A Ray head lists this many nodes as alive beside those that run, as Ray does for a while after a node is killed.
    lost_nodes: int = 0
    # A replica of an endpoint with `keysSecret` says that it has this many keys.
    keys: int = 1
    # It answers TRAFFIC_PATH with this `Traffic`, as JSON.
    traffic: Mapping[str, Any] = field(default_factory=dict)
    # An engine has this many requests in its queue, beside those of `load`.
    waiting: int = 0
    # With `load`, an engine's counters rise with each reading, unless it is frozen or paused. Then it gives no token.
    frozen: bool = False
    paused: bool = False
    weight_version: str = "default"
    # The adapters that an engine has. Setting them replaces those that it was told to load.
    adapters: Sequence[str] = ()
    # An engine refuses to load an adapter whose path holds one of these keys, with its value as the error.
    adapter_errors: Mapping[str, str] = field(default_factory=dict)
    # A pod that looks up an hf:// or s3:// path finds this revision. Until there is one, it is still looking.
    revision: str = ""
