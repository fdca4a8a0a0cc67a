"""Pushes the routing table to an endpoint's replicas, and reports what they say."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from pydantic import ValidationError
from yarl import URL

from workerpool.api import names
from workerpool.api.endpoint_table import PUSH_PATH, TRAFFIC_PATH, Receipt, Table, Traffic
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.controller.clients.calls import CallFailed, call
from workerpool.controller.context import OperatorContext
from workerpool.controller.object_writer import ObjectWriter
from workerpool.controller.secret_writer import SecretWriter
from workerpool.kube.backoff import Backoff
from workerpool.manifests import endpoint as manifests
from workerpool.plan.core.observed.replicas import Replica, replica
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.core.requests import EndpointState, SyncEndpoint


class EndpointClient:
    """The replicas are not in the operator's cache, which holds workers.

    They are listed when their Deployment's status changes and, less and less often, while one of them is in trouble.
    """

    def __init__(self, context: OperatorContext, pool: Pool) -> None:
        self._context, self._pool, self._secrets = context, pool, SecretWriter(ObjectWriter(context, pool))
        self._token = ""
        self._replicas: list[Replica] = []
        self._stopping: list[Replica] = []
        self._listed_for: Json | None = None  # the Deployment's status at the last list
        self._in_trouble, self._list_again_at, self._backoff = False, 0.0, Backoff(first_delay=1)

    async def sync(self, request: SyncEndpoint) -> EndpointState:
        assert request.table
        status = request.deployment_status
        if status != self._listed_for:
            self._backoff.reset()
        if status != self._listed_for or (self._in_trouble and time.monotonic() >= self._list_again_at):
            self._token = await self._secrets.token(manifests.push_token(self._pool))
            listed, self._listed_for = await self._list(), status
            self._replicas = [found for found in listed if not found.stopping]
            self._stopping = [found for found in listed if found.stopping]
            self._list_again_at = time.monotonic() + self._backoff.after()

        started = [found for found in self._replicas if found.started]
        answers = await asyncio.gather(*(self._push(found, request.table) for found in started))
        pushed = list(zip(started, answers, strict=True))
        receipts = [answer for found, answer in pushed if found.ready and isinstance(answer, Receipt)]
        failures = ((found.name, answer) for found, answer in pushed if found.ready and isinstance(answer, Unknown))
        unreachable_pod, failure = next(failures, ("", None))
        self._in_trouble = not len(receipts) == len(self._replicas) == status.get("replicas", 0)
        return EndpointState(
            table_version=request.table.version,
            deployment_status=status,
            lets_clients_in=all(receipt.keys != 0 for receipt in receipts) if receipts else None,
            problem=next((found.problem for found in self._replicas if found.problem), None),
            unreachable_pod=unreachable_pod,
            failure=failure,
            newest_version=max((receipt.version for receipt in receipts), default=0),
            without_keys=frozenset(_without_keys(pushed)),
            lets_anyone_in=any(receipt.keys is None for receipt in receipts),
        )

    async def traffic(self, awaiting: str | None = None) -> tuple[dict[str, Traffic], bool]:
        """Each ready replica's answer by its name, and whether that is all of them.

        With `awaiting`, replicas answer when that model has a request, and the first that has one speaks for all.
        Those that are stopping are then asked too, since a request that one of them holds must wake its model.
        """
        if awaiting and self._stopping:  # Nothing tells us when one has gone, and another pod may get its address.
            self._stopping = [found for found in await self._list() if found.stopping]
        ready = [found for found in self._replicas if found.ready]
        others = [found for found in self._stopping if awaiting and found.ip]
        asked = {asyncio.create_task(self._traffic(found, awaiting)): found for found in (*ready, *others)}
        answers, waiting = dict[str, Traffic](), set(asked)
        try:
            while waiting and not _has_request(awaiting, answers.values()):
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                answers |= {asked[task].name: answer for task in done if (answer := task.result())}
        finally:
            for task in waiting:
                task.cancel()
        return answers, bool(ready) and all(found.name in answers for found in ready)

    async def _traffic(self, target: Replica, awaiting: str | None) -> Traffic | None:
        query = {"awaiting": awaiting} if awaiting else {}
        url = URL.build(scheme="http", host=target.ip, port=manifests.ADMIN_PORT, path=TRAFFIC_PATH, query=query)
        try:
            headers = {"Authorization": f"Bearer {self._token}"}
            return Traffic.model_validate_json(await call(self._context.http, "GET", str(url), None, headers))
        except (CallFailed, ValidationError):  # A replica that stays out of reach is reported for the table.
            return None

    async def _list(self) -> list[Replica]:
        pages = self._context.api.pages("Pod", self._pool.namespace, f"{names.ENDPOINT}={self._pool.name}")
        pods = [pod async for page in pages for pod in page["items"] or ()]
        return [found for pod in pods if (found := replica(pod, manifests.name(self._pool), time.time()))]

    async def _push(self, target: Replica, table: Table) -> Receipt | Unknown:
        url = URL.build(scheme="http", host=target.ip, port=manifests.ADMIN_PORT, path=PUSH_PATH)
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            answer = await call(self._context.http, "PUT", str(url), table.model_dump(mode="json"), headers)
            return Receipt.model_validate_json(answer)
        except ValidationError:
            failure = CallFailed("unreadable", "it is not a receipt")
        except CallFailed as error:
            failure = error
        return failure.as_unknown("to the routing table")


def _without_keys(pushed: Iterable[tuple[Replica, Receipt | Unknown]]) -> Iterator[str]:
    for found, answer in pushed:
        if isinstance(answer, Unknown):
            continue
        for volume, count in ((manifests.CLIENT_KEYS, answer.keys), (manifests.ENGINE_KEYS, answer.engine_keys)):
            if count == 0 and volume in found.secrets:
                yield found.secrets[volume]


def _has_request(model: str | None, answers: Iterable[Traffic]) -> bool:
    return any(demand.in_flight for answer in answers for name, demand in answer.demand.items() if name == model)
