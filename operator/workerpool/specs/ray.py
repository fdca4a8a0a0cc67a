"""A Ray cluster: `ray start` for the head and each worker group, with every listener in the block."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from workerpool.api import names
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.quantity import amount
from workerpool.api.ray import Ray, RayNode, RayWorkerGroup
from workerpool.api.schema import SpecError
from workerpool.specs import flags, inputs, ray_version
from workerpool.specs.group import (
    ANY_ADDRESS,
    Context,
    GroupSpec,
    Launch,
    Managed,
    PortSpec,
    Program,
    SecretRef,
    http_probe,
    pin,
)
from workerpool.specs.settings import Settings

HEAD = "ray-head"
HEAD_FLAGS = {"gcs": "--port", "dashboard": "--dashboard-port", "client": "--ray-client-server-port"}
HEAD_VARIABLES = {"scaler-metrics": "AUTOSCALER_METRIC_PORT", "dash-metrics": "DASHBOARD_METRIC_PORT"}
NODE_FLAGS = {
    "node-manager": "--node-manager-port",
    "object-manager": "--object-manager-port",
    "runtime-env": "--runtime-env-agent-port",
    "agent-grpc": "--dashboard-agent-grpc-port",
    "agent-http": "--dashboard-agent-listen-port",
    "metrics": "--metrics-export-port",
}
USUAL_PORTS = {6379: "gcs", 8265: "dashboard", 10001: "client", 52365: "agent-http"}
MANAGED = Managed(
    flags={flag: pin(port) for port, flag in (HEAD_FLAGS | NODE_FLAGS).items()}
    | dict.fromkeys(("--min-worker-port", "--max-worker-port", "--worker-port-list"), "use workerPorts")
    | dict.fromkeys(("--head", "--address", "--node-ip-address"), "remove it"),
    env={variable: pin(port) for port, variable in HEAD_VARIABLES.items()}
    # With another token than its own, the operator could not submit the job.
    | {"RAY_AUTH_TOKEN": "use ray.auth.secret", "RAY_AUTH_MODE": "use ray.auth.enabled"},
)


def address(pool: Pool) -> str:
    return f"{names.host(pool, names.owned(pool, HEAD))}:{names.service_port('gcs')}"


def token(pool: Pool, ray: Ray) -> SecretRef | None:
    if not ray.auth.enabled:
        return None
    own = ray.auth.secret
    return SecretRef(own.name, own.key, generated=False) if own else SecretRef(names.owned(pool, "ray-token"))


def builders(pool: Pool, spec: PoolSpec, ray: Ray) -> Iterator[Callable[[], GroupSpec]]:
    layers = (("spec", spec), ("spec.ray", ray))
    yield partial(_group, pool, ray, ray.head, Settings("spec.ray.head", ray.head, layers))
    for i, group in enumerate(ray.worker_groups):
        yield partial(_group, pool, ray, group, Settings(f"spec.ray.workerGroups[{i}]", group, layers))


def _group(pool: Pool, ray: Ray, node: RayNode, settings: Settings) -> GroupSpec:
    workers = node if isinstance(node, RayWorkerGroup) else None
    return GroupSpec(
        name=f"ray-{workers.name}" if workers else HEAD,
        component="ray-worker" if workers else "ray-head",
        settings=settings,
        program=_program(pool, node, settings, token(pool, ray), head=not workers),
        cells=workers.replicas if workers else 1,
        gpus=node.gpus,
        inputs=inputs.of(node, "gpus", "workerPorts") | inputs.of(ray, "auth"),
    )


def _sizes(node: RayNode, settings: Settings) -> dict[str, int | None]:
    """What Ray counts as its own, which by default is the whole machine. None for a `$(VAR)` in the user's `args`."""
    pod = settings.resources.get("requests", {}) | settings.resources.get("limits", {})

    def size(flag: str, ours: int | None) -> int | None:
        given = flags.last(settings, flag)
        return ours if given is None else int(given.value) if given.value.isdecimal() else None

    gpus = size("--num-gpus", node.gpus)
    cpus = math.ceil(amount(pod["cpu"])) if "cpu" in pod else max(1, 4 * (gpus or 0))
    memory = int(amount(pod["memory"])) if "memory" in pod else None
    return {"--num-gpus": gpus, "--num-cpus": size("--num-cpus", cpus), "--memory": size("--memory", memory)}


def _default_worker_ports(sizes: dict[str, int | None], settings: Settings) -> int:
    """Ray starts a process for each CPU, and one that finds no port hangs."""
    cpus, gpus = sizes["--num-cpus"], sizes["--num-gpus"]
    if cpus is None or gpus is None:
        raise SpecError(f"{settings.path}.workerPorts: --num-cpus or --num-gpus is no number to derive it from; set it")
    return 32 + 2 * cpus + 8 * gpus


def _program(pool: Pool, node: RayNode, settings: Settings, secret: SecretRef | None, head: bool) -> Program:
    sizes = _sizes(node, settings)
    size_flags = [
        f"{flag}={size}" for flag, size in sizes.items() if size is not None and not flags.last(settings, flag)
    ]
    worker_ports = node.worker_ports or _default_worker_ports(sizes, settings)
    port_flags = (HEAD_FLAGS if head else {}) | NODE_FLAGS
    port_variables = HEAD_VARIABLES if head else {}

    def launch(context: Context) -> Launch:
        ports = context.ports
        health = partial(http_probe, ports["agent-http"], "/api/local_raylet_healthz")
        # The dashboard comes up last on the head, and jobs are submitted through it.
        ready = partial(http_probe, ports["dashboard"], "/api/gcs_healthz") if head else health
        return Launch(
            launcher=["ray", "start"],
            wrapper=ray_version.WRAPPER if secret else (),
            flags=[
                *(["--head", f"--dashboard-host={ANY_ADDRESS}"] if head else [f"--address={address(pool)}"]),
                f"--node-ip-address={context.host}",
                *(f"{flag}={ports[port]}" for port, flag in port_flags.items()),
                f"--min-worker-port={ports['workers']}",
                f"--max-worker-port={ports['workers'] + worker_ports - 1}",
                *size_flags,
                "--disable-usage-stats",
                "--block",
            ],
            env={
                **{variable: ports[port] for port, variable in port_variables.items()},
                "RAY_AUTH_MODE": "token" if secret else "disabled",
                **({"RAY_AUTH_TOKEN": secret} if secret else {}),
                # With two clusters on a node, Ray's tools cannot guess which one is meant.
                "RAY_ADDRESS": f"{context.host}:{ports['gcs']}" if head else address(pool),
                "RAY_USAGE_STATS_ENABLED": 0,
                # A worker waits an hour for its head, in short tries.
                "RAY_gcs_server_port_wait_time_s": 1200,
                "RAY_py_gcs_connect_timeout_s": 2,
                # It cannot rejoin a new head without a restart, and by default looks for one only once a minute.
                "RAY_raylet_liveness_self_check_interval_ms": 5000,
            },
            startup=health(period=1, failures=3600),
            readiness=ready(period=2, failures=3),
            liveness=health(period=5, failures=12),
        )

    return Program(
        launch,
        ports=[*(PortSpec(name) for name in (*port_flags, *port_variables)), PortSpec("workers", worker_ports)],
        managed=MANAGED,
        secrets=[secret] if secret else [],
        usual_ports={number: port for number, port in USUAL_PORTS.items() if port in port_flags},
    )
