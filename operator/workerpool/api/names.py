"""Labels, annotations and the names of owned objects. Running pods carry them, so they never change."""

import hashlib
import json
import re

from workerpool.api.pool import Pool
from workerpool.api.schema import GROUP

PREFIX = f"{GROUP}/"
POOL = f"{GROUP}/pool"
GROUP_NAME = f"{GROUP}/group"
CELL = f"{GROUP}/cell"
WORKER = f"{GROUP}/worker"
COMPONENT = f"{GROUP}/component"
REVISION = f"{GROUP}/revision"
CELL_ID = f"{GROUP}/cell-id"
MODEL = f"{GROUP}/model"
GENERATION = f"{GROUP}/generation"
SERVING = f"{GROUP}/serving"
ENDPOINT = f"{GROUP}/endpoint"
GUARDED = f"{GROUP}/guarded"

RECORD = f"{GROUP}/record"
HASH_VERSION = f"{GROUP}/hash-version"  # of the hash that gave a pod its revision and its generation
DRAINING_SINCE = f"{GROUP}/draining-since"
SPEC_HASH = f"{GROUP}/spec-hash"
OUT_OF_ROUTING = f"{GROUP}/out-of-routing"  # why a ready engine that is not draining gets no requests
UNUSED = f"{GROUP}/unused"  # On an engine's leader: nothing has been let change its state since it was created.
RESTART = f"{GROUP}/restart"  # On a cell's leader, with any value: the cell is rolled as if it were outdated.
ACCESS = f"{GROUP}/access"  # the policy of a pod's guard
CELL_ADDRESSES = f"{GROUP}/cell-addresses"  # On a pod whose program waits for them. It is empty until they are known.
# On a pool. Each holds the `release` of some of `status.canaries`, with commas between them.
PROMOTE, ABORT = f"{GROUP}/promote", f"{GROUP}/abort"

FIELD_MANAGER = "workerpool"  # It is also the user agent, from which the API server names the manager of a create.

MAIN_CONTAINER = "worker"
PREFLIGHT_CONTAINER = "preflight"
GUARD = "guard"  # the container in front of an engine, a router or a session server
WEIGHTS = "weights"  # The name of the container that downloads, of its port, and the component of a pod that only does.
OWN_SIDECARS = (GUARD, WEIGHTS)  # They pass their Secrets on to no other container.
ENGINE_LIST = "engines"  # A trainer finds the engines in the ConfigMap `<pool>-engines`, under `engines.json`.
ENDPOINT_NAME = "endpoint"  # Of its container, of its entry in status, and in the names of its objects.
HTTP_SERVICE_PORT = 8000


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _shortened(stem: str, suffix: str = "") -> str:
    if len(stem) + len(suffix) <= 63:
        return stem + suffix
    return f"{stem[: 54 - len(suffix)].rstrip('-.')}-{digest(stem, 8)}{suffix}"


def label(name: str) -> str:
    """`name` as a DNS label. Unlike a pool's name, that has no dot and starts with a letter."""
    if not re.fullmatch(r"[a-z][-a-z0-9]*", name):
        name = f"{'' if name[0].isalpha() else 'wp-'}{name.replace('.', '-')}-{digest(name, 5)}"
    return _shortened(name)


def pod(pool: Pool, group: str, cell: int, worker: int) -> str:
    return _shortened(f"{pool.name}-{group}", f"-{cell}-{worker}")


def owned(pool: Pool, *parts: str) -> str:
    """The name of a Service, Secret or PodDisruptionBudget."""
    return label("-".join((pool.name, *parts)))


def cell_id(pool: Pool, group: str, cell: int, attempt: object) -> str:
    """A DNS label that no other attempt at any cell has."""
    return label(_shortened(f"{pool.name}-{group}", f"-{cell}-{digest([pool.uid, group, attempt], 6)}"))


def host(pool: Pool, *labels: str) -> str:
    return ".".join((*labels, pool.namespace, "svc"))


def canary(model: str) -> str:
    """The `model` label of the pods in a model's canary track, with which the names of its groups begin too."""
    return f"{model}-canary"


def subdomain(pool: Pool, group: str) -> str:
    """The headless Service under which a group's workers have names."""
    return owned(pool, group, "pods")


def stable_host(pool: Pool, group: str, cell: int, worker: int) -> str:
    return host(pool, label(pod(pool, group, cell, worker)), subdomain(pool, group))


def model_url(pool: Pool, model: str) -> str:
    return f"http://{host(pool, owned(pool, model))}:{HTTP_SERVICE_PORT}"


def service_port(port: str) -> int:
    """A Service's number for a named port. It depends on the name alone, so other groups' commands can hold it."""
    customary = {"http": HTTP_SERVICE_PORT, "gcs": 6379, "dashboard": 8265, "client": 10001}
    return customary.get(port) or 11000 + int(digest(port), 16) % 9000
