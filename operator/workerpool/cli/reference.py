"""The API reference, generated from the models."""

import typing
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from workerpool.api.group import ContainerDefaults, Group, PodDefaults
from workerpool.api.pool import PoolSpec
from workerpool.api.schema import API_VERSION, KIND, Json
from workerpool.api.status import PoolStatus
from workerpool.manifests.crd import describe, with_choices

SHARED = (Group, ContainerDefaults, PodDefaults)  # their fields are listed once, most derived first


def markdown() -> Iterator[str]:
    yield "# API reference\n"
    yield f"`apiVersion: {API_VERSION}`, `kind: {KIND}`, namespaced, short name `wp`. Its `spec` is a"
    yield "[PoolSpec](#poolspec) and its `status` a [PoolStatus](#poolstatus). `make generate` writes this page."

    # Each model comes right after the first one that uses it.
    models: list[type[BaseModel]] = [PoolSpec, PoolStatus]
    done = 0
    while done < len(models):
        model = models[done]
        done += 1
        yield from _section(model)
        models[done:done] = [other for other in _used_by(model) if other not in models]


def _section(model: type[BaseModel]) -> Iterator[str]:
    schema = model.model_json_schema()
    yield f"\n## {model.__name__}\n\n{schema['description']}"
    base = _shared_base(model)
    if base:
        yield f"It also takes the fields of [{base.__name__}](#{base.__name__.lower()})."

    yield "\n| Field | Type | Meaning |\n| --- | --- | --- |"
    for field in _own_fields(model):
        node = schema["properties"][field.alias] | {"description": field.description}
        kind = _type(node)
        if field.is_required():
            kind += ", required"
        yield f"| `{field.alias}` | {kind} | {describe(node)} |"


def _shared_base(model: type[BaseModel]) -> type[BaseModel] | None:
    for shared in SHARED:
        if shared is not model and issubclass(model, shared):
            return shared
    return None


def _own_fields(model: type[BaseModel]) -> list[FieldInfo]:
    base = _shared_base(model)
    inherited = base.model_fields if base else {}
    return [field for name, field in model.model_fields.items() if name not in inherited]


def _used_by(model: type[BaseModel]) -> list[type[BaseModel]]:
    base = _shared_base(model)
    used = [base] if base else []
    for field in _own_fields(model):
        used += _models(field.annotation)
    return list(dict.fromkeys(used))


def _models(annotation: object) -> list[typing.Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in typing.get_args(annotation) for model in _models(argument)]


def _type(node: Json) -> str:
    node = with_choices(node.get("anyOf", [node])[0])
    if name := node.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if "enum" in node:
        return " or ".join(f"`{value}`" for value in node["enum"])
    return f"list of {_type(node['items'])}" if "items" in node else str(node["type"]).replace("object", "mapping")
