"""Which Secrets a pod's containers are given, and so which values their logs can hold."""

from collections.abc import Iterator

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.manifests import guard


def within_reach(spec: Json, container_name: str) -> tuple[str, ...]:
    """The names of a container's own Secrets, and of those that another container could hand to it in a volume."""
    volumes = {volume.get("name"): volume for volume in spec.get("volumes") or ()}
    volumes.pop(guard.KEY, None)  # It holds a generated token, which is masked by its shape.
    found: set[str] = set()
    for container in (*(spec.get("containers") or ()), *(spec.get("initContainers") or ())):
        if container.get("name") in names.OWN_SIDECARS and container["name"] != container_name:
            continue
        found.update(_in_variables(container))
        for mount in container.get("volumeMounts") or ():
            found.update(_in_volume(volumes.get(mount.get("name"), {})))
    return tuple(sorted(found))


def _in_variables(container: Json) -> Iterator[str]:
    for variable in container.get("env") or ():
        if reference := (variable.get("valueFrom") or {}).get("secretKeyRef"):
            yield reference.get("name", "")
    for source in container.get("envFrom") or ():
        if reference := source.get("secretRef"):
            yield reference.get("name", "")


def _in_volume(volume: Json) -> Iterator[str]:
    if secret := volume.get("secret"):
        yield secret.get("secretName", "")
    for source in (volume.get("projected") or {}).get("sources") or ():
        if reference := source.get("secret"):
            yield reference.get("name", "")
    driver = (volume.get("csi") or {}).get("driver", "")
    if "secret" in driver:  # such as secrets-store.csi.k8s.io, whose files come from a vault
        yield f"of the volume {volume['name']}"
