"""Feeds the operator's own policy from the simulated fleet, once a second and with no override."""

from collections.abc import Iterator

from benchmarks.autoscaling.fleet import Autoscaler, Fleet, Scenario
from workerpool.plan.autoscaling.load import CellLoad, LoadSample, PolicySettings, with_queued
from workerpool.plan.autoscaling.policy import State, step


def _decide(fleet: Fleet, scenario: Scenario) -> Iterator[int]:
    settings = PolicySettings(1, scenario.max, "regular", scenario.engine.max_running, scenario.cold_start)
    state, arrived = State(scenario.initial), 0
    while True:
        loads = fleet.loads[: 3 * fleet.serving]
        cells = tuple(map(CellLoad, loads[::3], loads[1::3], loads[2::3]))
        if fleet.queued:
            cells = with_queued(cells, fleet.queued)
        state = step(state, LoadSample(fleet.now, cells, fleet.starting, 0, fleet.arrived - arrived), settings)
        arrived = fleet.arrived
        yield state.cells


OURS = Autoscaler(1, _decide, has_queue=True)
