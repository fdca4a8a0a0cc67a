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
    held = {number for port in group.ports for number in range(ports[port.name], ports[port.name] + port.count)}

    def moved(number: object, path: object = None) -> int | None:
        name = _meant_port(group, number, path) if isinstance(number, int) and number not in held else None
        return ports[name] if name else None

    for kind in template.NETWORK_HANDLERS:
        if isinstance(handler := probe.get(kind), dict) and handler.get("host") in (None, "localhost", "127.0.0.1"):
            written = handler.get("port")
            number = written if isinstance(written, int) else named.get(str(written))
            if port := ports.get("http") if number is None else moved(number, handler.get("path")):
                return probe | {kind: handler | {"port": port}}
    if isinstance(run := probe.get("exec"), dict) and isinstance(run.get("command"), list):
        command = [LOCAL_ADDRESS.sub(lambda m: f"{m[1]}:{moved(int(m[2])) or m[2]}", str(w)) for w in run["command"]]
        return probe | {"exec": run | {"command": command}}
    return probe


def _meant_port(group: GroupSpec, number: int, path: object) -> str | None:
    """The name of the generated port that a literal number stands for, or None if something else may listen there."""
    settings, command = group.settings, group.settings.group.command
    spec, main = settings.template_spec, settings.main_container
    others = [each for each in spec.get("containers", ()) if each is not main]
    others += [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    own_programs = [others, command, [variable.value for variable in settings.env] if command else []]
    in_a_flag = re.search(rf"(port[ =]|:){number}\b", " ".join(settings.args))
    if in_a_flag or re.search(rf"\b{number}\b", json.dumps(own_programs)):
        return None
    if number in group.program.usual_ports:
        return group.program.usual_ports[number]
    declared = any(port["containerPort"] == number for port in main.get("ports", ()))
    alone = not others and not command and "http" in group.program.usual_ports.values()
    return "http" if alone and (declared or path in ("/health", "/health_generate", "/v1/models")) else None


def _checks_something_else(probe: Json, http_port: int) -> bool:
    """A probe that only changes the timing of the leader's has no handler, and so checks nothing."""
    for kind in template.NETWORK_HANDLERS:
        if isinstance(handler := probe.get(kind), dict):
            return handler.get("port") not in (http_port, "http")
    return "sleep" in probe or ("exec" in probe and not re.search(rf"\b{http_port}\b", json.dumps(probe["exec"])))
