"""`workerpool diff`: which cells an edit would restart, why, and at what cost."""

from collections.abc import Iterator, Sequence

from workerpool.api.status import PoolStatus
from workerpool.cli import history
from workerpool.cli.cluster import LivePool, read_pool
from workerpool.cli.output import print_json, say, warn
from workerpool.kube.client import Api, ApiError
from workerpool.plan.checks import worker_specs
from workerpool.plan.core.change import Change
from workerpool.plan.core.history import Revision
from workerpool.plan.diff import changes
from workerpool.specs.blueprint import Blueprint


async def show(api: Api, blueprints: Sequence[Blueprint], as_json: bool) -> None:
    compared = [(blueprint.pool, await _with_the_cluster(api, blueprint)) for blueprint in blueprints]
    if as_json:
        print_json(
            [
                {"name": pool.name, "namespace": pool.namespace, "changes": [change._asdict() for change in found]}
                for pool, found in compared
            ]
        )
        return
    for pool, found in compared:
        say("\n".join([f"{pool.namespace}/{pool.name}", *lines(found)]))


def compare(live: LivePool, edited: Blueprint, revisions: Sequence[Revision] = ()) -> list[Change]:
    running = live.blueprint
    if running and "replicas" not in edited.spec.model_fields_set:  # Applying leaves what an autoscaler has set.
        edited = worker_specs(edited.pool, edited.spec.model_copy(update={"replicas": running.spec.replicas}))
    return list(changes(running, edited, live.cells, live.status, revisions))


def lines(found: Sequence[Change]) -> Iterator[str]:
    for change in found:
        cells = f" {'cells' if len(change.cells) > 1 else 'cell'} {change.span}" if change.cells else ""
        yield f"  {change.group}: {change.action}{cells}{f' ({change.why})' if change.why else ''}"
    if not found:
        yield "  no cell changes"


async def _revisions(api: Api, live: LivePool, edited: Blueprint) -> list[Revision]:
    """They tell whether the edit returns to engines that have served, which get no canary."""
    if not any(model.canary for model in edited.spec.models):
        return []
    try:
        return await history.read(api, live)
    except ApiError as error:
        if error.code != 403:
            raise
        warn(f"warning: engines that have served before get no canary, and that cannot be checked: {error}")
        return []


async def _with_the_cluster(api: Api, edited: Blueprint) -> list[Change]:
    try:
        live = await read_pool(api, edited.pool.namespace, edited.pool.name)
        return compare(live, edited, await _revisions(api, live, edited))
    except ApiError as error:
        if error.code != 404:
            raise
    return list(changes(None, edited, {}, PoolStatus()))
