"""What a job asks of the nodes: the pods that it has there, and those that still need one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workerpool.api.schema import Json
from workerpool.manifests.gpu_nodes import REQUIRED
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.cells import CellKey, Cells, staying
from workerpool.plan.core.observed.snapshot import Amounts, Snapshot, Unplaced, Worker
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class Share:
    """One group's part of the job."""

    group: GroupSpec
    pods: int  # how many the job needs
    workers: Sequence[Worker]  # those that exist and stay

    @property
    def placed(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.node]

    @property
    def lacking(self) -> int:
        return max(0, self.pods - len(self.placed))


@dataclass(frozen=True)
class Shape:
    """What each of a group's pods asks of a node."""

    requests: Amounts
    rules: Unplaced

    @property
    def size(self) -> tuple[float, float, float]:
        return count_devices(self.requests), self.requests.get("cpu", 0), self.requests.get("memory", 0)


def shares_of(desired: Desired, cells: Cells, retired: Collection[CellKey]) -> list[Share]:
    """Routers are left out, since they are small and some can be made only once their engines are ready."""
    shares = []
    for group in desired.groups.values():
        if group.policy.is_router or group.track != "stable":
            continue
        workers: list[Worker] = []
        for cell in staying(cells, group.name):
            if cell.key not in retired:
                workers += cell.workers
        shares.append(Share(group, desired.fewest(group) * group.cell_size, workers))
    return shares


def count_devices(requests: Amounts) -> float:
    return sum(amount for resource, amount in requests.items() if "/" in resource)


def starts_later(group: GroupSpec, blueprint: Blueprint) -> bool:
    """Whether its pods can be made only after those of another group."""
    return bool(group.settings.group.depends_on or blueprint.needs_addresses(group.name))


def shape_of(share: Share, blueprint: Blueprint, snapshot: Snapshot) -> Shape:
    """A pod that the scheduler has tried knows best, since admission may have changed it."""
    for worker in share.workers:
        if worker.unplaced:
            return Shape(worker.requests, worker.unplaced)

    spec = sample_pod(blueprint, share.group, snapshot, cell_id="sample", start=None)["spec"]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.get("resources", {})
        container["resources"] = {"requests": resources.get("limits", {}) | resources.get("requests", {})}
    requests = parse.requests(spec)
    return Shape(requests, _rules(spec, requests))


def _rules(spec: Json, requests: Amounts) -> Unplaced:
    """Clouds taint a node with the name of its devices, and their admission adds the toleration."""
    for_devices = [{"key": resource, "operator": "Exists"} for resource in requests if "/" in resource]
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return Unplaced(
        since=0,
        message="",
        node_selector=spec.get("nodeSelector", {}),
        node_terms=required.get("nodeSelectorTerms", ()),
        tolerations=[*spec.get("tolerations", ()), *for_devices],
    )
