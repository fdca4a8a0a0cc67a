"""Looks for the NetworkPolicies of a pool's namespace, which the cache does not hold."""

from workerpool.api import names
from workerpool.controller.handlers.base import Handler
from workerpool.manifests.network_policy import KIND
from workerpool.plan.access.requests import FindOtherNetworkPolicies


class FindOtherNetworkPoliciesHandler(Handler[FindOtherNetworkPolicies]):
    handles = FindOtherNetworkPolicies
    pause = 10

    async def run(self, request: FindOtherNetworkPolicies) -> bool:
        async for page in self.access.context.api.pages(KIND, self.access.pool.namespace, f"!{names.POOL}"):
            if any("Ingress" in policy["spec"]["policyTypes"] for policy in page["items"] or ()):
                return True
        return False
