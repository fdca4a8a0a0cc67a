"""The pod by which `workerpool weights` looks into one node's cache."""

from collections.abc import Sequence

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.manifests.weights import CACHE, USUAL

LABEL = f"{names.PREFIX}inventory"
MOST = {"cpu": "1", "memory": "256Mi"}
SECURITY = {
    "runAsUser": 0,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def inventory_pod(
    namespace: str, node: str, image: str, directory: str, flags: Sequence[str], pull_secrets: Sequence[Json]
) -> Json:
    """It goes past the scheduler, so that a cordoned, tainted or full node is seen too."""
    container = {
        "name": names.WEIGHTS,
        "image": image,
        "command": ["python", "-m", "workerpool.weights.inventory", "--cache=/cache", *flags],
        "resources": {"requests": {"cpu": "0", "memory": USUAL["memory"]}, "limits": MOST},
        "volumeMounts": [{"name": CACHE, "mountPath": "/cache"}],
        "securityContext": SECURITY,
    }
    spec = {
        "nodeName": node,
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": list(pull_secrets),
        "containers": [container],
        "volumes": [{"name": CACHE, "hostPath": {"path": directory, "type": "DirectoryOrCreate"}}],
    }
    metadata = {"generateName": "workerpool-inventory-", "namespace": namespace, "labels": {LABEL: "true"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
