"""Closes the ports of engines on the pod network that do not speak HTTP, and so can have no guard."""

import ipaddress
from collections.abc import Iterable

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import group_selector, with_spec
from workerpool.specs.group import GroupSpec

KIND = "NetworkPolicy"


def selector(pool: Pool, group: GroupSpec) -> dict[str, str]:
    """Policies add up, so one that selected a pod without a guard could open a port that the user's own had closed."""
    return group_selector(pool, group.name) | {names.GUARDED: "true"}


def network_policy(pool: Pool, group: GroupSpec, addresses: Iterable[str]) -> Json:
    """`addresses` may use every port, as the pool's pods may. A selector does not find a pod on the host network."""
    callers: list[Json] = [{"podSelector": {"matchLabels": {names.POOL: pool.name}}}]
    callers += [{"ipBlock": {"cidr": str(ipaddress.ip_network(address))}} for address in addresses]
    ports = [{"protocol": "TCP", "port": port} for port in _open_ports(group)]
    spec = {
        "podSelector": {"matchLabels": selector(pool, group)},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": callers}, {"ports": ports}],
    }
    return with_spec(pool, "networking.k8s.io/v1", KIND, names.owned(pool, group.name), spec)


def _open_ports(group: GroupSpec) -> list[str | int]:
    """Those with a guard or a token, and those that the user has added."""
    generated = {port.name for port in group.program.ports} - {"http", names.WEIGHTS}
    ports: list[str | int] = [port.name for port in group.ports if port.name not in generated and port.count == 1]

    written = group.settings.template_spec
    for container in (*written.get("containers", ()), *written.get("initContainers", ())):
        ports += [
            port["containerPort"] for port in container.get("ports", ()) if isinstance(port["containerPort"], int)
        ]
    return list(dict.fromkeys(ports))
