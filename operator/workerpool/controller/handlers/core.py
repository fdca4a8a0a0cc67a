"""The requests that any pool may make: to its routers, its endpoint, its draining engines and the API server."""

from dataclasses import replace

from workerpool.controller import nodes
from workerpool.controller.clients import engines, routers
from workerpool.controller.engine_keys import EngineKeys
from workerpool.controller.handlers.base import Handler, PoolAccess
from workerpool.kube.client import ApiError
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Node, Problem, Unknown
from workerpool.plan.core.requests import (
    AwaitIdle,
    CheckNode,
    DryRunPod,
    EndpointState,
    ListNodes,
    ReleaseGang,
    ReleasePod,
    RouterState,
    SyncEndpoint,
    SyncRouter,
)
from workerpool.specs.group import SecretRef

SECOND_CHANCE_ROUNDS = 60  # This often, a router is given the ready engines again that it has marked unhealthy.


class SyncRouterHandler(Handler[SyncRouter]):
    handles = SyncRouter
    pause = 0.5

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._engine_keys = EngineKeys(access.context.api, access.pool.namespace)
        self._rounds = 0

    async def run(self, request: SyncRouter) -> RouterState | Unknown:
        self._rounds += 1
        key = None
        if request.key:
            try:
                key = await self.access.secrets.get(SecretRef(request.key))
            except ApiError as error:
                if not error.object_missing:
                    raise
                return Unknown(f"has lost its key, the Secret {request.key}, and must be deleted", refused=True)

        request = replace(request, engines=await self._engine_keys.fill_in(request.engines))
        revive = self._rounds % SECOND_CHANCE_ROUNDS == 0
        pool_key = await self.access.pool_key(request.guarded)
        state = await routers.sync(self.access.context.http, request, key, revive, pool_key)
        if isinstance(state, Unknown) and state.refused:  # The key may have been replaced.
            self.access.secrets.forget()
        return state


class SyncEndpointHandler(Handler[SyncEndpoint]):
    handles = SyncEndpoint
    pause = 2

    async def run(self, request: SyncEndpoint) -> EndpointState:
        return await self.access.endpoint.sync(request)


class AwaitIdleHandler(Handler[AwaitIdle]):
    handles = AwaitIdle
    pause = 0.3

    async def run(self, request: AwaitIdle) -> bool | Unknown:
        key = await self.access.key(request.key_secret)
        return await engines.is_idle(self.access.context.http, request, key)


class DryRunPodHandler(Handler[DryRunPod]):
    handles = DryRunPod
    pause = 10
    _accepted = False  # A pod that was accepted once is not tried again.

    async def run(self, request: DryRunPod) -> tuple[Problem, ...]:
        if self._accepted:
            return ()
        problem = await self._objection(request)
        if problem:
            return (problem,)
        self._accepted = True
        return ()

    async def _objection(self, request: DryRunPod) -> Problem | None:
        """The name is expected to be taken, and the quota to be full, by the cell that is to be replaced."""
        try:
            await self.access.context.api.create(request.pod, dryRun="All")
        except ApiError as error:
            problem = parse.refusal(error.code, error.message)
            if not problem and error.code != 409:
                raise
            if not parse.is_quota_in_use(error.message):
                return problem
        return None


class ListNodesHandler(Handler[ListNodes]):
    handles = ListNodes
    pause = 10

    async def run(self, request: ListNodes) -> tuple[Node, ...]:
        return await self.access.context.node_lister.list_nodes()


class CheckNodeHandler(Handler[CheckNode]):
    handles = CheckNode
    pause = 5

    async def run(self, request: CheckNode) -> bool:
        return await nodes.is_dead(self.access.context.api, request.name)


class ReleasePodHandler(Handler[ReleasePod]):
    handles = ReleasePod
    pause = 5

    async def run(self, request: ReleasePod) -> None:
        api, namespace = self.access.context.api, self.access.pool.namespace
        try:
            meta = (await api.get("Pod", namespace, request.name))["metadata"]
            finalizers = meta.get("finalizers", [])
            if meta["uid"] != request.uid or request.finalizer not in finalizers:
                return
            kept = [name for name in finalizers if name != request.finalizer]
            patch = {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": kept}}
            await api.call("PATCH", "Pod", namespace, request.name, patch)
        except ApiError as error:
            if error.code not in (404, 409):  # It has gone, or has changed and is read again.
                raise


class ReleaseGangHandler(Handler[ReleaseGang]):
    handles = ReleaseGang
    pause = 5

    async def run(self, request: ReleaseGang) -> None:
        for kind in request.kinds:
            try:
                await self.access.context.api.delete(kind, self.access.pool.namespace, request.cell_id, None)
            except ApiError as error:
                if error.code != 404:  # A cluster may serve only some versions of a kind.
                    raise
