"""What this feature asks for in the background."""

from dataclasses import dataclass

from workerpool.plan.core.observed.snapshot import Request


@dataclass(frozen=True)
class FindOtherNetworkPolicies(Request[bool]):
    """Reports whether the pool's namespace has a NetworkPolicy for ingress that no pool made."""
