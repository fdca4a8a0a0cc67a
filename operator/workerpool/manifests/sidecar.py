"""What our containers beside a worker have in common."""

from collections.abc import Mapping

from workerpool.api.schema import Json
from workerpool.specs.group import GroupSpec

UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}


def security(group: GroupSpec, *, as_root: bool) -> Json:
    """Unless it is root, it passes whatever level of Pod Security the worker passes."""
    if as_root:
        return UNPRIVILEGED | {"runAsUser": 0, "runAsNonRoot": False}
    of_worker = group.settings.main_container.get("securityContext") or {}
    return UNPRIVILEGED | {key: of_worker[key] for key in ("runAsNonRoot", "seccompProfile") if key in of_worker}


def resources(group: GroupSpec, usual: Mapping[str, str], most: Mapping[str, str]) -> Json:
    """A pod keeps its QoS class, and passes a quota, only if every container states what the worker states."""
    requests, limits = (group.settings.resources.get(side, {}) for side in ("requests", "limits"))
    guaranteed = all(name in limits and requests.get(name, limits[name]) == limits[name] for name in most)
    amounts = {
        "requests": {name: (most if guaranteed else usual)[name] for name in most if name in requests | limits},
        "limits": {name: most[name] for name in most if name in limits},
    }
    return {side: given for side, given in amounts.items() if given}
