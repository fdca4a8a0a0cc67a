"""Runs one autoscaler on one workload. The events between two of its ticks happen in fleet.c."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from math import ceil
from pathlib import Path

import numpy as np

from benchmarks.autoscaling.engine import FIRST_TOKEN_SECONDS, TOKEN_SECONDS, Engine
from benchmarks.autoscaling.workloads import Workload
from workerpool.endpoint.choosing import choice, limit, working_set
from workerpool.endpoint.choosing.queue import RATE_HALF_LIFE_SECONDS
from workerpool.endpoint.engines.watch import CHECK_SECONDS, ROUND_SECONDS


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Fleet(ctypes.Structure):
    """What an autoscaler can see. It is the struct of the same name in fleet.c."""

    _fields_ = (
        *_fields(ctypes.c_double, "step_seconds request_seconds prompt_seconds first_token_target token_target"),
        *_fields(ctypes.c_double, "cold_start"),
        *_fields(ctypes.c_double, "round_seconds check_seconds rate_half_life working_set_half_life"),
        *_fields(ctypes.c_double, "decoding_tokens unread_weight context_tokens crowding_tokens uncrowded_tokens"),
        *_fields(ctypes.c_double, "travel_seconds waiting_seconds waiting_share"),
        *_fields(ctypes.c_int, "few_waiting first_limit has_queue"),
        *_fields(ctypes.c_int, "max_running chunk requests first_scored"),
        *_fields(ctypes.c_void_p, "request behind"),
        ("loads", ctypes.POINTER(ctypes.c_double)),
        *_fields(ctypes.c_double, "now gpu_seconds flight_seconds gauges_due"),
        *_fields(ctypes.c_int, "arrived in_flight on_time serving starting cells queued"),
        ("cell", ctypes.c_void_p),
    )
    now: float
    flight_seconds: float
    """The integral of `in_flight` over time, from which means are taken."""
    arrived: int
    in_flight: int
    serving: int
    starting: int
    queued: int
    """In the endpoint."""

    @property
    def replicas(self) -> int:
        return self.serving + self.starting

    def mean_per_pod(self) -> float:
        loads: list[float] = self.loads[: 3 * self.serving]
        return (sum(loads[::3]) + sum(loads[1::3])) / self.serving


@dataclass(frozen=True)
class Scenario:
    workload: Workload
    cold_start: float
    engine: Engine = field(default_factory=Engine)
    max: int = 24
    """Over twice the work of any workload's busiest ten minutes. The minimum is 1, as HPA and APA cannot wake."""
    initial: int = 5


@dataclass(frozen=True)
class Autoscaler:
    tick: float
    decide: Callable[[Fleet, Scenario], Iterator[int]]
    """Yields the wanted replicas at each tick, and finds the fleet a tick further when it is resumed."""
    has_queue: bool = False
    """Whether requests wait in our endpoint until a cell has room. Otherwise each goes to the cell with the fewest."""


@dataclass(frozen=True)
class Outcome:
    gpu_hours: float
    attainment: float
    """The share of requests that met both latency targets."""
    changes: tuple[tuple[float, int], ...] = ()
    """Each new count of replicas, with its time."""


@cache
def compiled() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "fleet.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", built, source, "-lm"], check=True)
        library = ctypes.CDLL(str(built))
    library.advance.argtypes = [ctypes.c_void_p, ctypes.c_double]
    return library


def endpoint_constants(max_running: int) -> dict[str, float]:
    return {
        "round_seconds": ROUND_SECONDS,
        "check_seconds": CHECK_SECONDS,
        "working_set_half_life": working_set.HALF_LIFE_SECONDS,
        "rate_half_life": RATE_HALF_LIFE_SECONDS,
        "decoding_tokens": choice.DECODING_TOKENS,
        "unread_weight": choice.UNREAD_WEIGHT,
        "context_tokens": choice.CONTEXT_TOKENS,
        "crowding_tokens": choice.CROWDING_TOKENS,
        "uncrowded_tokens": choice.UNCROWDED_TOKENS,
        "travel_seconds": limit.TRAVEL_SECONDS,
        "waiting_seconds": limit.WAITING_SECONDS,
        "waiting_share": limit.WAITING_SHARE,
        "few_waiting": limit.FEW_WAITING,
        "first_limit": limit.first_limit(max_running, None),
    }


def simulate(scenario: Scenario, autoscaler: Autoscaler) -> Outcome:
    library, workload = compiled(), scenario.workload
    requests = np.ascontiguousarray(workload.requests)
    behind = np.empty(len(requests), np.int32)
    fleet = Fleet(
        **asdict(scenario.engine),
        **endpoint_constants(scenario.engine.max_running),
        has_queue=autoscaler.has_queue,
        first_token_target=FIRST_TOKEN_SECONDS,
        token_target=TOKEN_SECONDS,
        requests=len(requests),
        first_scored=np.count_nonzero(requests["arrival"] < workload.warm_up),
        request=requests.ctypes.data,
        behind=behind.ctypes.data,
        loads=(ctypes.c_double * (3 * max(scenario.max, scenario.initial)))(),
    )
    address = ctypes.byref(fleet)
    library.resize(address, scenario.initial)
    fleet.cold_start = scenario.cold_start  # The initial cells serve at once.
    changes, decisions = [(0.0, scenario.initial)], autoscaler.decide(fleet, scenario)
    for tick in range(1, ceil(workload.seconds / autoscaler.tick) + 1):
        now = min(tick * autoscaler.tick, workload.seconds)
        library.advance(address, now)
        if now <= workload.warm_up:
            fleet.gpu_seconds = 0
        cells = max(1, min(scenario.max, next(decisions)))
        if cells != changes[-1][1]:
            changes.append((now, cells))
            library.resize(address, cells)
    gpu_hours = fleet.gpu_seconds / 3600
    library.advance(address, workload.seconds + 3600)  # Lets the last requests end.
    library.release(address)
    return Outcome(gpu_hours, fleet.on_time / (len(requests) - fleet.first_scored), tuple(changes))
