"""Services. Their target ports are names, because each pod has its own numbers."""

from collections.abc import Collection, Iterable, Iterator

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.api.status import Endpoint
from workerpool.manifests import guard
from workerpool.manifests.metadata import group_selector, with_spec
from workerpool.specs import ray
from workerpool.specs.blueprint import Blueprint

SERVING_LEADERS = {names.WORKER: "0", names.SERVING: "true"}


def services(blueprint: Blueprint, routed: Collection[str] | None = None) -> Iterator[Json]:
    """`routed` are the models whose Services select routers, if those are not just the ones that have some."""
    pool = blueprint.pool
    for track in blueprint.tracks:
        model = track.model
        selects_routers = bool(blueprint.routers(model.name)) if routed is None else model.name in routed
        component = "router" if selects_routers else "engine"
        selector = {names.POOL: pool.name, names.MODEL: model.name, names.COMPONENT: component}
        yield _in_front(pool, model.name, selector, ["http"])
    uses = blueprint.job_uses.union(*blueprint.uses.values())
    called = {ray.HEAD, *_sessions(blueprint), *(name.split(".")[1] for name in uses if name.startswith("groups."))}
    for name, group in blueprint.groups.items():
        if name in called and (ports := [port.name for port in group.ports if port.count == 1]):
            yield _in_front(pool, name, group_selector(pool, name), ports)
        if group.named:
            yield headless(pool, names.subdomain(pool, name), group_selector(pool, name))


def headless(pool: Pool, name: str, selector: dict[str, str]) -> Json:
    """It has unready pods too: a leader waits for its followers, and a replica that stops still serves."""
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return with_spec(pool, "v1", "Service", name, spec)


def endpoints(blueprint: Blueprint) -> list[Endpoint]:
    pool = blueprint.pool
    models = (model.name for model in blueprint.spec.models)
    served = [*models, *_sessions(blueprint)]
    urls = {}
    if guard.policy(blueprint.spec).anonymous_inference:  # Otherwise clients can use only the endpoint.
        urls = {name: names.model_url(pool, name) for name in served}
    if blueprint.spec.ray:
        head = names.host(pool, names.owned(pool, ray.HEAD))
        urls["ray-dashboard"] = f"http://{head}:{names.service_port('dashboard')}"
        urls["ray-client"] = f"ray://{head}:{names.service_port('client')}"
    return [Endpoint(name=name, url=url) for name, url in urls.items()]


def _sessions(blueprint: Blueprint) -> list[str]:
    return [group.name for group in blueprint.groups.values() if group.model and group.component == "worker"]


def _in_front(pool: Pool, name: str, selector: dict[str, str], ports: Iterable[str]) -> Json:
    spec: Json = {
        "selector": selector | SERVING_LEADERS,
        "ports": [{"name": port, "port": names.service_port(port), "targetPort": port} for port in ports],
    }
    if name == ray.HEAD:  # Each new Ray process reaches the GCS here, which a slow dashboard must not prevent.
        spec["publishNotReadyAddresses"] = True
    return with_spec(pool, "v1", "Service", names.owned(pool, name), spec)
