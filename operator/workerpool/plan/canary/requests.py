"""What a canary asks of the endpoint."""

from dataclasses import dataclass

from workerpool.api.endpoint_table import Comparison
from workerpool.plan.core.observed.snapshot import Request


@dataclass(frozen=True)
class ReadComparison(Request[Comparison]):
    """Adds up what the endpoint's replicas have counted for a canary and for its stable revision."""

    release: str
