"""The `guard` container of an engine, a router or a session server, and what the rest of its pod needs for it."""

from collections.abc import Iterator, Mapping

from workerpool.api import guard, names
from workerpool.api.guard import AccessPolicy
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.schema import Json
from workerpool.manifests import container, loopback_probes, sidecar
from workerpool.specs import guard as specs
from workerpool.specs import template
from workerpool.specs.group import GroupSpec, Guarding, SecretRef, verbatim

KEY, ANNOTATIONS = "guard-key", "guard-annotations"  # volumes
KEY_MOUNT, ANNOTATIONS_MOUNT = "/etc/workerpool/key", "/etc/workerpool/pod"
POLICY_FILE, CELL_FILE = "access", "cell-addresses"
USUAL, MOST = {"cpu": "50m", "memory": "48Mi"}, {"cpu": "1", "memory": "512Mi"}
FIRST_UNPRIVILEGED_PORT = 1024
# The operator knows the addresses only once every pod of the cell has a node.
WITH_CELL_ADDRESSES = f"""until read -r addresses < "$2"; [[ $addresses ]]; do sleep 0.2; done
export "$1={guard.LOOPBACK},$addresses"; shift 2; exec "$@\""""


def key(pool: Pool) -> SecretRef:
    return SecretRef(names.owned(pool, "access-key"))


def is_added(spec: PoolSpec, group: GroupSpec, image: str | None) -> bool:
    """Whether a new pod of the group gets a guard, given the image that the operator has for it."""
    return bool(image) and specs.is_needed(spec, group) and not specs.why_impossible(group)


def policy(spec: PoolSpec) -> AccessPolicy:
    """What the spec alone says. The plan adds the addresses of the pool's pods."""
    if spec.access.open:
        return AccessPolicy(anonymous_inference=True, trusted=guard.EVERY_ADDRESS)
    return AccessPolicy(
        anonymous_inference=not (spec.endpoint and spec.endpoint.keys_secret),
        trusted=tuple(spec.access.from_),
        expects_trusted=specs.has_trainers(spec),
    )


def without_template(manifest: Json) -> tuple[Json, Json]:
    """Takes what the templates say about the guard out of a pod, and returns both."""
    others = []
    written: Json = {}
    for each in manifest["spec"].get("initContainers", ()):
        if each["name"] == names.GUARD:
            written = each
        else:
            others.append(each)
    if not written:
        return manifest, written
    return manifest | {"spec": manifest["spec"] | {"initContainers": others}}, written


def with_guard(
    manifest: Json, pool: Pool, spec: PoolSpec, group: GroupSpec, ports: Mapping[str, int], image: str
) -> Json:
    """Call it after the templates are merged. The guard starts last, so that the preflight finds the ports free."""
    guarding = group.program.guarding
    assert guarding
    manifest, written = without_template(manifest)
    main = loopback_probes.moved(manifest["spec"]["containers"][0], ports["http"])
    ours = _container(group, guarding, main, ports, image)

    annotations = {names.ACCESS: policy(spec).to_json()}
    if guarding.calls_out:
        main = template.merge(main, {"env": _proxy_variables(ports["http"])})
    if _awaits_cell_addresses(group, guarding):
        annotations[names.CELL_ADDRESSES] = ""
        main = _with_cell_addresses(main, guarding.cell_addresses_variable)

    pod_spec = manifest["spec"] | {"containers": [main, *manifest["spec"]["containers"][1:]]}
    patch = {
        "metadata": {"labels": {names.GUARDED: "true"}, "annotations": annotations},
        "spec": {"initContainers": [template.merge(ours, written)], "volumes": _volumes(pool)},
    }
    return template.merge(manifest | {"spec": pod_spec}, patch)


