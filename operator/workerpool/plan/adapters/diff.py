"""The adapters' lines of `workerpool diff`."""

from workerpool.api.model import Model
from workerpool.api.schema import Json
from workerpool.plan.core.change import Change
from workerpool.specs.blueprint import Blueprint


def changes(running: Blueprint | None, edited: Blueprint) -> list[Change]:
    earlier = {model.name: model for model in running.spec.models} if running else {}
    found = []
    for model in edited.spec.models:
        found += _of_model(earlier.get(model.name), model)
    return found


def wordings(was: Json, now: Json) -> dict[str, str]:
    """For two sets of a revision's inputs, the words for the fields that need their own. Empty ones say nothing."""
    if was.get("adapters") == now.get("adapters"):
        return {}
    if "adapters" in now:
        return {"adapters": "LoRA is turned on", "maxAdapterRank": ""}
    return {"adapters": "LoRA is turned off, and adapters: [] keeps it on", "maxAdapterRank": ""}


def _of_model(old: Model | None, new: Model) -> list[Change]:
    was = _paths(old) if old else {}
    now = _paths(new)
    found = []
    for name in now | was:
        if was.get(name) == now.get(name):
            continue
        notes = []
        if name in was and name in now:
            notes.append(f"path: {was[name]} -> {now[name]}")
        if old and old.lora and new.lora:
            notes.append("without a restart")
        action = "load" if name in now else "unload"
        found.append(Change(f"adapter {name}", action, [], "; ".join(notes)))
    return found


def _paths(model: Model) -> dict[str, str]:
    return {adapter.name: adapter.path for adapter in model.adapters or ()}
