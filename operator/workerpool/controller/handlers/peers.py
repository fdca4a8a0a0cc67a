"""Gives a starting pod's `weights` container its peers, each with a key that is good for that peer alone."""

from collections.abc import Sequence

from workerpool.api.downloads import Peer, Peers, peer_key
from workerpool.controller.clients import weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.handlers.base import Handler, PoolAccess
from workerpool.controller.secret_values import SecretValues
from workerpool.plan.weights.requests import PeerPod, TellPeers

UNTIL_HEARD_SECONDS, AGAIN_SECONDS = 0.25, 2


class TellPeersHandler(Handler[TellPeers]):
    handles = TellPeers

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        # No pod tells this pool when another's token has changed, so those are read anew for each start.
        self._of_other_pools = SecretValues(access.context.api, access.pool.namespace)

    async def run(self, request: TellPeers) -> None:
        """A container that is told nothing goes on by itself, so a failure is not reported."""
        peers = Peers(await self._with_keys(request.weights, request), await self._with_keys(request.compiled, request))
        token = await self.access.secrets.if_present(request.token)
        self.pause = AGAIN_SECONDS
        try:
            await weights.tell_peers(self.access.context.http, request.url, token, peers)
        except CallFailed as failure:
            if failure.cause == "not listening":
                self.pause = UNTIL_HEARD_SECONDS

    async def _with_keys(self, pods: Sequence[PeerPod], request: TellPeers) -> tuple[Peer, ...]:
        peers = []
        for pod in pods:
            secrets = self.access.secrets if pod.token == request.token else self._of_other_pools
            token = await secrets.if_present(pod.token)
            if token:
                peers.append(Peer(pod.url, peer_key(token, pod.uid), pod.complete))
        return tuple(peers)