def _container(group: GroupSpec, guarding: Guarding, main: Json, ports: Mapping[str, int], image: str) -> Json:
    peer_ports = [ports[name] for name in guarding.peer_ports if name in ports]
    health = dict.fromkeys([*guarding.health, *_probed_paths(main, ports["http"])])
    command = ["python", "-m", "workerpool.guard", f"--address={container.HOST}", f"--port={ports['http']}"]
    command += [f"--key={KEY_MOUNT}/token", f"--policy={ANNOTATIONS_MOUNT}/{POLICY_FILE}"]
    command += [f"--model={group.model}"]
    command += [f"--peer-port={port}" for port in peer_ports]
    command += ["--outbound"] if guarding.calls_out else []
    command += [f"--health={verbatim(path)}" for path in health]
    command += [f"--inference={route}" for route in guarding.inference]

    env: list[Json] = [{"name": container.HOST_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    api = group.program.engine_api
    if api and api.admin_key:
        reference = {"name": api.admin_key[0], "key": api.admin_key[1]}
        env.append({"name": guard.ADMIN_KEY_VARIABLE, "valueFrom": {"secretKeyRef": reference}})

    # The worker waits for this probe, so a command that would listen on every address finds the port taken.
    first = {"startupProbe": {"tcpSocket": {"port": ports["http"]}, "periodSeconds": 1, "failureThreshold": 300}}

    return {
        **(first if group.settings.group.command else {}),
        "name": names.GUARD,
        "image": image,
        "restartPolicy": "Always",
        "command": command,
        "env": env,
        "resources": sidecar.resources(group, USUAL, MOST),
        "volumeMounts": [
            {"name": KEY, "mountPath": KEY_MOUNT, "readOnly": True},
            {"name": ANNOTATIONS, "mountPath": ANNOTATIONS_MOUNT, "readOnly": True},
        ],
        "securityContext": _security(group, min([ports["http"], *peer_ports])),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _probed_paths(main: Json, port: int) -> Iterator[str]:
    """The kubelet sends no key, so whatever it probes is a health route."""
    for field in template.PROBES:
        if get := loopback_probes.handler_at(main.get(field), "httpGet", port):
            yield loopback_probes.path_of(get).partition("?")[0]


def _security(group: GroupSpec, lowest_port: int) -> Json:
    if lowest_port >= FIRST_UNPRIVILEGED_PORT:
        return sidecar.security(group, as_root=False)
    return sidecar.security(group, as_root=True) | {"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}}


def _proxy_variables(port: int) -> list[Json]:
    """They replace the user's own, with which calls to the engines would go without the pool's key."""
    values = {"http_proxy": f"http://{guard.OUTBOUND}:{port}", "no_proxy": f"localhost,{guard.LOOPBACK}"}
    return [{"name": spelling, "value": value} for name, value in values.items() for spelling in (name, name.upper())]


def _awaits_cell_addresses(group: GroupSpec, guarding: Guarding) -> bool:
    variable = guarding.cell_addresses_variable
    return bool(variable) and group.cell_size > 1 and variable not in group.settings.variable_names


def _with_cell_addresses(main: Json, variable: str) -> Json:
    wrapper = ["bash", "-c", WITH_CELL_ADDRESSES, "with-cell-addresses", variable, f"{ANNOTATIONS_MOUNT}/{CELL_FILE}"]
    mount = {"name": ANNOTATIONS, "mountPath": ANNOTATIONS_MOUNT, "readOnly": True}
    return template.merge(main, {"command": [*wrapper, *main["command"]], "volumeMounts": [mount]})


def _volumes(pool: Pool) -> list[Json]:
    """The kubelet writes an annotation's file as soon as the pod changes, and a ConfigMap's up to a minute later."""
    files = {POLICY_FILE: names.ACCESS, CELL_FILE: names.CELL_ADDRESSES}
    items = [
        {"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{name}']"}} for file, name in files.items()
    ]
    return [
        {"name": KEY, "secret": {"secretName": key(pool).name}},
        {"name": ANNOTATIONS, "downwardAPI": {"items": items}},
    ]
