"""The kinds of router. Each is one file that defines a `RouterKind`, and one entry in `ROUTERS`."""

from workerpool.api.endpoint_table import Wording
from workerpool.api.model import NO_ROUTER, Model
from workerpool.specs import session_router
from workerpool.specs.routers import miles, sglang, vllm
from workerpool.specs.routers.description import AdminApi, RouterKind
from workerpool.specs.runtimes import RUNTIMES

ROUTERS: dict[str, RouterKind] = {kind.name: kind for kind in (sglang.ROUTER, vllm.ROUTER, miles.ROUTER)}


def has_router(model: Model) -> bool:
    return _kind_name(model) != NO_ROUTER


def router_of(model: Model) -> RouterKind:
    """The kind of router in front of a model that has one."""
    return ROUTERS[_kind_name(model)]


def _kind_name(model: Model) -> str:
    if session_router.image(model):
        return session_router.KIND
    return model.router.kind or RUNTIMES[model.runtime].default_router


def known_wording() -> Wording:
    """That of every runtime and router, since a model's pods are of several kinds while it changes from one."""
    merged = Wording()
    for runtime in RUNTIMES.values():
        merged += runtime.wording
    for kind in ROUTERS.values():
        merged += kind.wording
    return merged


def admin_api(protocol: str | None) -> AdminApi:
    """The API of the router whose pod's record names this protocol.

    A protocol is the name of a kind. Any other, such as `static`, gets an API without calls.
    """
    return ROUTERS[protocol].admin_api if protocol in ROUTERS else AdminApi()
