"""The names that clients send as `model`, and which of them each client may. Every check yields `path: cause; fix`."""

from collections.abc import Iterator, Sequence

from workerpool.api.endpoint import EndpointSpec
from workerpool.api.model import Model
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.runtimes import RUNTIMES, lora

PATH = "spec.endpoint.clients"
NO_KEYS = "clients are told apart by their keys; set keysSecret"  # The CRD checks this too.


def aliases(models: Sequence[Model]) -> dict[str, str]:
    """Each with its model's served name. During a canary, the old served name may be an alias already."""
    served = {_served_name(model) for model in models}
    return {alias: _served_name(model) for model in models for alias in model.aliases if alias not in served}


def granted(entries: Sequence[str], written: Sequence[Model], running: Sequence[Model]) -> tuple[str, ...]:
    """What a client's `models` let it send. A model may be `running` from an earlier spec, under another name."""
    running_as = {model.name: _served_name(model) for model in running}
    names = []
    for entry in entries:
        model = _model_called(entry, written)
        if model:
            names += [_served_name(model), running_as[model.name], *model.aliases]
        else:
            names.append(entry)
    return tuple(dict.fromkeys(names))


def problems(blueprint: Blueprint, endpoint: EndpointSpec) -> Iterator[str]:
    owners = _served_and_adapter_names(blueprint)
    for i, model in enumerate(blueprint.spec.models):
        for j, alias in enumerate(model.aliases):
            path = f"spec.models[{i}].aliases[{j}]"
            if owners.setdefault(alias, path) != path:
                yield f"{path}: {owners[alias]} is also served as {alias}; remove or rename one of them"

    if endpoint.clients and not endpoint.keys_secret:
        yield f"{PATH}: {NO_KEYS}"
    known = {*owners, *(model.name for model in blueprint.spec.models)}
    first: dict[str, int] = {}
    for i, client in enumerate(endpoint.clients):
        if first.setdefault(client.name, i) != i:
            yield f"{PATH}[{i}].name: {PATH}[{first[client.name]}] is also for {client.name}; merge the two"
        for j, entry in enumerate(client.models or ()):
            if entry not in known:
                choices = ", ".join(sorted(known)[:20])
                yield f"{PATH}[{i}].models[{j}]: there is no model, alias or adapter {entry}; choose from {choices}"


def _served_name(model: Model) -> str:
    return model.served_name or model.name


def _model_called(entry: str, models: Sequence[Model]) -> Model | None:
    """A name that clients send means what it does to them, even if it is also a model's `name`."""
    for model in models:
        if entry == _served_name(model):
            return model
        if entry in model.aliases or any(entry == adapter.name for adapter in model.adapters or ()):
            return None
    return next((model for model in models if model.name == entry), None)


def _served_and_adapter_names(blueprint: Blueprint) -> dict[str, str]:
    """Each with its place in the spec."""
    owners = {}
    for i, model in enumerate(blueprint.spec.models):
        path = f"spec.models[{i}]"
        owners[_served_name(model)] = path
        for j, adapter in enumerate(model.adapters or ()):
            owners[adapter.name] = f"{path}.adapters[{j}]"
        for group in blueprint.engines(model.name):
            for name in lora.from_args(model, RUNTIMES[model.runtime], group.settings):
                owners[name] = f"an adapter in the args of {path}"
    return owners
