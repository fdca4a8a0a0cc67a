"""`$(ports.http)` and its kin. The syntax is Kubernetes' own, so whatever is not ours passes through."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from workerpool.api import names
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.ray import Job
from workerpool.specs import ray
from workerpool.specs.group import GroupSpec

# `$$` is Kubernetes' escape; matching it first keeps `$$(ports.http)` as it is.
PATTERN = re.compile(r"\$\$|\$\(((?:ports|worker|leader|cell|models|groups|ray)\.[^()]*)\)")
CELL_NAMES = ("worker.host", "worker.index", "leader.host", "cell.index", "cell.size", "cell.id")

# The placeholders that list a model's engines, as in `$(models.NAME.urls)`, and what each puts before an address.
ENGINE_LISTS = {"addrs": "", "urls": "http://"}

Values = Mapping[str, str | Sequence[str]]  # a sequence is a list of a model's engines


def engine_lists(model: str) -> dict[str, str]:
    """The names of a model's lists of engines, each with what it puts before an address."""
    return {f"models.{model}.{kind}": prefix for kind, prefix in ENGINE_LISTS.items()}


def listed_model(name: str) -> str | None:
    """The model whose engines a placeholder lists, if it lists any."""
    match name.split("."):
        case ["models", model, kind] if kind in ENGINE_LISTS:
            return model
    return None


def used(text: str) -> list[str]:
    return [name for name in PATTERN.findall(text) if name]


def expand(text: str, values: Values) -> str:
    return PATTERN.sub(lambda match: " ".join(_words(values[match[1]])) if match[1] else match[0], text)


def expand_arguments(arguments: Iterable[str], values: Values) -> Iterator[str]:
    """An argument that is one list placeholder becomes an argument for each item."""
    for argument in arguments:
        match = PATTERN.fullmatch(argument)
        yield from _words(values[match[1]]) if match and match[1] else [expand(argument, values)]


def expand_in_pod_spec(value: Any, values: Mapping[str, str], key: str = "") -> Any:
    """Fills these placeholders in wherever they stand in a partial pod spec, and leaves all other text as it is."""
    if isinstance(value, dict):
        return {name: expand_in_pod_spec(child, values, name) for name, child in value.items()}
    if isinstance(value, list):
        return [expand_in_pod_spec(child, values) for child in value]
    if not isinstance(value, str) or "$(" not in value:
        return value
    text = PATTERN.sub(lambda match: values.get(match[1], match[0]), value)
    return int(text) if key in ("port", "containerPort", "hostPort") and text.isdecimal() else text


def expand_shell(text: str, values: Values) -> str:
    return expand(text, {name: [shlex.quote(word) for word in _words(value)] for name, value in values.items()})


def _words(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def pool_values(pool: Pool, spec: PoolSpec, groups: Iterable[GroupSpec]) -> dict[str, str]:
    """The placeholders that are the same for every worker and known before any runs."""
    values = {f"models.{model.name}.url": names.model_url(pool, model.name) for model in spec.models}
    for group in groups:
        single = [port.name for port in group.ports if port.count == 1]
        if single:
            values[f"groups.{group.name}.host"] = names.host(pool, names.owned(pool, group.name))
        for port in single:
            values[f"groups.{group.name}.ports.{port}"] = str(names.service_port(port))
    if spec.ray:
        values["ray.address"] = ray.address(pool)
    return values


def group_texts(group: GroupSpec) -> Iterator[tuple[str, str]]:
    """Every text of a group in which placeholders work, with its path."""
    settings = group.settings
    for i, text in enumerate(settings.group.command):
        yield f"{settings.path}.command[{i}]", text
    for path, container in settings.container_layers:
        for i, text in enumerate(container.args):
            yield f"{path}.args[{i}]", text

    in_effect = {variable.name: variable.value for variable in settings.env}
    for path, layer in settings.layers:
        for i, variable in enumerate(layer.env):
            if variable.value and variable.value == in_effect[variable.name]:
                yield f"{path}.env[{i}].value", variable.value
        for kind, entries in layer.pod_template.metadata.given().items():
            for key, text in entries.items():
                yield f"{path}.podTemplate.metadata.{kind}[{key}]", text


def job_texts(job: Job) -> Iterator[tuple[str, str]]:
    yield "spec.ray.job.entrypoint", job.entrypoint
    variables = job.runtime_env.get("env_vars")
    if isinstance(variables, dict):
        for name, text in variables.items():
            yield f"spec.ray.job.runtimeEnv.env_vars.{name}", str(text)


def used_in(texts: Iterable[tuple[str, str]]) -> frozenset[str]:
    return frozenset(name for _, text in texts for name in used(text))
