"""Miles' router: a proxy to the engine with the fewest requests."""

import json
from collections.abc import Iterator
from urllib.parse import quote

from workerpool.api.model import Model
from workerpool.api.pool import Pool
from workerpool.api.schema import Json, refuse
from workerpool.specs import flags
from workerpool.specs.group import (
    Admin,
    Context,
    Launch,
    Managed,
    PortSpec,
    Program,
    exec_probe,
    pin,
)
from workerpool.specs.routers.description import GUARDING, AdminApi, AdminCalls, Call, ListedEngine, RouterKind
from workerpool.specs.settings import Settings

MANAGED = Managed(flags={"--config-json": f"it holds the address; {pin('http')}", "--port": pin("http")})
# Miles' own defaults, but for the connections: it allows 512 for each engine, and here their number changes.
CONFIG = {"max_connections": 65536, "timeout": None, "health_check_interval": 30, "health_check_failure_threshold": 3}
# /health is passed on to an engine, so it says nothing of the router. The list is an admin route, so it is read
# from inside the pod.
LISTS = """exec 3<>"/dev/tcp/127.0.0.1/$1" || exit
printf 'GET /list_workers HTTP/1.0\\r\\n\\r\\n' >&3
read -rd '' answer <&3
[[ $answer == *"$2"* ]]"""
ANY_LIST, WITH_ENGINES = '"urls"', '["http'


def program(pool: Pool, model: Model, settings: Settings) -> Program:
    refuse(_problems(model, settings))
    ours = model.router.registration == "Operator"

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        up = _list_probe(port, ANY_LIST, period=2, failures=3)
        return Launch(
            launcher=["python3", "-m", "miles.router.router"],
            flags=["--config-json", json.dumps({"host": context.listen, "port": port, **CONFIG})],
            startup=_list_probe(port, ANY_LIST, period=1, failures=300),
            readiness=_list_probe(port, WITH_ENGINES, period=2, failures=3) if ours else up,
            liveness=_list_probe(port, ANY_LIST, period=10, failures=18, timeout=10),
        )

    admin = Admin(ROUTER.name) if ours else None
    return Program(launch, ports=[PortSpec("http")], managed=MANAGED, admin=admin, guarding=GUARDING)


def _list_probe(port: int, expected: str, **timing: int) -> Json:
    return exec_probe(["bash", "-c", LISTS, "lists-engines", str(port), expected], **timing)


def _problems(model: Model, settings: Settings) -> Iterator[str]:
    yield from flags.abbreviations(settings, MANAGED)
    if model.router.policy:
        yield f"{settings.path}.policy: the Miles router always picks the least busy engine; remove it"


CALLS = AdminCalls(
    list_engines=Call("GET", "/list_workers"),
    read_list=lambda answer: [ListedEngine(url, url) for url in answer["urls"]],
    add=lambda engine: Call("POST", f"/add_worker?url={quote(engine.url, safe='')}"),
    remove=lambda engine: Call("POST", f"/remove_worker?url={quote(engine.id, safe='')}"),
)
ROUTER = RouterKind(
    name="miles",
    title="the Miles router",
    program=program,
    managed=MANAGED,
    admin_api=AdminApi(CALLS, removal_cuts_requests=True, adding_again_revives=True),
)
