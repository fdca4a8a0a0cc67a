"""What the schema cannot say about `weights`. Every check yields `path: cause; fix`.

A model's `path` is checked in specs/weights.py, since no group can be built from one that is malformed.
"""

from collections.abc import Iterable, Iterator

from workerpool.api import downloads
from workerpool.api.model import Model
from workerpool.api.pool import PoolSpec
from workerpool.plan.weights import arg_checks
from workerpool.specs import weights
from workerpool.specs.group import GroupSpec
from workerpool.specs.runtimes import RUNTIMES


def problems(model: Model, path: str) -> Iterator[str]:
    if model.weights.given() and not model.lora and not downloads.is_remote(model.path):
        yield f"{path}.weights: nothing is downloaded; begin path with hf:// or s3://, or remove weights"


def new_objections(
    spec: PoolSpec, groups: Iterable[GroupSpec], running: PoolSpec | None, running_groups: Iterable[GroupSpec]
) -> Iterator[str]:
    """What args ask of cached weights in vain. A group that already runs with such a flag may keep it."""
    found = list(_objections(spec, groups))
    if not found:
        return

    kept = set()
    if running:
        for group, objection in _objections(running, running_groups):
            kept.add((group, _without_field(objection)))

    for group, objection in found:
        if (group, _without_field(objection)) not in kept:
            yield objection


def _objections(spec: PoolSpec, groups: Iterable[GroupSpec]) -> Iterator[tuple[str, str]]:
    """Each with the name of its group."""
    runtimes = {(model.name, model.path): RUNTIMES[model.runtime] for model in spec.models}
    for group in groups:
        if not group.policy.is_engine or not group.weights or not group.weights.path:
            continue
        path = group.weights.path
        runtime = runtimes[group.model, path]
        for objection in arg_checks.problems(runtime, path, group.settings, weights.model_mounts(path)):
            yield group.name, objection


def _without_field(objection: str) -> str:
    """The field changes when an earlier model is removed."""
    return objection.partition(": ")[2]
