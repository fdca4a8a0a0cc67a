"""Samples a model's demand, and keeps the autoscaling policy's state for each of its groups."""

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

from workerpool.api.endpoint_table import Demand
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import Load
from workerpool.controller.handlers.base import Handler, PoolAccess
from workerpool.plan.autoscaling import policy
from workerpool.plan.autoscaling.indexes import least_to_lose_first
from workerpool.plan.autoscaling.load import CellLoad, LoadSample, part_of_queue, with_queued
from workerpool.plan.autoscaling.overload import Overload, next_overload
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
    queued: int
    arrivals: int  # since the last sample
    complete: bool
    reused_tokens: Mapping[str, float]  # by an engine's name


class MeasureDemandHandler(Handler[MeasureDemand]):
    handles = MeasureDemand
    prompt = False
    urgent = True  # A client may be waiting for its model to wake.

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._states: dict[str, policy.State] = {}
        self._overloads: dict[str, Overload] = {}
        self._revisions: dict[str, str | None] = {}  # that each group's state has learned from
        self._loads: dict[str, Load] = {}  # the last of each incarnation
        self._arrivals: dict[str, int] = {}  # the last count of each replica of the endpoint
        self._asleep = False

    async def run(self, request: MeasureDemand) -> Mapping[str, Recommendation]:
        endpoint, loads = await asyncio.gather(self._ask_endpoint(request.model), self._ask_engines(request))
        advice = {group.name: self._recommend(group, endpoint, loads) for group in request.groups}

        self._loads = loads
        self._states = {name: self._states[name] for name in advice}
        self._revisions = {group.name: group.revision for group in request.groups}
        self._asleep = not request.engines and not any(each.cells for each in advice.values())

        if not self._asleep:
            self.pause = SAMPLE_SECONDS
        elif endpoint.complete:
            self.pause = 0
        else:
            self.pause = ASLEEP_RETRY_SECONDS
        return advice

    async def _ask_endpoint(self, model: str) -> AtEndpoint:
        """While the model sleeps, the answer is held back until a request arrives."""
        traffic, complete = await self.access.endpoint.traffic(awaiting=model if self._asleep else None)
        in_flight = held = queued = arrivals = 0
        reused: dict[str, float] = {}
        counts = {}
        for replica, answer in traffic.items():
            demand = answer.demand.get(model, Demand())
            in_flight += demand.in_flight
            held += demand.held
            queued += demand.queued
            for engine, tokens in answer.reused_tokens.items():  # Each replica speaks for all.
                reused[engine] = max(tokens, reused.get(engine, 0))
            # A replica that is new here began at 0 or, after the operator's restart, at some unknown count.
            arrivals += max(0, demand.arrivals - self._arrivals.get(replica, demand.arrivals))
            counts[replica] = demand.arrivals

        if complete:  # Only then is a replica that did not answer known to be gone.
            self._arrivals.clear()
        self._arrivals.update(counts)
        return AtEndpoint(in_flight, held, queued, arrivals, complete, reused)

    async def _ask_engines(self, request: MeasureDemand) -> dict[str, Load]:
        """The load of each incarnation that answers."""
        answers = await asyncio.gather(*(self._read(leader, api) for leader, api in request.engines))
        loads = {}
        for (leader, _), load in zip(request.engines, answers, strict=True):
            if load:
                loads[leader.incarnation] = load
        return loads

    async def _read(self, leader: Worker, api: EngineApi) -> Load | None:
        try:
            async with asyncio.timeout(READING_SECONDS):
                return await self.access.metrics_of(leader, api).load()
        except (CallFailed, TimeoutError):
            return None

    def _recommend(self, group: GroupToSize, endpoint: AtEndpoint, loads: Mapping[str, Load]) -> Recommendation:
        cells = {}
        for leader in group.serving:
            if leader.incarnation in loads:
                cells[leader.cell] = self._cell_load(group, leader, loads[leader.incarnation])
        known = endpoint.complete and len(cells) == len(group.serving)

        outside: float = endpoint.held
        # A request that no engine is known to have is demand too, unless it may be between prefill and decode.
        if group.settings.role == "regular" or not group.serving:
            at_engines = sum(load.pending for load in loads.values())
            queued_at_cells = endpoint.queued if cells else 0
            outside = max(outside, endpoint.in_flight - at_engines - queued_at_cells)

        own = tuple(cells.values())
        queued = endpoint.queued * part_of_queue(own, len(loads), group.settings)
        sample = LoadSample(time.time(), with_queued(own, queued), group.starting, outside, endpoint.arrivals, known)
        state = policy.step(self._last_state(group), sample, group.settings)
        self._states[group.name] = state
        overload = next_overload(self._overloads.get(group.name, Overload()), sample, group.settings)
        self._overloads[group.name] = overload

        least_busy = []
        if state.cells < group.cells:
            reused = {leader.cell: endpoint.reused_tokens.get(leader.name, 0) for leader in group.serving}
            least_busy = least_to_lose_first(cells, reused)
        return Recommendation(
            state.cells, state.reason, state.capacity, known, tuple(least_busy), group.revision, overload.holds
        )

    def _last_state(self, group: GroupToSize) -> policy.State:
        state = self._states.get(group.name) or policy.State(group.cells, capacity=group.capacity)
        if self._revisions.get(group.name) not in (None, group.revision):
            return policy.without_learning(state)
        return state

    def _cell_load(self, group: GroupToSize, leader: Worker, load: Load) -> CellLoad:
        last = self._loads.get(leader.incarnation, load)
        if group.settings.role == "prefill":
            tokens = load.prompt_tokens - last.prompt_tokens
        else:
            tokens = load.generated_tokens - last.generated_tokens
        return CellLoad(load.running, load.waiting, max(0, tokens))
