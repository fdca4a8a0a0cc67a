"""What a pod says about itself, so that it can be routed to and drained after its group has left the spec."""

from workerpool.api.model import Role
from workerpool.api.status import Reported

# The protocol of a router that takes its engines as arguments. Any other protocol is the name of a kind of router.
STATIC = "static"
DEFAULT_METRICS_PATH = "/metrics"


class Record(Reported):
    """Stored as JSON in an annotation. A new field needs a default, because running pods lack it."""

    start: int | None = None
    count: int = 0
    ports: dict[str, int] = {}
    cell_size: int = 1
    role: Role = "regular"
    served_name: str | None = None  # the name under which an engine serves its model
    host: str | None = None  # its DNS name, with stable addresses
    drain_seconds: int = 0
    load_metrics: tuple[str, ...] = ()
    metrics_path: str = DEFAULT_METRICS_PATH
    admin: str | None = None  # a router's protocol, if the operator registers its engines
    admin_secret: str | None = None
    guards_engines: bool = False  # whether a router checks its clients' key, and so may be given its engines' keys
    key_secret: tuple[str, str] | None = None  # the Secret that holds an engine's API key, and the entry in it
    upstreams: tuple[str, ...] = ()  # the engines in a static router's arguments
    gang: str | None = None
    admission: str | None = None  # its name, if the pod is admitted together with those of other cells
    topology_key: str | None = None
    domain: str | None = None  # the value of `topology_key` that the operator chose
    avoided: tuple[str, ...] = ()  # nodes on which one of its ports is in quarantine, or on which its group failed
    weights: str | None = None  # the revision of its cached weights
    entry: str | None = None  # their folder in the cache, if it shares them with other nodes
    image: str | None = None  # with cached weights, a digest of its image's name
    selection: str | None = None  # with cached weights, a digest of what its args ask of them, if they ask anything
    adapters: bool = False  # whether it can load them
