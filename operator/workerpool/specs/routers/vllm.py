"""vllm-router."""

import re
from collections.abc import Iterator, Sequence

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Model
from workerpool.api.pool import Pool
from workerpool.api.record import STATIC
from workerpool.api.schema import Json, refuse
from workerpool.specs import flags
from workerpool.specs.group import (
    ANY_ADDRESS,
    Admin,
    Context,
    Launch,
    Managed,
    PortSpec,
    Program,
    Upstream,
    http_probe,
    pin,
)
from workerpool.specs.routers import dropped_fields, log_filter, sglang_family
from workerpool.specs.routers.description import GUARDING, AdminApi, AdminCalls, ListedEngine, RouterKind
from workerpool.specs.runtimes.vllm import DEFAULT_TRANSPORT
from workerpool.specs.settings import Settings

ENGINE_FLAGS = ("--worker-urls", "--prefill", "--decode", "--service-discovery", "--vllm-discovery-address")
MANAGED = Managed(
    flags={
        "--port": pin("http"),
        "--prometheus-port": pin("metrics"),
        "--host": "remove it",
        "--policy": "use router.policy",
        "--vllm-pd-disaggregation": "give the engines the roles prefill and decode",
        "--kv-connector": "use kvTransfer",
        **dict.fromkeys(ENGINE_FLAGS, "engines are registered for you"),
    }
)
# These choose an engine by a session's header, else by X-Request-Id, and only else by the session that the body names.
HASHING_POLICIES = ("consistent_hash", "rendezvous_hash", "sticky_least_loaded")
POLICIES = ("cache_aware", "round_robin", "random", "kv_aware", *HASHING_POLICIES, "power_of_two")
# The binary in the official image starts with no engine only if it is to discover them, and so does `power_of_two`.
START_EMPTY = ("--service-discovery", "--selector", "workerpool.dev/discovered=never")
# With no way to the API server it carries on without discovery, and does not watch all the cluster's pods.
NO_API_SERVER = {"KUBECONFIG": "/dev/null", "KUBERNETES_SERVICE_PORT": "none"}
# What it prints as it starts, at any level, has its --api-key.
SECRETS = r"DEBUG: "
# What it says of the discovery that it does without. Then one line for each request that names no request.
NOISE = (
    r"\S+ \S+ +(ERROR|WARN) .*: (Failed to start|Continuing without) service discovery"
    r"|\S+ \S+ +INFO .*: Power-of-two selection: "
)


def program(pool: Pool, model: Model, settings: Settings) -> Program:
    refuse(_problems(model, settings))
    ours = model.router.registration == "Operator"
    has_python = model.runtime == "vllm" and not model.router.image  # Some images hold the router's binary alone.

    def launch(context: Context) -> Launch:
        port = context.ports["http"]
        return Launch(
            launcher=["vllm-router"],
            flags=[
                *("--host", context.listen, "--port", port, "--prometheus-port", context.ports["metrics"]),
                *flags.unless_given(settings, "--prometheus-host", ANY_ADDRESS),
                *("--policy", _policy(model)),
                *(_pairing_flags(model, context.upstreams) if model.disaggregated else START_EMPTY),
                *sglang_family.default_flags(settings),
                # One missed health check would otherwise hold up its start, or a registration, for 30 s.
                *flags.unless_given(settings, "--worker-startup-check-interval", 1),
            ],
            env={} if model.disaggregated else NO_API_SERVER,
            wrapper=log_filter.wrapper(settings, NOISE, SECRETS) if has_python else (),
            startup=http_probe(port, "/liveness", period=1, failures=300),
            readiness=http_probe(port, "/readiness" if ours else "/liveness", period=1, failures=2),
            liveness=http_probe(port, "/liveness", period=10, failures=6),
        )

    admin = Admin(STATIC if model.disaggregated else ROUTER.name)
    return Program(
        launch,
        [PortSpec("http"), PortSpec("metrics")],
        MANAGED,
        admin=admin if ours else None,
        usual_ports=sglang_family.USUAL_PORTS,
        oldest_version="vllm-router 0.1.17",
        guarding=GUARDING,
    )


def hashes_request_id(model: Model, settings: Settings) -> bool:
    return any(policy in HASHING_POLICIES for _, policy in sglang_family.chosen_policies(model, settings))


def _policy(model: Model) -> str:
    """The router's own default, `cache_aware`, has every engine tokenize every prompt, which vLLM refuses by default.

    With prefill and decode, `power_of_two` asks the engines for their load at a path that vLLM does not have.
    """
    if model.router.policy:
        return model.router.policy
    return "round_robin" if model.disaggregated else sglang_family.POWER_OF_TWO


def _pairing_flags(model: Model, upstreams: Sequence[Upstream]) -> Iterator[object]:
    for engine in upstreams:
        yield from (f"--{engine.role}", engine.url)
        if engine.role == "prefill" and engine.bootstrap_port:
            yield engine.bootstrap_port
    yield from ("--vllm-pd-disaggregation", "--kv-connector", model.kv_transfer or DEFAULT_TRANSPORT)


def _problems(model: Model, settings: Settings) -> Iterator[str]:
    yield from sglang_family.unknown_policy(model, settings, POLICIES)
    if model.disaggregated:
        yield from sglang_family.power_of_two_problems(model, settings)
    yield from flags.abbreviations(settings, MANAGED)
    if model.disaggregated and model.router.registration == "External":
        yield f"{settings.path}.registration: vllm-router cannot register prefill and decode over HTTP; use Operator"


def _read_list(answer: Json) -> list[ListedEngine]:
    """This router removes an engine, with all its ranks, by its URL."""
    urls = [(sglang_family.engine_url(entry), entry.get("is_healthy")) for entry in answer["workers"]]
    return [ListedEngine(url, url, healthy) for url, healthy in dict.fromkeys(urls)]


ROUTER = RouterKind(
    name="vllm",
    title="the vllm router",
    program=program,
    managed=MANAGED,
    admin_api=AdminApi(AdminCalls(sglang_family.LIST_ENGINES, _read_list, sglang_family.add, sglang_family.remove)),
    hashes_request_id=hashes_request_id,
    timeout_seconds=sglang_family.timeout_seconds,
    pairs_runtimes=("vllm",),
    without_retries=sglang_family.WITHOUT_RETRIES,
    refused_pairing_policies=sglang_family.NEEDS_TWO_ENGINES,
    drops=dropped_fields.BY_VLLM_ROUTER,
    wording=Wording(unavailable=(re.compile(r"^No (available|eligible|prefill|routers|models) "),)),
    image="docker.io/vllm/vllm-router:v0.1.17",
)
