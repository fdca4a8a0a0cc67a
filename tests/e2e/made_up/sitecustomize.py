"""Adds the runtime `parrot` and the router `relay` to any Python process that has this folder on its PYTHONPATH."""

from pathlib import Path

from workerpool.api.series import series
from workerpool.specs.engine_api import EngineApi, Metrics, Probe
from workerpool.specs.group import Admin, Guarding, Launch, Managed, PortSpec, Program, http_probe, pin
from workerpool.specs.routers import ROUTERS
from workerpool.specs.routers.description import AdminApi, AdminCalls, Call, ListedEngine, RouterKind
from workerpool.specs.runtimes import RUNTIMES
from workerpool.specs.runtimes.description import Runtime

LAUNCHER = ["python3", "-c", Path(__file__).with_name("servers.py").read_text()]
MANAGED = Managed(flags={"--listen": pin("http")})
BUSY = series("parrot_busy")
METRICS = Metrics(
    path="/cage/gauges", running=BUSY, waiting=(), unfinished=BUSY, progress=(), prompt_tokens=(), generated_tokens=()
)


def launch_as(program, *more):
    def launch(context):
        port = context.ports["http"]
        probe = http_probe(port, "/ready", period=1, failures=3)
        return Launch(LAUNCHER, [program, "--listen", port, "--at", context.listen, *more], readiness=probe)

    return launch


def parrot(model, engine, settings):
    return Program(
        launch_as("parrot", "--says", model.path),
        [PortSpec("http")],
        MANAGED,
        load_metrics=["parrot_busy"],
        engine_api=EngineApi(1, METRICS, Probe("/talk")),
        guarding=Guarding(health=[METRICS.path]),
    )


def relay(pool, model, settings):
    guarding = Guarding(inference=["GET /talk"], calls_out=True)
    return Program(launch_as("relay"), [PortSpec("http")], MANAGED, admin=Admin("relay"), guarding=guarding)


CALLS = AdminCalls(
    list_engines=Call("GET", "/perches"),
    read_list=lambda answer: [ListedEngine(url, number) for number, url in answer.items()],
    add=lambda engine: Call("PUT", "/perches", {"at": engine.url}),
    remove=lambda engine: Call("DELETE", f"/perches/{engine.id}"),
)
RUNTIMES["parrot"] = Runtime("parrot", parrot, MANAGED, default_router="relay")
ROUTERS["relay"] = RouterKind("relay", "the relay", relay, MANAGED, AdminApi(CALLS))
