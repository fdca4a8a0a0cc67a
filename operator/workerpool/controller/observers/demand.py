"""Samples a model's demand, and keeps the autoscaling policy's state for each of its groups."""

import asyncio
import time
from collections.abc import Mapping

from workerpool.api.endpoint_table import Demand
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import Load
from workerpool.controller.observers.base import Observer, PoolAccess
from workerpool.plan.autoscaling import policy
from workerpool.plan.observed.snapshot import Worker
from workerpool.plan.requests import GroupToSize, MeasureDemand, Recommendation
from workerpool.specs.engine_api import EngineApi

SAMPLE_SECONDS = 1
READING_SECONDS = 3  # One slow engine must not hold up the sample of all.


class DemandMeter(Observer):
    prompt = False

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._states: dict[str, policy.State] = {}
        self._loads: dict[str, Load] = {}  # the last of each incarnation
        self._demands: dict[str, Demand] = {}  # the last at each replica of the endpoint
        self._asleep = False

    async def run(self, request: MeasureDemand) -> Mapping[str, Recommendation]:
        """While the model sleeps, the endpoint's answer is held back until a request arrives."""
        (traffic, complete), *read = await asyncio.gather(
            self.access.endpoint.traffic(awaiting=request.model if self._asleep else None),
            asyncio.gather(*(self._read(leader, api) for leader, api in request.engines)),
        )
        demands = {replica: answer.demand.get(request.model, Demand()) for replica, answer in traffic.items()}
        loads = {leader.incarnation: load for (leader, _), load in zip(request.engines, read[0], strict=True) if load}
        # A replica that is new here began at 0 or, after the operator's restart, at some unknown count.
        arrivals = sum(max(0, new.arrivals - self._demands.get(name, new).arrivals) for name, new in demands.items())
        held, in_flight = sum(d.held for d in demands.values()), sum(d.in_flight for d in demands.values())
        outside = max(held, in_flight - sum(load.pending for load in loads.values()))

        now, advice = time.time(), {}
        for group in request.groups:
            cells = {
                leader.cell: self._cell(group, leader, loads) for leader in group.serving if leader.incarnation in loads
            }
            known = complete and len(cells) == len(group.serving)
            # With prefill and decode, a request between the two is on neither, and says nothing about either.
            waiting = outside if group.settings.role == "regular" or not cells else held
            sample = policy.Sample(now, tuple(cells.values()), group.starting, waiting, arrivals, known)
            last = self._states.get(group.name) or policy.State(group.cells, capacity=group.capacity)
            self._states[group.name] = state = policy.step(last, sample, group.settings)
            by_load = sorted(cells, key=lambda index: (cells[index].running + cells[index].waiting, -index))
            least_busy = tuple(by_load) if state.cells < group.cells else ()
            advice[group.name] = Recommendation(state.cells, state.reason, state.capacity, known, least_busy)

        self._loads, self._demands = loads, (self._demands | demands if not complete else demands)
        self._states = {name: self._states[name] for name in advice}
        self._asleep = not request.engines and not any(each.cells for each in advice.values())
        self.pause = 0 if self._asleep and complete else SAMPLE_SECONDS / (4 if self._asleep else 1)
        return advice

    async def _read(self, leader: Worker, api: EngineApi) -> Load | None:
        try:
            async with asyncio.timeout(READING_SECONDS):
                return await self.access.metrics_of(leader, api).load()
        except (CallFailed, TimeoutError):
            return None

    def _cell(self, group: GroupToSize, leader: Worker, loads: Mapping[str, Load]) -> policy.CellLoad:
        load = loads[leader.incarnation]
        last = self._loads.get(leader.incarnation, load)
        prompt, generated = load.prompt_tokens - last.prompt_tokens, load.generated_tokens - last.generated_tokens
        return policy.CellLoad(
            load.running, load.waiting, max(0, prompt if group.settings.role == "prefill" else generated)
        )
