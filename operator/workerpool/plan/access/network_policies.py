"""Which engine groups get a NetworkPolicy, and which addresses it lets in."""

from dataclasses import dataclass, field

from workerpool.api.schema import Json
from workerpool.manifests import guard
from workerpool.manifests.network_policy import KIND, network_policy
from workerpool.plan.access.requests import FindOtherNetworkPolicies
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class NetworkPolicies:
    objects: list[Json] = field(default_factory=list)
    result: Result = field(default_factory=Result)


def plan_network_policies(blueprint: Blueprint, snapshot: Snapshot) -> NetworkPolicies:
    groups = closed_groups(blueprint, snapshot.cluster.pod_options.guard_image)
    if not groups:
        return NetworkPolicies()

    # Policies add up, and ours leaves `http` to the guard. Without keys, that would undo a policy of the user's own.
    result = Result()
    if guard.policy(blueprint.spec).anonymous_inference:
        result.requests.append(FindOtherNetworkPolicies())
        if not _may_open_http(snapshot):
            return NetworkPolicies([], result)

    on_host = {pod.ip for pod in snapshot.workers if pod.host_network and pod.ip and not pod.stopped}
    addresses = [*blueprint.spec.access.from_, *sorted(on_host)]
    return NetworkPolicies([network_policy(blueprint.pool, group, addresses) for group in groups], result)


def closed_groups(blueprint: Blueprint, image: str | None) -> list[GroupSpec]:
    engines = [group for group in blueprint.groups.values() if group.policy.is_engine]
    on_pod_network = [group for group in engines if not group.settings.host_network]
    return [group for group in on_pod_network if guard.is_added(blueprint.spec, group, image)]


def _may_open_http(snapshot: Snapshot) -> bool:
    """While that is unknown, policies are neither made nor deleted."""
    has_others = snapshot.report(FindOtherNetworkPolicies())
    if has_others is None:
        return any(found.kind == KIND for found in snapshot.objects)
    return not has_others
