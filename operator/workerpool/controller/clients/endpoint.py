"""Pushes the routing table to an endpoint's replicas, and reports what they say."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from pydantic import ValidationError
from yarl import URL

from workerpool.api import names
from workerpool.api.endpoint_table import PUSH_PATH, TRAFFIC_PATH, Receipt, Traffic
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.controller.clients.calls import CallFailed, call
from workerpool.controller.context import OperatorContext
from workerpool.controller.object_writer import ObjectWriter
from workerpool.controller.secret_writer import SecretWriter
from workerpool.kube.backoff import Backoff
from workerpool.manifests import endpoint as manifests
from workerpool.manifests import guard
from workerpool.plan.core.observed.replicas import Replica, replica
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.plan.core.requests import EndpointState, SyncEndpoint

STOPPING_SECONDS = 2  # A replica that stops may have gone, and must not hold up the next push to the others.


class EndpointClient:
    """The replicas are not in the operator's cache, which holds workers.

    They are listed when their Deployment's status changes and, less and less often, while one of them is in trouble.
    """

    def __init__(self, context: OperatorContext, pool: Pool) -> None:
        self._context = context
        self._pool = pool
        self._secrets = SecretWriter(ObjectWriter(context, pool))
        self._token = ""
        self._replicas: list[Replica] = []
        self._stopping: list[Replica] = []
        self._listed_for: Json | None = None  # the Deployment's status at the last list
        self._in_trouble = False
        self._list_again_at = 0.0
        self._listed_at = 0.0
        self._backoff = Backoff(first_delay=1)

    async def sync(self, request: SyncEndpoint) -> EndpointState:
        assert request.table
        status = request.deployment_status
        await self._list_if_due(status)

        started = [found for found in self._replicas if found.started]
        body = request.table.model_dump(mode="json")
        pushes = asyncio.gather(*(self._push(found, body) for found in started))
        answers, stopping_took_it = await asyncio.gather(pushes, self._push_to_stopping(body))

        receipts: list[Receipt] = []  # of the ready replicas
        without_keys: set[str] = set()
        unreachable_pod = ""
        failure = None
        for found, answer in zip(started, answers, strict=True):
            if isinstance(answer, Receipt):
                without_keys.update(_secrets_without_keys(found, answer))
                if found.ready:
                    receipts.append(answer)
            elif found.ready and not failure:
                unreachable_pod = found.name
                failure = answer.as_unknown("to the routing table")

        all_took_it = len(receipts) == len(self._replicas) == status.get("replicas", 0)
        self._in_trouble = not all_took_it
        key_counts = [receipt.keys for receipt in receipts]
        return EndpointState(
            table=request.table,
            deployment_status=status,
            lets_clients_in=0 not in key_counts if receipts else None,
            problem=self._first_problem(),
            unreachable_pod=unreachable_pod,
            failure=failure,
            newest_version=max((receipt.version for receipt in receipts), default=0),
            without_keys=frozenset(without_keys),
            lets_anyone_in=None in key_counts,
            stopping_took_it=stopping_took_it,
            clients_without_keys=frozenset(name for receipt in receipts for name in receipt.clients_without_keys),
        )

    async def _list_if_due(self, deployment_status: Json) -> None:
        if deployment_status != self._listed_for:
            self._backoff.reset()
        elif not self._is_list_due():
            return

        self._token = await self._secrets.token(manifests.push_token(self._pool))
        await self._secrets.ensure(guard.key(self._pool))
        listed = await self._list()
        self._listed_for = deployment_status
        self._listed_at = time.monotonic()
        self._replicas = [found for found in listed if not found.stopping]
        self._stopping = [found for found in listed if found.stopping]
        self._list_again_at = time.monotonic() + self._backoff.after()

    def _is_list_due(self) -> bool:
        """Nothing tells us when a replica that was stopping has gone, and another pod may get its address."""
        now = time.monotonic()
        if self._stopping and now >= self._listed_at + STOPPING_SECONDS:
            return True
        return self._in_trouble and now >= self._list_again_at

    def _first_problem(self) -> Problem | None:
        for found in self._replicas:
            if found.problem:
                return found.problem
        return None

    async def traffic(self, awaiting: str | None = None) -> tuple[dict[str, Traffic], bool]:
        """Each ready replica's answer by its name, and whether that is all of them.

        With `awaiting`, replicas answer when that model has a request, and the first that has one speaks for all.
        Those that are stopping are then asked too, since a request that one of them holds must wake its model.
        """
        stopping = []
        if awaiting and self._stopping:  # Nothing tells us when one has gone, and another pod may get its address.
            self._stopping = [found for found in await self._list() if found.stopping]
            stopping = [found for found in self._stopping if found.ip]
        ready = [found for found in self._replicas if found.ready]

        answers = await self._collect_traffic([*ready, *stopping], awaiting)
        complete = bool(ready) and all(found.name in answers for found in ready)
        return answers, complete

    async def _collect_traffic(self, replicas: list[Replica], awaiting: str | None) -> dict[str, Traffic]:
        """Waits until all have answered or failed, or one has a request for the awaited model."""
        asked = {asyncio.create_task(self._traffic(found, awaiting)): found for found in replicas}
        waiting = set(asked)
        answers: dict[str, Traffic] = {}
        try:
            while waiting and not _has_request(awaiting, answers.values()):
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if answer := task.result():
                        answers[asked[task].name] = answer
        finally:
            for task in waiting:
                task.cancel()
        return answers

    async def _traffic(self, target: Replica, awaiting: str | None) -> Traffic | None:
        query = {"awaiting": awaiting} if awaiting else {}
        url = URL.build(scheme="http", host=target.ip, port=manifests.ADMIN_PORT, path=TRAFFIC_PATH, query=query)
        try:
            headers = {"Authorization": f"Bearer {self._token}"}
            return Traffic.model_validate_json(await call(self._context.http, "GET", str(url), None, headers))
        except (CallFailed, ValidationError):  # A replica that stays out of reach is reported for the table.
            return None

    async def _list(self) -> list[Replica]:
        replicas = []
        selector = f"{names.ENDPOINT}={self._pool.name}"
        async for page in self._context.api.pages("Pod", self._pool.namespace, selector):
            for pod in page["items"] or ():
                if found := replica(pod, manifests.name(self._pool), time.time()):
                    replicas.append(found)
        return replicas

    async def _push_to_stopping(self, table: Json) -> bool:
        """They still have requests that wait for an engine. Returns whether none can have an older table."""
        try:
            async with asyncio.timeout(STOPPING_SECONDS):
                answers = await asyncio.gather(*(self._push(found, table) for found in self._stopping if found.ip))
        except TimeoutError:
            return False
        return all(isinstance(answer, Receipt) or answer.cause == "not listening" for answer in answers)

    async def _push(self, target: Replica, table: Json) -> Receipt | CallFailed:
        url = URL.build(scheme="http", host=target.ip, port=manifests.ADMIN_PORT, path=PUSH_PATH)
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            answer = await call(self._context.http, "PUT", str(url), table, headers)
            return Receipt.model_validate_json(answer)
        except ValidationError:
            return CallFailed("unreadable", "it is not a receipt")
        except CallFailed as failure:
            return failure


def _secrets_without_keys(found: Replica, receipt: Receipt) -> Iterator[str]:
    key_counts = {manifests.CLIENT_KEYS: receipt.keys, manifests.ENGINE_KEYS: receipt.engine_keys}
    for volume, count in key_counts.items():
        if count == 0 and volume in found.secrets:
            yield found.secrets[volume]


def _has_request(model: str | None, answers: Iterable[Traffic]) -> bool:
    if not model:
        return False
    return any(answer.demand[model].in_flight for answer in answers if model in answer.demand)
