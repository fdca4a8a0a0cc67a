"""What the schema cannot say about `adapters`. Every check yields `path: cause; fix`."""

from collections.abc import Iterator

from workerpool.api.model import Model
from workerpool.specs import weights
from workerpool.specs.blueprint import Blueprint


def problems(blueprint: Blueprint, model: Model, path: str) -> Iterator[str]:
    if not model.lora and "max_adapter_rank" in model.model_fields_set:
        yield f"{path}.maxAdapterRank: LoRA is off; add adapters, or remove it"
    if not model.adapters:
        return
    owners = _first_owners(blueprint)
    for index, adapter in enumerate(model.adapters):
        own = f"{path}.adapters[{index}]"
        yield from weights.address_problems(adapter.path, f"{own}.path")
        if owners[adapter.name] != own:
            yield f"{own}.name: {owners[adapter.name]} is also served as {adapter.name}; rename one of them"


def _first_owners(blueprint: Blueprint) -> dict[str, str]:
    """For each name that clients may send, the path of the model that has it, or else of the first such adapter."""
    owners = {}
    for index, model in enumerate(blueprint.spec.models):
        owners[model.served_name or model.name] = f"spec.models[{index}]"
    for index, model in enumerate(blueprint.spec.models):
        for position, adapter in enumerate(model.adapters or ()):
            owners.setdefault(adapter.name, f"spec.models[{index}].adapters[{position}]")
    return owners
