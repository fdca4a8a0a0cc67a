"""`workerpool keys`: edits the Secret and asks the replicas itself, so it needs no operator."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from workerpool.cli import keys_delivery, keys_secret
from workerpool.cli.cluster import POLL_SECONDS, LivePool, read_pool
from workerpool.cli.keys_delivery import Answer
from workerpool.cli.keys_secret import KeysSecret, id_of
from workerpool.cli.output import columns, fail, print_json, say, warn
from workerpool.cli.replicas import Replica
from workerpool.kube.client import Api, ApiError
from workerpool.plan.core import reasons

STALL_SECONDS = 30


@dataclass(frozen=True)
class Wanted:
    client: str
    secret: str | None
    timeout: float
    as_json: bool


async def add(api: Api, live: LivePool, wanted: Wanted) -> None:
    before = await _read(api, live, wanted.secret)
    _refuse_if_controlled(before)
    key = keys_secret.new_key()
    await keys_secret.edit(api, before, wanted.client, lambda keys: keys if key in keys else [*keys, key])

    # It is printed before the wait, which may be interrupted.
    if wanted.as_json:
        print_json({"client": wanted.client, "id": id_of(key), "key": key})
    else:
        say(key)
    warn(f"{live.title}: added the key {id_of(key)} of {wanted.client}")
    await _deliver(api, live, before, [key], Answer.ACCEPTS, wanted.timeout)
    if not before.clients and before.name == _in_use(live):
        await _outlast_stall(api, live)


async def revoke(api: Api, live: LivePool, wanted: Wanted, key_id: str | None, keep_newest: bool) -> None:
    before = await _read(api, live, wanted.secret)
    _refuse_if_controlled(before)
    revoked = chosen(before, wanted.client, key_id, keep_newest)
    after = await keys_secret.edit(api, before, wanted.client, lambda keys: [k for k in keys if k not in revoked])

    ids = [id_of(key) for key in revoked]
    if wanted.as_json:
        print_json({"client": wanted.client, "ids": ids})
    else:
        say(f"{live.title}: revoked {', '.join(ids) or 'no key'} of {wanted.client}")
    if not after.clients:
        warn(f"the Secret {after.name} has no key left, so nobody gets in with it")
    await _confirm_revoked(api, live, after, revoked, wanted.timeout)


async def show(api: Api, live: LivePool, secret_name: str | None, as_json: bool) -> None:
    secret = await _read(api, live, secret_name)
    ids = {client: [id_of(key) for key in keys] for client, keys in secret.clients.items()}
    if as_json:
        print_json([{"client": client, "ids": ids[client]} for client in ids])
    elif ids:
        say(columns([("CLIENT", "IDS, OLDEST FIRST"), *((client, " ".join(ids[client])) for client in ids)], names=2))
    else:
        warn(f"the Secret {secret.name} {'has no key' if secret.body else 'does not exist'}")


def chosen(secret: KeysSecret, client: str, key_id: str | None, keep_newest: bool) -> list[str]:
    keys = secret.clients.get(client)
    if not keys:
        fail([f"the Secret {secret.name} has no client {client}; it has {', '.join(secret.clients) or 'none'}"])
    if keep_newest:
        return [key for key in keys if key != keys[-1]]
    if not key_id:
        return keys

    matching = [key for key in keys if id_of(key) == key_id]
    if not matching:
        fail([f"{client} has no key {key_id}; it has {', '.join(map(id_of, keys))}"])
    return matching


def _in_use(live: LivePool) -> str | None:
    name: str | None = (live.spec.get("endpoint") or {}).get("keysSecret")
    return name


async def _read(api: Api, live: LivePool, given: str | None) -> KeysSecret:
    name = given or _in_use(live)
    if not name:
        fix = f"set spec.endpoint.keysSecret, or pass --secret {live.pool.name}-keys to hand out keys before you do"
        fail([f"{live.title} asks for no key; {fix}"])
    return await keys_secret.read(api, live.pool.namespace, name)


def _refuse_if_controlled(secret: KeysSecret) -> None:
    if secret.controller:
        fail([f"the Secret {secret.name} is written by {secret.controller}, which would undo this; edit its source"])


async def _deliver(
    api: Api, live: LivePool, secret: KeysSecret, keys: Sequence[str], answer: Answer, timeout: float
) -> None:
    if secret.name != _in_use(live):
        warn(f"this takes effect once spec.endpoint.keysSecret is {secret.name}")
        return
    try:
        found = await keys_delivery.confirm(api, live.pool, keys, answer, timeout)
    except ApiError as error:
        fail([f"the Secret is changed, but the replicas cannot be asked and may take 90 s to follow: {error}"])
    _report(found, answer)


async def _confirm_revoked(api: Api, live: LivePool, after: KeysSecret, revoked: Sequence[str], timeout: float) -> None:
    holder_of = {key: client for client, keys in after.clients.items() for key in keys}
    gone = [key for key in revoked if key not in holder_of]
    if gone:
        await _deliver(api, live, after, gone, Answer.REFUSES, timeout)
    shared = [key for key in revoked if key in holder_of]
    if shared:
        fail(f"the key {id_of(key)} still works, since {holder_of[key]} has it too; revoke it there" for key in shared)


def _report(found: Sequence[Replica], answer: Answer) -> None:
    if any(replica.running and not replica.stopping for replica in found):
        warn(f"every replica that serves now {answer.value} it")
    else:
        warn("no replica runs yet; each reads the Secret as it starts")
    for replica in found:
        if replica.stopping and answer == Answer.REFUSES:
            warn(f"{replica.name} has left the Service, and keeps its old keys until its last request has ended")


async def _outlast_stall(api: Api, live: LivePool) -> None:
    """A pool without keys is stalled, and a `workerpool wait` that came before the operator noticed would fail."""
    with suppress(TimeoutError, ApiError):
        async with asyncio.timeout(STALL_SECONDS):
            while True:
                live = await read_pool(api, live.pool.namespace, live.pool.name)
                stalled = live.status.condition("Stalled")
                if not stalled or stalled.reason != reasons.ENDPOINT_HAS_NO_KEYS:
                    return
                await asyncio.sleep(POLL_SECONDS)
