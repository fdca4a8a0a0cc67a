"""Which pods are meant by the name of a model, a group, a cell or a pod."""

from collections.abc import Callable

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.cli.cluster import LivePool
from workerpool.cli.output import fail
from workerpool.plan.core.observed.cells import every

Selector = Callable[[Json], bool]  # It is given a pod's metadata.


def choices(live: LivePool) -> list[str]:
    cells = (f"{cell.leader.group}/{cell.leader.cell}" for cell in every(live.cells))
    return [*dict.fromkeys([*_models(live), *_groups(live), *_endpoint(live), *cells])]


def selector(live: LivePool, target: str | None) -> Selector:
    """Also selects pods that are made later. Ends the command if the pool has no such thing."""
    if target is None:
        return lambda _: True
    group, _, index = target.partition("/")
    if group in _groups(live) and index.isdecimal():
        return _labelled({names.GROUP_NAME: group, names.CELL: str(int(index))})
    if target in _models(live):
        canary = names.canary(target) if any(c.model == target for c in live.status.canaries or ()) else target
        return lambda meta: meta.get("labels", {}).get(names.MODEL) in (target, canary)
    if target in _groups(live):
        return _labelled({names.GROUP_NAME: target})
    if target in _endpoint(live):
        return _labelled({names.ENDPOINT: live.pool.name})
    if any(pod["metadata"]["name"] == target for pod in live.pods):
        return lambda meta: meta["name"] == target
    known = ", ".join(dict.fromkeys([*_models(live), *_groups(live), *_endpoint(live)])) or "none yet"
    return fail([f"{live.title} has no model, group, cell or pod {target}; it has {known}, and a cell is GROUP/INDEX"])


def _labelled(labels: dict[str, str]) -> Selector:
    return lambda meta: labels.items() <= meta.get("labels", {}).items()


def _models(live: LivePool) -> list[str]:
    return list(live.model_of.values())


def _groups(live: LivePool) -> list[str]:
    return [*(live.blueprint.groups if live.blueprint else ()), *live.cells]


def _endpoint(live: LivePool) -> list[str]:
    return [entry.name for entry in live.status.endpoints if entry.ready is not None]
