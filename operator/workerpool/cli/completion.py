"""The names that a shell offers for an argument. Every command loads this, so the client is imported only for a Tab."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from workerpool.api.schema import KIND

if TYPE_CHECKING:
    from workerpool.cli.cluster import LivePool
    from workerpool.kube.client import Api

PATIENCE_SECONDS = 5


def pools(ctx: typer.Context) -> list[str]:
    return _ask(ctx, lambda api: _of_every_pool(api, ctx.params.get("namespace") or api.namespace, "name"))


def namespaces(ctx: typer.Context) -> list[str]:
    return _ask(ctx, lambda api: _of_every_pool(api, None, "namespace"))


def models(ctx: typer.Context) -> list[str]:
    return _of_the_pool(ctx, lambda live: (canary.model for canary in live.status.canaries or ()))


def targets(ctx: typer.Context) -> list[str]:
    from workerpool.cli.targets import choices

    return _of_the_pool(ctx, choices)


def contexts() -> list[str]:
    from kubernetes.aio import config

    with suppress(config.ConfigException):
        return [context["name"] for context in config.list_kube_config_contexts()[0]]
    return []


async def _of_every_pool(api: "Api", namespace: str | None, field: str) -> list[str]:
    return [body["metadata"][field] async for page in api.pages(KIND, namespace) for body in page["items"]]


def _of_the_pool(ctx: typer.Context, names: Callable[["LivePool"], Iterable[str]]) -> list[str]:
    from workerpool.cli.cluster import read_pool

    async def read(api: "Api") -> Iterable[str]:
        return names(await read_pool(api, ctx.params.get("namespace") or api.namespace, ctx.params["pool"]))

    return _ask(ctx, read) if ctx.params.get("pool") else []


def _ask(ctx: typer.Context, question: Callable[["Api"], Awaitable[Iterable[str]]]) -> list[str]:
    """An error would be printed into the line that is being typed, so there is none."""
    from workerpool.cli.cluster import connected
    from workerpool.kube.client import ApiError

    with suppress(ApiError, OSError):
        answer = asyncio.wait_for(connected(ctx.params.get("context"), question), PATIENCE_SECONDS)
        return sorted(set(asyncio.run(answer)))
    return []
