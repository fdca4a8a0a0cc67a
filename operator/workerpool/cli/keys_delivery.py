"""Brings a change of keys to the endpoint's replicas, and asks each, as a client would, whether it has it."""

import asyncio
import secrets
from collections.abc import Sequence
from enum import Enum

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.cli import replicas
from workerpool.cli.cluster import POLL_SECONDS, persistently
from workerpool.cli.keys_secret import FIELD_MANAGER
from workerpool.cli.output import fail
from workerpool.cli.replicas import Replica
from workerpool.cli.wait import TIMED_OUT
from workerpool.kube.client import Api, ApiError, failure

CHANGED = f"{names.PREFIX}keys-changed"


class Answer(Enum):
    ACCEPTS = "accepts"
    REFUSES = "refuses"


async def confirm(api: Api, pool: Pool, keys: Sequence[str], wanted: Answer, timeout: float) -> list[Replica]:
    """Returns the replicas once they give the wanted answer to each of the keys."""
    lagging = ["the replicas have not answered"]
    woken: set[Replica] = set()

    async def visit(replica: Replica) -> str | None:
        if replica.stopping:  # Its kubelet updates no volume any more, and the Service sends it nobody.
            return None
        if replica not in woken:
            await _wake_kubelet(api, replica)
            woken.add(replica)
        if not replica.running:
            return None

        answers = await asyncio.gather(*(_ask(api, replica, key) for key in keys))
        reason = why_awaited(replica, answers, wanted)
        if reason:
            woken.discard(replica)  # The kubelet may have heard of the annotation before it heard of the Secret.
        return reason

    async def visit_all() -> tuple[list[Replica], list[str]]:
        found = await replicas.of_pool(api, pool)
        reasons = await asyncio.gather(*map(visit, found))
        return found, [reason for reason in reasons if reason]

    try:
        async with asyncio.timeout(timeout or None):
            while True:
                found, lagging = await persistently(visit_all)
                if not lagging:
                    return found
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        fail([f"the Secret is changed, but after {timeout:g} s:", *(f"  {reason}" for reason in lagging)], TIMED_OUT)


def why_awaited(replica: Replica, answers: Sequence[Answer | ApiError], wanted: Answer) -> str | None:
    for answer in answers:
        if isinstance(answer, Answer) and answer != wanted:
            return f"{replica.name} still {answer.value} the key"
        # One that is not ready refuses no client, but it could come back with a key that was revoked.
        if isinstance(answer, ApiError) and (replica.ready or wanted == Answer.REFUSES):
            return f"{replica.name} is unknown: {answer}"
    return None


def answer_of(status: int, body: bytes) -> Answer | ApiError:
    """The API server has a 401 of its own, which says nothing about the key."""
    if status == 200 and b'"data"' in body:
        return Answer.ACCEPTS
    if status == 401 and b'"invalid_api_key"' in body:
        return Answer.REFUSES
    return failure(status, body)


async def _ask(api: Api, replica: Replica, key: str) -> Answer | ApiError:
    if not key.isprintable():
        return ApiError(0, "the key has characters that this command cannot send")
    try:
        status, body = await replicas.get(api, replica, names.HTTP_SERVICE_PORT, "/v1/models", {"X-Api-Key": key})
    except ApiError as error:
        return error
    if status == 403:
        raise failure(status, body)
    return answer_of(status, body)


async def _wake_kubelet(api: Api, replica: Replica) -> None:
    """A kubelet refreshes a pod's volumes whenever the pod changes, and otherwise about once a minute."""
    patch = {"metadata": {"annotations": {CHANGED: secrets.token_hex(4)}}}
    try:
        await api.call("PATCH", "Pod", replica.namespace, replica.name, patch, fieldManager=FIELD_MANAGER)
    except ApiError as error:
        if not error.object_missing:
            raise
