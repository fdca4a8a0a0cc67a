"""sglang-router."""

from collections.abc import Iterator
from dataclasses import replace

from workerpool.api import names
from workerpool.api.endpoint_table import Wording
from workerpool.api.guard import LOOPBACK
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
    SecretRef,
    http_probe,
    pin,
)
from workerpool.specs.routers import dropped_fields, log_filter, sglang_family
from workerpool.specs.routers.description import GUARDING, AdminApi, AdminCalls, Call, ListedEngine, RouterKind
from workerpool.specs.settings import Settings

MANAGED = Managed(
    flags={
        "--port": pin("http"),
        "--prometheus-port": pin("metrics"),
        "--host": "remove it",
        "--policy": "use router.policy",
        "--pd-disaggregation": "give the engines the roles prefill and decode",
        "--worker-urls": "engines are registered for you",
        "--prefill": "engines are registered for you",
        "--decode": "engines are registered for you",
        "--service-discovery": "engines are registered for you",
        "--control-plane-api-keys": "the key is in the Secret <pool>-<model>-router-key",
    }
)
POLICIES = ("cache_aware", "round_robin", "random", "manual", "power_of_two")
# Only this target says which engine a request was sent to, and the line has the request's id.
LOG_LEVELS = "info,smg::observability::events=debug"
# Our probes and polls, unless they fail: /readiness is 503 whenever the router has no engine. Then two lines of each
# request that say nothing more than its other two.
NOISE = (
    r"\S+ \S+ +(INFO|DEBUG) http_request\{method=GET uri=/(liveness|readiness|workers) "
    r"|\S+ \S+ +ERROR http_request\{method=GET uri=/readiness [^}]*status_code=503"
    r"|\S+ \S+ +(INFO|DEBUG) .*: (started processing request|Received concurrent requests)\n"
)
KEY_VARIABLE = "WORKERPOOL_ROUTER_KEY"
WORDING = Wording(
    error_headers=("X-SMG-Error-Code",),
    wrapping_codes=("prefill_unavailable", "prefill_internal_error", "decode_unavailable", "decode_internal_error"),
    routing_headers=("X-SMG-Routing-Key",),
)


def program(pool: Pool, model: Model, settings: Settings) -> Program:
    refuse(_problems(model, settings))
    # A trainer that registers engines itself sends no key, and must reach the router while it is still empty.
    ours = model.router.registration == "Operator"
    key = SecretRef(names.owned(pool, model.name, "router-key"))

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        return Launch(
            launcher=["python3", "-m", "sglang_router.launch_router"],
            flags=[
                *("--host", context.listen, "--port", port, "--prometheus-port", context.ports["metrics"]),
                *(["--policy", model.router.policy] if model.router.policy else []),
                *(["--pd-disaggregation"] if model.disaggregated else []),
                *flags.unless_given(settings, "--shutdown-grace-period-secs", settings.group.rollout.drain_seconds),
                *sglang_family.default_flags(settings),
                *(_key_flags(settings, context) if ours else []),
            ],
            env={
                **({KEY_VARIABLE: key} if ours else {}),
                **({"RUST_LOG": LOG_LEVELS} if log_filter.is_ours(settings) else {}),
            },
            wrapper=log_filter.wrapper(settings, NOISE),
            startup=http_probe(port, "/liveness", period=1, failures=300),
            readiness=http_probe(port, "/readiness" if ours else "/liveness", period=1, failures=2),
            liveness=http_probe(port, "/liveness", period=10, failures=6),
        )

    return Program(
        launch,
        ports=[PortSpec("http"), PortSpec("metrics")],
        managed=MANAGED,
        admin=Admin(ROUTER.name, key, guards_engines=bool(flags.last(settings, "--api-key"))) if ours else None,
        secrets=[key] if ours else [],
        usual_ports=sglang_family.USUAL_PORTS,
        oldest_version="sglang-router 0.3.2",
        guarding=GUARDING,
    )


def _key_flags(settings: Settings, context: Context) -> list[str]:
    """The launcher reads no variable for the key, and an argument would show it in the node's process list."""
    flag, entry = "--control-plane-api-keys", "operator:workerpool:admin:"
    if not settings.group.command:
        return [flag, entry + log_filter.in_process(KEY_VARIABLE)]
    # A guard closes the admin routes by itself. But with --api-key and no key of their own, they would ask for that.
    if context.listen == LOOPBACK and not flags.last(settings, "--api-key"):
        return []
    return [flag, f"{entry}$({KEY_VARIABLE})"]


def _problems(model: Model, settings: Settings) -> Iterator[str]:
    yield from sglang_family.unknown_policy(model, settings, POLICIES)
    yield from sglang_family.power_of_two_problems(model, settings)
    yield from flags.abbreviations(settings, MANAGED)


def _read_list(answer: Json) -> list[ListedEngine]:
    """The id of a data-parallel rank is left out, because the router cannot remove anything by it."""
    listed = []
    for entry in answer["workers"]:
        url = sglang_family.engine_url(entry)
        listed.append(ListedEngine(url, entry["id"] if url == entry["url"] else "", entry.get("is_healthy")))
    return list(dict.fromkeys(listed))


def _remove(engine: ListedEngine) -> Call:
    """An engine's ranks are removed by the id of its own URL, which only the answer to a registration tells.

    That registration must fail, or it would bring the engine back. One of an external provider with a key that cannot
    be sent fails within seconds, whether or not the engine is up.
    """
    if engine.id:
        return sglang_family.remove(engine)
    return Call(
        "POST",
        "/workers",
        {"url": engine.url, "runtime": "external", "api_key": "\n"},
        then=lambda answer: sglang_family.remove(replace(engine, id=answer["worker_id"])),
    )


ROUTER = RouterKind(
    name="sglang",
    title="the sglang router",
    program=program,
    managed=MANAGED,
    admin_api=AdminApi(AdminCalls(sglang_family.LIST_ENGINES, _read_list, sglang_family.add, _remove)),
    timeout_seconds=sglang_family.timeout_seconds,
    pairs_runtimes=("sglang",),
    without_retries=sglang_family.WITHOUT_RETRIES,
    refused_policies=sglang_family.NEEDS_TWO_ENGINES,
    drops=dropped_fields.BY_SGLANG_ROUTER,
    wording=WORDING,
    image="docker.io/lmsysorg/sgl-model-gateway:v0.3.2",
)
