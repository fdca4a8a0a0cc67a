"""Adds up what the endpoint's replicas have counted for a canary."""

from workerpool.api.endpoint_table import Comparison
from workerpool.controller.handlers.base import Handler
from workerpool.plan.canary import comparison
from workerpool.plan.canary.requests import ReadComparison


class ReadComparisonHandler(Handler[ReadComparison]):
    handles = ReadComparison
    pause = 1

    async def run(self, request: ReadComparison) -> Comparison:
        traffic, _ = await self.access.endpoint.traffic()
        counted = []
        for answer in traffic.values():
            if request.release in answer.comparisons:
                counted.append(answer.comparisons[request.release])
        return comparison.add(counted)
