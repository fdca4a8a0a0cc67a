"""Reading from the cluster, for the commands that look at one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import KIND, Json
from workerpool.api.status import PoolStatus
from workerpool.cli.output import fail, warn
from workerpool.controller.cache import resource
from workerpool.controller.status_reader import read_status
from workerpool.kube.client import Api, ApiError, connect
from workerpool.plan.checks import effective_spec
from workerpool.plan.core.observed import log_ends, parse
from workerpool.plan.core.observed.cells import Cells, by_group
from workerpool.plan.hash_migration import find_renames
from workerpool.specs.blueprint import Blueprint

T = TypeVar("T")
POLL_SECONDS = 1


@dataclass(frozen=True)
class LivePool:
    """A pool and its pods, as they were at `now` by the API server's clock."""

    body: Json
    pods: Sequence[Json]
    now: float

    @cached_property
    def pool(self) -> Pool:
        return resource(self.body).pool

    @property
    def title(self) -> str:
        return f"{self.pool.namespace}/{self.pool.name}"

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    @property
    def spec(self) -> Json:
        return dict(self.body.get("spec", {}))

    @cached_property
    def status(self) -> PoolStatus:
        return read_status(self.body.get("status", {}), self.now)[0]

    @cached_property
    def blueprint(self) -> Blueprint | None:
        """What the operator runs the pool by: the spec or, while that has a mistake, the last valid one."""
        return effective_spec(self.pool, self.spec, self.status).blueprint

    @cached_property
    def cells(self) -> Cells:
        workers = []
        for body in self.pods:
            with suppress(KeyError, ValueError):  # It has the label, but the operator did not make it.
                workers.append(parse.worker(body))
        if self.blueprint:
            renames = find_renames([self.blueprint], (), workers, self.status)
            workers = [renames.worker(worker) for worker in workers]
            workers = log_ends.with_log_ends(workers, self.blueprint.groups.values())
        return by_group(worker for worker in workers if worker.component != names.WEIGHTS)

    @cached_property
    def model_of(self) -> dict[str, str]:
        """The model of each group that has one, whether or not the group has pods."""
        written = {name: group.model for name, group in self.blueprint.groups.items()} if self.blueprint else {}
        running = {name: cell.leader.model for name, cells in self.cells.items() for cell in cells.values()}
        return {name: model for name, model in (written | running).items() if model}

    def releases(self, annotation: str) -> list[str]:
        """The canaries' releases that are listed in one of the pool's annotations."""
        listed = self.body["metadata"].get("annotations", {}).get(annotation, "")
        return [release.strip() for release in listed.split(",") if release.strip()]


async def read_pool(api: Api, namespace: str, name: str) -> LivePool:
    body, now = await api.get(KIND, namespace, name), api.server_time
    pods = await list_all(api, "Pod", namespace, f"{names.POOL}={name}")
    return LivePool(body, [pod for pod in pods if parse.owner(pod) == body["metadata"]["uid"]], now)


async def list_all(api: Api, kind: str, namespace: str, selector: str) -> list[Json]:
    return [body async for page in api.pages(kind, namespace, selector) for body in page["items"]]


async def persistently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeats a call for as long as the API server is away."""
    warned = False
    while True:
        try:
            return await call()
        except ApiError as error:
            if not error.transient:
                raise
            if not warned:
                warn(f"{error}; trying again")
            warned = True
            await asyncio.sleep(max(POLL_SECONDS, error.retry_after))


async def connected(context: str | None, use: Callable[[Api], Awaitable[T]]) -> T:
    api = await connect(context)
    try:
        return await use(api)
    finally:
        await api.close()


def with_api(context: str | None, use: Callable[[Api], Awaitable[T]]) -> T:
    try:
        return asyncio.run(connected(context, use))
    except BrokenPipeError:  # As after `| head`. Typer ends the command quietly.
        raise
    except (ApiError, OSError) as error:
        fail([str(error)])


def with_pool(context: str | None, namespace: str | None, name: str, use: Callable[[Api, LivePool], Awaitable[T]]) -> T:
    async def read_and_use(api: Api) -> T:
        return await use(api, await read_pool(api, namespace or api.namespace, name))

    return with_api(context, read_and_use)
