"""Samples a model's demand, and keeps the autoscaling policy's state for each of its groups."""

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

from workerpool.api.endpoint_table import Demand
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import Load
from workerpool.controller.observers.base import Observer, PoolAccess
from workerpool.plan.autoscaling import policy
from workerpool.plan.autoscaling.requests import GroupToSize, MeasureDemand, Recommendation
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.specs.engine_api import EngineApi

SAMPLE_SECONDS = 1
ASLEEP_RETRY_SECONDS = 0.25  # Between two polls a request would go unnoticed, so a failed one is soon repeated.
READING_SECONDS = 3  # One slow engine must not hold up the sample of all.


class AtEndpoint(NamedTuple):
    """A model's requests at all replicas together."""

    in_flight: int
    held: int
    arrivals: int  # since the last sample
    complete: bool


class DemandMeter(Observer):
    prompt = False

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._states: dict[str, policy.State] = {}
        self._revisions: dict[str, str | None] = {}  # that each group's state has learned from
        self._loads: dict[str, Load] = {}  # the last of each incarnation
        self._arrivals: dict[str, int] = {}  # the last count of each replica of the endpoint
        self._asleep = False

    async def run(self, request: MeasureDemand) -> Mapping[str, Recommendation]:
        endpoint, loads = await asyncio.gather(self._ask_endpoint(request.model), self._ask_engines(request))
        advice = {group.name: self._recommend(group, endpoint, loads) for group in request.groups}
        self._loads, self._states = loads, {name: self._states[name] for name in advice}
        self._revisions = {group.name: group.revision for group in request.groups}
        self._asleep = not request.engines and not any(each.cells for each in advice.values())
        self.pause = (0 if endpoint.complete else ASLEEP_RETRY_SECONDS) if self._asleep else SAMPLE_SECONDS
        return advice

    async def _ask_endpoint(self, model: str) -> AtEndpoint:
        """While the model sleeps, the answer is held back until a request arrives."""
        traffic, complete = await self.access.endpoint.traffic(awaiting=model if self._asleep else None)
        demands = {replica: answer.demand.get(model, Demand()) for replica, answer in traffic.items()}
        counts = {replica: demand.arrivals for replica, demand in demands.items()}
        # A replica that is new here began at 0 or, after the operator's restart, at some unknown count.
        arrivals = sum(max(0, count - self._arrivals.get(replica, count)) for replica, count in counts.items())
        self._arrivals = counts if complete else self._arrivals | counts
        in_flight, held = sum(d.in_flight for d in demands.values()), sum(d.held for d in demands.values())
        return AtEndpoint(in_flight, held, arrivals, complete)

    async def _ask_engines(self, request: MeasureDemand) -> dict[str, Load]:
        loads = await asyncio.gather(*(self._read(leader, api) for leader, api in request.engines))
        return {leader.incarnation: load for (leader, _), load in zip(request.engines, loads, strict=True) if load}

    async def _read(self, leader: Worker, api: EngineApi) -> Load | None:
        try:
            async with asyncio.timeout(READING_SECONDS):
                return await self.access.metrics_of(leader, api).load()
        except (CallFailed, TimeoutError):
            return None

    def _recommend(self, group: GroupToSize, endpoint: AtEndpoint, loads: Mapping[str, Load]) -> Recommendation:
        answered = (leader for leader in group.serving if leader.incarnation in loads)
        cells = {leader.cell: self._cell(group, leader, loads[leader.incarnation]) for leader in answered}
        known = endpoint.complete and len(cells) == len(group.serving)
        outside: float = endpoint.held
        # A request that no engine is known to have is demand too, unless it may be between prefill and decode.
        if group.settings.role == "regular" or not group.serving:
            outside = max(outside, endpoint.in_flight - sum(load.pending for load in loads.values()))
        sample = policy.Sample(time.time(), tuple(cells.values()), group.starting, outside, endpoint.arrivals, known)
        last = self._states.get(group.name) or policy.State(group.cells, capacity=group.capacity)
        if self._revisions.get(group.name) not in (None, group.revision):
            last = policy.without_learning(last)
        self._states[group.name] = state = policy.step(last, sample, group.settings)
        by_load = sorted(cells, key=lambda index: (cells[index].running + cells[index].waiting, -index))
        least_busy = tuple(by_load) if state.cells < group.cells else ()
        return Recommendation(state.cells, state.reason, state.capacity, known, least_busy, group.revision)

    def _cell(self, group: GroupToSize, leader: Worker, load: Load) -> policy.CellLoad:
        last = self._loads.get(leader.incarnation, load)
        prompt, generated = load.prompt_tokens - last.prompt_tokens, load.generated_tokens - last.generated_tokens
        tokens = prompt if group.settings.role == "prefill" else generated
        return policy.CellLoad(load.running, load.waiting, max(0, tokens))
