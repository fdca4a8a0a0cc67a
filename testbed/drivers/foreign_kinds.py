"""Kinds that belong to other systems, such as Volcano and Kueue, whose own CRDs are in no package."""

from testbed.cluster.client import Client, Object
from testbed.waiting import wait_for

ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def foreign_crd(
    sim: Client,
    group: str,
    version: str,
    kind: str,
    *,
    plural: str = "",
    scope: str = "Namespaced",
    status: bool = False,
    spec_schema: Object = ANY_OBJECT,
) -> None:
    """Installs a CRD that takes any content. `status` makes the status a subresource."""
    plural = plural or f"{kind.lower()}s"
    schema = {"openAPIV3Schema": ANY_OBJECT | {"properties": {"spec": spec_schema}}}
    subresources: Object = {"status": {}} if status else {}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {"name": version, "served": True, "storage": True, "schema": schema, "subresources": subresources}
        ],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}  # A group under k8s.io must say so.
    sim.apply({**head, "metadata": {"name": f"{plural}.{group}", "annotations": approval}, "spec": spec})
    wait_for(lambda: sim.request("GET", f"/apis/{group}/{version}/{plural}"), f"{plural} to be served")
