"""Probes and hooks of a template that would mean something else, or be refused, at a guard's address."""

from workerpool.api.guard import LOOPBACK
from workerpool.api.schema import Json
from workerpool.manifests.corrections import HOOKS
from workerpool.specs import template

CONNECT = f'exec 3<>"/dev/tcp/{LOOPBACK}/$1"'
GET = f"""{CONNECT} || exit
printf 'GET %s HTTP/1.0\\r\\n' "$2" >&3
shift 2
printf '%s\\r\\n' "$@" '' >&3
read -r _ code _ <&3
[[ $code == [23]* ]]"""


def moved(main: Json, port: int) -> Json:
    """A guard accepts connections while its program does not, and a hook has no key. So both are run inside the pod."""
    patch: Json = {}
    for field in template.PROBES:
        if handler_at(main.get(field), "tcpSocket", port):
            patch[field] = _bash(CONNECT, str(port))

    for field in HOOKS:
        get = handler_at((main.get("lifecycle") or {}).get(field), "httpGet", port)
        if get:
            headers = [f"{header.get('name')}: {header.get('value')}" for header in get.get("httpHeaders") or ()]
            patch.setdefault("lifecycle", {})[field] = _bash(GET, str(port), path_of(get), *headers)
    return template.merge(main, patch)


def handler_at(action: object, kind: str, port: int) -> Json | None:
    """The handler of a probe or hook, if it is of this kind and calls the guarded port."""
    handler = action.get(kind) if isinstance(action, dict) else None
    if isinstance(handler, dict) and handler.get("port") in (port, "http") and not handler.get("host"):
        return handler
    return None


def path_of(get: Json) -> str:
    return "/" + str(get.get("path", "")).removeprefix("/")


def _bash(script: str, *arguments: str) -> Json:
    return {"exec": {"command": ["bash", "-c", script, "on-loopback", *arguments]}}
