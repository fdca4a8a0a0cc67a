"""An endpoint's replicas, and calls to them through the API server's proxy."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.cli.cluster import list_all
from workerpool.kube.client import Api

ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Replica:
    namespace: str
    name: str
    running: bool
    ready: bool
    stopping: bool


async def of_pool(api: Api, pool: Pool) -> list[Replica]:
    pods = await list_all(api, "Pod", pool.namespace, f"{names.ENDPOINT}={pool.name}")
    return [_replica(pod) for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


async def get(
    api: Api, replica: Replica, port: int, path: str, headers: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """The status and the body may be the API server's own. It passes on every header but `Authorization`."""
    pod = f"/api/v1/namespaces/{quote(replica.namespace, safe='')}/pods/{replica.name}"
    return await api.fetch(f"{pod}:{port}/proxy{path}", ANSWER_SECONDS, headers)


def _replica(pod: Json) -> Replica:
    meta, status = pod["metadata"], pod["status"]
    states = {container["name"]: container.get("state", {}) for container in status.get("containerStatuses", ())}
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    return Replica(
        namespace=meta["namespace"],
        name=meta["name"],
        running="running" in states.get(names.ENDPOINT_NAME, {}),
        ready=conditions.get("Ready") == "True",
        stopping="deletionTimestamp" in meta,
    )
