"""One attempt at a cell: all that is decided about its pods beyond the spec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.api.status import Quarantine
from workerpool.manifests import gang, service
from workerpool.manifests.weights import Downloader
from workerpool.ports.layout import Block
from workerpool.specs.group import GroupSpec, Upstream


@dataclass(frozen=True)
class PodOptions:
    """What the operator's flags say about the pods of every pool. The core of the plan only passes it on."""

    downloader: Downloader = field(default_factory=Downloader)
    guard_image: str | None = None


@dataclass(frozen=True)
class Attempt:
    cell: int
    id: str
    blocks: Sequence[Block]  # one for each worker
    generation: str = ""
    upstreams: Sequence[Upstream] = ()
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the placeholders that list engines
    quarantine: Sequence[Quarantine] = ()
    domain: str | None = None
    avoided_nodes: Sequence[str] = ()  # where its group has failed
    preferred_nodes: Sequence[str] = ()  # where its weights are
    options: PodOptions = field(default_factory=PodOptions)
    admission: gang.Admission | None = None  # if it is admitted together with other cells


def leader_host(pool: Pool, group: GroupSpec, cell_id: str) -> str:
    """The name holds the cell's id, so a cached answer can never lead to an earlier attempt."""
    return names.host(pool, cell_id) if group.stable else names.host(pool, cell_id, names.subdomain(pool, group.name))


def companions(pool: Pool, group: GroupSpec, cell_id: str, admitted_alone: bool) -> list[Json]:
    """Objects that live as long as the attempt. A stable leader's one hostname is taken, so it gets a Service."""
    leader = {names.CELL_ID: cell_id, names.WORKER: "0"}
    services = [service.headless(pool, cell_id, leader)] if group.stable and group.cell_size > 1 else []
    if not admitted_alone:
        return services
    return [*services, *gang.objects(pool, group, cell_id)]
