"""The checks that the API server can make at `kubectl apply`. The operator repeats them all, and makes more."""

from collections.abc import Iterator

from workerpool.api.model import NO_ROUTER
from workerpool.api.schema import Json
from workerpool.specs import endpoint, ray, serving
from workerpool.specs.group import Managed
from workerpool.specs.routers import ROUTERS
from workerpool.specs.runtimes import RUNTIMES
from workerpool.specs.runtimes.description import DEFAULT_ROUTER

DISAGGREGATED = "self.engines.exists(e, has(e.role) && e.role != 'regular')"


def _rule(rule: str, message: str, field: str = "") -> Json:
    return {"rule": rule, "message": message, **({"fieldPath": field} if field else {})}


ROOT = [_rule("size(self.metadata.name) <= 63", "metadata.name must fit a label of 63 characters; shorten it")]


def rules(model: str) -> list[Json]:
    """The rules for the objects of one pydantic model."""
    match model:
        case "Model":
            return [*_layouts(), *_policies(), *_engine_flags(), *_router_flags()]
        case "Ray" | "RayNode" | "RayWorkerGroup":
            return [_rule(f"!({test})", message, field) for test, message, field in _managed(ray.MANAGED, "self")]
        case "EndpointSpec":
            return list(_exposure())
        case "Autoscale":
            return [_rule("!has(self.min) || self.min <= self.max", serving.MIN_OVER_MAX, ".min")]
        case "Port":
            rule = "has(self.port) || !has(self.offsetByCell) || !self.offsetByCell"
            return [_rule(rule, "there is no pinned number to offset; set port too", ".offsetByCell")]
    return []


def _router_kind() -> str:
    """An expression for a model's kind of router, whose default depends on the runtime."""
    exceptions = "".join(
        f"self.runtime == '{runtime.name}' ? '{runtime.default_router}' : "
        for runtime in RUNTIMES.values()
        if runtime.default_router != DEFAULT_ROUTER
    )
    return f"(has(self.router.kind) ? self.router.kind : {exceptions}'{DEFAULT_ROUTER}')"


def _exposure() -> Iterator[Json]:
    keyed = "has(self.keysSecret) || has(self.allowAnonymous) && self.allowAnonymous"
    yield _rule(f"!has(self.host) || {keyed}", endpoint.NO_KEYS, ".host")
    for field in endpoint.NEEDS_HOST:
        yield _rule(f"!has(self.{field}) || has(self.host)", endpoint.NO_HOST, f".{field}")
    for field in endpoint.ONLY_FOR_INGRESS:
        yield _rule(f"!has(self.{field}) || !has(self.gateway)", endpoint.NOT_WITH_GATEWAY, f".{field}")


def _has_role(role: str) -> str:
    return f"self.engines.exists(e, has(e.role) && e.role == '{role}')"


def _layouts() -> Iterator[Json]:
    no_regular = "self.engines.all(e, has(e.role) && e.role != 'regular')"
    yield _rule(
        f"!{DISAGGREGATED} || {_has_role('prefill')} && {_has_role('decode')} && {no_regular}",
        "prefill and decode need each other and do not mix with regular; give it both or neither",
        ".engines",
    )
    able = [kind.name for kind in ROUTERS.values() if kind.pairs_runtimes]
    unable = {kind.name: kind.title for kind in ROUTERS.values() if not kind.pairs_runtimes}
    yield _rule(
        f"!has(self.router) || !({_router_kind()} in {[*unable, NO_ROUTER]}) || !{DISAGGREGATED}",
        f"{' or '.join(unable.values())} has no prefill/decode mode, nor can a bare Service pair them; "
        f"use {' or '.join(able)}",
        ".router.kind",
    )


def _policies() -> Iterator[Json]:
    for name, router in ROUTERS.items():
        for policy, message in router.refused_policies.items():
            yield _rule(_lacks_policy(name, policy), message, ".router.policy")
        for policy, message in router.refused_pairing_policies.items():
            yield _rule(f"{_lacks_policy(name, policy)} || !{DISAGGREGATED}", message, ".router.policy")


def _lacks_policy(kind: str, policy: str) -> str:
    another_policy = f"!has(self.router) || !has(self.router.policy) || self.router.policy != '{policy}'"
    return f"{another_policy} || {_router_kind()} != '{kind}'"


def _managed(managed: Managed, of: str) -> Iterator[tuple[str, str, str]]:
    """For each flag and variable: a test that finds it in the object `of`, what to say, and the field."""
    for flag, advice in managed.flags.items():
        test = f"has({of}.args) && {of}.args.exists(a, a == '{flag}' || a.startsWith('{flag}='))"
        yield test, f"{flag} is set by the operator; {advice}", ".args"
    for name, advice in managed.env.items():
        yield (
            f"has({of}.env) && {of}.env.exists(v, v.name == '{name}')",
            f"{name} is set by the operator; {advice}",
            ".env",
        )


def _engine_flags() -> Iterator[Json]:
    for name, runtime in RUNTIMES.items():
        both = zip(_managed(runtime.managed, "self"), _managed(runtime.managed, "e"), strict=True)
        for (in_model, message, field), (in_engine, _, _) in both:
            rule = f"self.runtime != '{name}' || !({in_model} || self.engines.exists(e, {in_engine}))"
            yield _rule(rule, f"in {field[1:]} here or under engines, {message}")


def _router_flags() -> Iterator[Json]:
    for name, router in ROUTERS.items():
        for test, message, field in _managed(router.managed, "self.router"):
            yield _rule(f"!has(self.router) || {_router_kind()} != '{name}' || !({test})", message, f".router{field}")
