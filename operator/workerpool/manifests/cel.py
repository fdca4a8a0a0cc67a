"""The checks that the API server can make at `kubectl apply`. The operator repeats them all, and makes more."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workerpool.api.model import NO_ROUTER
from workerpool.api.schema import Json
from workerpool.api.serving import MIN_OVER_MAX
from workerpool.specs import clients, endpoint, ray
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
            return list(_ray_flags())
        case "EndpointSpec":
            return list(_exposure())
        case "Autoscale":
            return [_rule("!has(self.min) || self.min <= self.max", MIN_OVER_MAX, ".min")]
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
    yield _rule("!has(self.clients) || size(self.clients) == 0 || has(self.keysSecret)", clients.NO_KEYS, ".clients")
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


@dataclass(frozen=True)
class ManagedSetting:
    """A flag or a variable that the operator sets, and that a spec must therefore leave out."""

    field: str  # `args` or `env`
    name: str
    advice: str

    @property
    def message(self) -> str:
        return f"{self.name} is set by the operator; {self.advice}"

    def absent_from(self, holder: str) -> str:
        """It has no `&&`, which takes twelve bytes in the annotation that `kubectl apply` keeps of the CRD."""
        listed = f"{holder}.{self.field}"
        if self.field == "env":
            return f"!has({listed}) || !{listed}.exists(v, v.name == '{self.name}')"
        return f"!has({listed}) || !{listed}.exists(a, a == '{self.name}' || a.startsWith('{self.name}='))"


def _settings(managed: Managed) -> Iterator[ManagedSetting]:
    for flag, advice in managed.flags.items():
        yield ManagedSetting("args", flag, advice)
    for name, advice in managed.env.items():
        yield ManagedSetting("env", name, advice)


def _by_setting(managed_by: Mapping[str, Managed]) -> dict[ManagedSetting, list[str]]:
    """The runtimes or routers that manage each setting. They share its rule, which keeps the CRD small."""
    found: dict[ManagedSetting, list[str]] = {}
    for name, managed in managed_by.items():
        for setting in _settings(managed):
            found.setdefault(setting, []).append(name)
    return found


def _is_none_of(value: str, names: list[str]) -> str:
    if len(names) == 1:
        return f"{value} != '{names[0]}'"
    return f"!({value} in {names})"


def _ray_flags() -> Iterator[Json]:
    for setting in _settings(ray.MANAGED):
        yield _rule(setting.absent_from("self"), setting.message, f".{setting.field}")


def _engine_flags() -> Iterator[Json]:
    managed = {name: runtime.managed for name, runtime in RUNTIMES.items()}
    for setting, runtimes in _by_setting(managed).items():
        absent = f"({setting.absent_from('self')}) && self.engines.all(e, {setting.absent_from('e')})"
        rule = f"{_is_none_of('self.runtime', runtimes)} || {absent}"
        yield _rule(rule, f"in {setting.field} here or under engines, {setting.message}")


def _router_flags() -> Iterator[Json]:
    managed = {name: router.managed for name, router in ROUTERS.items()}
    for setting, kinds in _by_setting(managed).items():
        rule = f"!has(self.router) || {_is_none_of(_router_kind(), kinds)} || {setting.absent_from('self.router')}"
        yield _rule(rule, setting.message, f".router.{setting.field}")
