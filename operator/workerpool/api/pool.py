"""The WorkerPool itself."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, StrictBool, ValidationError

from workerpool.api.access import Access
from workerpool.api.endpoint import ORIGIN_PATTERN, EndpointSpec
from workerpool.api.group import PORT_NAME_PATTERN, PodDefaults, WorkerGroup
from workerpool.api.model import Model
from workerpool.api.ray import Ray
from workerpool.api.schema import NAME_PATTERN, Count, Json, SpecError


class PoolSpec(PodDefaults):
    """What the pool runs."""

    replicas: Count = 1
    """Multiplies every group with `scaling: Pool`, engines by default. This is what `kubectl scale` and an HPA set."""
    suspend: StrictBool = False
    """Drains and removes all pods."""
    scheduling_deadline_seconds: Annotated[int, Field(ge=0, le=86400, strict=True)] = 600
    """How long a pod may fit no node before the pool is `Stalled`. Until then `Reconciling` names the pod."""
    models: Annotated[list[Model], Field(max_length=16)] = []
    """Models to serve."""
    endpoint: EndpointSpec | None = None
    """One OpenAI-compatible address for all the models, with client keys. `endpoint: {}` turns it on."""
    access: Access = Access()
    """Who may call the engines, routers and session servers directly, besides the pool's own pods."""
    ray: Ray | None = None
    """A Ray cluster."""
    workers: Annotated[list[WorkerGroup], Field(max_length=64)] = []
    """Groups that run any other program."""


@dataclass(frozen=True)
class Pool:
    """A pool's identity. Objects belong to it by `uid`, which is empty when there is no cluster."""

    name: str
    namespace: str
    uid: str = ""


def parse_spec(spec: Json) -> PoolSpec:
    try:
        parsed = PoolSpec.model_validate(_without_nulls(spec))
    except ValidationError as error:
        raise SpecError(*(_problem(detail) for detail in error.errors(include_url=False))) from None
    implied = not parsed.endpoint and any(model.needs_endpoint for model in parsed.models)
    return parsed.model_copy(update={"endpoint": EndpointSpec()}) if implied else parsed


def _without_nulls(value: Any) -> Any:
    """The API server drops `head:` with nothing after it. In a pod template, though, a null deletes a field."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if isinstance(value, dict):
        free_form = ("spec", "runtimeEnv", "config")
        return {key: v if key in free_form else _without_nulls(v) for key, v in value.items() if v is not None}
    return value


def _problem(detail: Any) -> str:
    path = "spec" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    cause = {
        "extra_forbidden": "unknown field; check its spelling and indentation against `kubectl explain workerpool`",
        "missing": "is required",
        "string_type": "must be a string; put it in quotes",
        "int_type": "must be a valid integer, without quotes",
        "model_type": "must be a mapping",
    }.get(detail["type"], detail["msg"].removeprefix("Value error, ").replace("Input should", "must"))
    if detail.get("ctx", {}).get("pattern") == NAME_PATTERN:
        cause = "must be lower-case letters, digits and dashes, with no dash at either end"
    if detail.get("ctx", {}).get("pattern") == PORT_NAME_PATTERN:
        cause = "must be lower-case letters, digits and single dashes, with a letter first and no dash last"
    if detail.get("ctx", {}).get("pattern") == ORIGIN_PATTERN:
        cause = "must be * or an origin such as https://chat.example.com, in lower case and with no path or last slash"
    return f"{path}: {cause}"
