"""Makes what a `podTemplate` says about the main container's ports agree with the ports that it was given.

Templates are often copied from a Deployment in which the program had its usual port, and every pod was a leader.
"""

import json
import re
from collections.abc import Mapping, Sequence

from workerpool.api.schema import Json
from workerpool.specs import template
from workerpool.specs.group import GroupSpec, Launch

HOOKS = ("postStart", "preStop")
SERVER_PATHS = ("/health", "/health_generate", "/v1/models")
LOCAL_ADDRESS = re.compile(r"\b(localhost|127\.0\.0\.1|0\.0\.0\.0):([0-9]{1,5})\b")


def corrected(spec: Json, generated: Json, group: GroupSpec, launch: Launch, ports: Mapping[str, int]) -> Json:
    """`spec` is the merged pod spec, and `generated` its main container as it was before the merge."""
    main = dict(spec["containers"][0])
    ours = generated.get("ports", [])
    if "ports" in main:
        main["ports"] = _without_repeated_names(main["ports"], ours)

    def with_corrected(written: Json, before: Json, fields: Sequence[str]) -> Json:
        """Corrects the probes or hooks under these fields, and leaves out those that could only fail."""
        result = dict(written)
        for field in fields:
            if isinstance(action := written.get(field), dict) and action != before.get(field):
                result[field] = _on_a_served_path(_aimed_at_its_port(action, main, group, ports), launch, ports)
                if launch.headless and not _checks_something_else(result[field], ports["http"]):
                    del result[field]
        return result

    if group.program.usual_ports:
        main = with_corrected(main, generated, template.PROBES)
        if isinstance(hooks := main.get("lifecycle"), dict):
            main["lifecycle"] = with_corrected(hooks, generated.get("lifecycle", {}), HOOKS)
        if group.settings.host_network and "ports" in main:
            main["ports"] = _without_unused_usual_ports(main["ports"], ours, group)
    return spec | {"containers": [main, *spec["containers"][1:]]}


def _without_repeated_names(merged: list[Json], ours: list[Json]) -> list[Json]:
    numbers = {port["name"]: port["containerPort"] for port in ours if "name" in port}
    return [port for port in merged if numbers.get(str(port.get("name"))) in (None, port["containerPort"])]


def _without_unused_usual_ports(merged: list[Json], ours: list[Json], group: GroupSpec) -> list[Json]:
    """On the host network a container port is a `hostPort`, so one that every pod declares allows one pod a node."""
    unused = {number for number in group.program.usual_ports if _meant_port(group, number, None)}
    unused -= {port["containerPort"] for port in ours}
    return [port for port in merged if port["containerPort"] not in unused or "hostPort" in port]


def _on_a_served_path(probe: Json, launch: Launch, ports: Mapping[str, int]) -> Json:
    get = probe.get("httpGet")
    if not launch.only_paths or not isinstance(get, dict) or get.get("port") not in (ports["http"], "http"):
        return probe
    return probe if get.get("path") in launch.only_paths else probe | {"httpGet": get | {"path": launch.only_paths[0]}}


def _aimed_at_its_port(probe: Json, main: Json, group: GroupSpec, ports: Mapping[str, int]) -> Json:
    named = {str(port.get("name")): port["containerPort"] for port in main.get("ports", ())}
    for kind in template.NETWORK_HANDLERS:
        handler = probe.get(kind)
        if not isinstance(handler, dict) or handler.get("host") not in (None, "localhost", "127.0.0.1"):
            continue
        number = handler.get("port")
        if not isinstance(number, int):
            number = named.get(str(number))

        port = ports.get("http")
        if number is not None:
            port = _moved_to(number, handler.get("path"), group, ports)
        if port:
            return probe | {kind: handler | {"port": port}}

    def with_moved_port(address: re.Match[str]) -> str:
        host, number = address.groups()
        return f"{host}:{_moved_to(int(number), None, group, ports) or number}"

    run = probe.get("exec")
    if isinstance(run, dict) and isinstance(run.get("command"), list):
        command = [LOCAL_ADDRESS.sub(with_moved_port, str(word)) for word in run["command"]]
        return probe | {"exec": run | {"command": command}}
    return probe


def _moved_to(number: object, path: object, group: GroupSpec, ports: Mapping[str, int]) -> int | None:
    """The port that the pod was given in place of this number, or None if the number is to stay."""
    if not isinstance(number, int):
        return None
    for port in group.ports:
        first = ports[port.name]
        if first <= number < first + port.count:
            return None

    name = _meant_port(group, number, path)
    if not name:
        return None
    return ports[name]


def _meant_port(group: GroupSpec, number: int, path: object) -> str | None:
    """The name of the generated port that a literal number stands for, or None if something else may listen there."""
    if _is_named_elsewhere(group, number):
        return None
    usual_ports = group.program.usual_ports
    if number in usual_ports:
        return usual_ports[number]

    # Any other number can mean the server only if nothing else runs in the pod.
    if _other_containers(group) or group.settings.group.command or "http" not in usual_ports.values():
        return None
    declared = [port["containerPort"] for port in group.settings.main_container.get("ports", ())]
    if number in declared or path in SERVER_PATHS:
        return "http"
    return None


def _is_named_elsewhere(group: GroupSpec, number: int) -> bool:
    """Whether a flag, another container or the user's own command has the number, and so may listen there."""
    settings = group.settings
    if re.search(rf"(port[ =]|:){number}\b", " ".join(settings.args)):
        return True

    own_programs: list[object] = [_other_containers(group)]
    if settings.group.command:
        own_programs.append(settings.group.command)
        own_programs.append([variable.value for variable in settings.env])
    return bool(re.search(rf"\b{number}\b", json.dumps(own_programs)))


def _other_containers(group: GroupSpec) -> list[Json]:
    """Those that the templates run beside the main container."""
    spec = group.settings.template_spec
    main = group.settings.main_container
    others = [container for container in spec.get("containers", ()) if container is not main]
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            others.append(container)
    return others


def _checks_something_else(probe: Json, http_port: int) -> bool:
    """A probe that only changes the timing of the leader's has no handler, and so checks nothing."""
    for kind in template.NETWORK_HANDLERS:
        if isinstance(handler := probe.get(kind), dict):
            return handler.get("port") not in (http_port, "http")
    return "sleep" in probe or ("exec" in probe and not re.search(rf"\b{http_port}\b", json.dumps(probe["exec"])))
