"""Every kind of object that the operator reads or writes.

To give pools a new kind of object, add it here and to `workerpool.poolRules` in the chart's `_rbac.tpl`.
"""

from dataclasses import dataclass

from workerpool.api.schema import API_VERSION, KIND, PLURAL
from workerpool.specs.gangs import GANG_SCHEDULERS


@dataclass(frozen=True)
class Kind:
    api_path: str
    plural: str
    applied: bool = False
    """Pools own objects of this kind. They are cached, shown to the plan, and written by server-side apply."""
    optional: bool = False
    """A cluster may lack this kind. The operator works without it, and only a pool that needs it stalls."""
    raw_data: bool = False
    """The API server stores part of it as the bytes that a create sent, and refuses a patch that changes them."""


KINDS = {
    KIND: Kind(f"apis/{API_VERSION}", PLURAL),
    "Pod": Kind("api/v1", "pods"),
    "Event": Kind("api/v1", "events"),
    "Namespace": Kind("api/v1", "namespaces"),
    "Node": Kind("api/v1", "nodes"),
    "Secret": Kind("api/v1", "secrets"),  # Not cached, so that the operator needs no right to list Secrets.
    "Service": Kind("api/v1", "services", applied=True),
    "PodDisruptionBudget": Kind("apis/policy/v1", "poddisruptionbudgets", applied=True),
    "ConfigMap": Kind("api/v1", "configmaps", applied=True),
    "Deployment": Kind("apis/apps/v1", "deployments", applied=True),
    "ControllerRevision": Kind("apis/apps/v1", "controllerrevisions", applied=True, raw_data=True),
    "Ingress": Kind("apis/networking.k8s.io/v1", "ingresses", applied=True),
    "NetworkPolicy": Kind("apis/networking.k8s.io/v1", "networkpolicies", applied=True, optional=True),
    "HTTPRoute": Kind("apis/gateway.networking.k8s.io/v1", "httproutes", applied=True, optional=True),
    **{
        name: Kind(api_path, plural, applied=name not in scheduler.blocking_kinds, optional=True)
        for scheduler in GANG_SCHEDULERS.values()
        for name, (api_path, plural) in scheduler.resources.items()
    },
}
APPLIED_KINDS = tuple(name for name, kind in KINDS.items() if kind.applied)
