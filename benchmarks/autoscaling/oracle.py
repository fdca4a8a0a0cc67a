"""An autoscaler that knows every future request and the engine's true speed, and still pays for cold starts."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.autoscaling.fleet import Autoscaler, Fleet, Scenario

TICK = 5


def oracle(block_seconds: int, utilization: float) -> Autoscaler:
    """Has enough cells ready for each block of time that its work fills `utilization` of them."""

    def decide(fleet: Fleet, scenario: Scenario) -> Iterator[int]:
        workload = scenario.workload
        blocks = (workload.requests["arrival"] / block_seconds).astype(int)
        work = np.bincount(blocks, scenario.engine.work(workload.requests), ceil(workload.seconds / block_seconds))
        needed = np.repeat(np.ceil(work / block_seconds / utilization).astype(int), block_seconds // TICK)
        # The peak of the next cold start: a cell starts just in time, and stays over any shorter dip.
        ahead = ceil(scenario.cold_start / TICK) + 1
        yield from sliding_window_view(np.pad(needed, (0, ahead), "edge"), ahead).max(axis=1)[1:].tolist()

    return Autoscaler(TICK, decide)
