"""Which models need no router, because the pool's endpoint chooses their engines."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from workerpool.api.model import NO_ROUTER, Model, Router
from workerpool.api.pool import PoolSpec
from workerpool.api.schema import SpecError
from workerpool.specs import placeholders, training
from workerpool.specs.runtimes import RUNTIMES
from workerpool.specs.settings import Settings


def without_needless_routers(spec: PoolSpec) -> PoolSpec:
    """Writes `router.kind: none` for them, so that a model takes the choice along to a canary or another spec."""
    if not spec.endpoint:
        return spec
    named = set(_names_used(spec.given()))
    models = []
    for model in spec.models:
        if _keeps_its_router(spec, model, named):
            models.append(model)
        else:
            models.append(model.model_copy(update={"router": Router(kind=NO_ROUTER)}))
    return spec.model_copy(update={"models": models})


def _keeps_its_router(spec: PoolSpec, model: Model, named: set[str]) -> bool:
    if "router" in model.model_fields_set or model.disaggregated or model.session_server:
        return True
    if f"models.{model.name}.url" in named:
        return True
    if any(name.startswith(f"groups.{model.name}-router.") for name in named):
        return True
    return _is_trained(spec, model)


def _names_used(value: Any, key: str = "") -> Iterator[str]:
    """The placeholders anywhere in a spec. An entry of `dependsOn` counts as one for that group's host."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _names_used(child, name)
    elif isinstance(value, list):
        for child in value:
            yield from _names_used(child, key)
    elif key == "dependsOn":
        yield f"groups.{value}.host"
    elif isinstance(value, str):
        yield from placeholders.used(value)


def _is_trained(spec: PoolSpec, model: Model) -> bool:
    if not spec.ray:
        return False
    engine = model.engines[0]
    settings = Settings("", engine, (("spec", spec), ("", model)))
    with suppress(SpecError):  # It is reported when the group is built.
        return training.is_trained(spec, model, RUNTIMES[model.runtime].program(model, engine, settings))
    return True
