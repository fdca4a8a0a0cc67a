"""A worker's main container, and the preflight before it."""

from collections.abc import Iterable, Iterator

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.ports import ranges
from workerpool.ports.layout import Block
from workerpool.specs import placeholders
from workerpool.specs.group import PRE_STOP_SECONDS, GroupSpec, Launch, SecretRef
from workerpool.specs.placeholders import Values

HOST_VARIABLE = "WORKERPOOL_HOST"
HOST = f"$({HOST_VARIABLE})"
SHARED_MEMORY = "shared-memory"


def main(image: str, group: GroupSpec, launch: Launch, block: Block, values: Values) -> Json:
    settings = group.settings
    command = [*placeholders.expand_arguments(settings.group.command, values)] or launch.launcher
    container = {
        "name": names.MAIN_CONTAINER,
        "image": image,
        "command": [*launch.wrapper, *command],
        "args": [*map(str, launch.flags), *placeholders.expand_arguments(settings.args, values)],
        "env": _env(group, launch, values),
        "ports": list(_ports(block, settings.host_network)),
        "resources": _resources(group),
        "volumeMounts": [{"name": SHARED_MEMORY, "mountPath": "/dev/shm"}],
        "startupProbe": launch.startup,
        "readinessProbe": launch.readiness,
        "livenessProbe": launch.liveness,
        "lifecycle": _lifecycle(group, launch),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {key: value for key, value in container.items() if value}


def preflight(image: str, group: GroupSpec, runs: Iterable[range], leader: str | None) -> Json:
    """It asks for the worker's CPU and memory, which adds nothing to the pod's and keeps its QoS class."""
    resources = {
        side: {name: amounts[name] for name in ("cpu", "memory") if name in amounts}
        for side, amounts in group.settings.resources.items()
    }
    ports = ranges.show(ranges.joined(port for run in runs for port in run))
    return {
        "name": names.PREFLIGHT_CONTAINER,
        "image": image,
        "command": ["workerpool", "preflight", *([ports] if ports else []), *(["--resolve", leader] if leader else [])],
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _env(group: GroupSpec, launch: Launch, values: Values) -> list[Json]:
    """The kubelet expands only variables that come earlier, so ours are first."""
    env: dict[str, Json] = {HOST_VARIABLE: {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}}
    for name, value in launch.env.items():
        if isinstance(value, SecretRef):
            env[name] = {"valueFrom": {"secretKeyRef": {"name": value.name, "key": value.key}}}
        else:
            env[name] = {"value": str(value)}
    for variable in group.settings.env:
        env.pop(variable.name, None)
        text = placeholders.expand(variable.value or "", values)
        env[variable.name] = {"valueFrom": variable.value_from} if variable.value_from else {"value": text}
    return [{"name": name, **source} for name, source in env.items()]


def _ports(block: Block, host_network: bool) -> Iterator[Json]:
    """Each one is a `hostPort`, which makes the scheduler and the kubelet keep the promise."""
    for name, run in block.runs.items():
        for number in run:
            named = {"name": name} if len(run) == 1 else {}
            yield {**named, "containerPort": number, **({"hostPort": number} if host_network else {})}


def _resources(group: GroupSpec) -> Json:
    resources = group.settings.resources
    gpus = {group.settings.gpu_resource: str(group.gpus)}
    return resources | {"limits": resources.get("limits", {}) | gpus} if group.gpus else resources


def _lifecycle(group: GroupSpec, launch: Launch) -> Json:
    if not group.drain_seconds:
        return {}
    hook = {"exec": {"command": [*launch.pre_stop]}} if launch.pre_stop else {"sleep": {"seconds": PRE_STOP_SECONDS}}
    return {"preStop": hook}
