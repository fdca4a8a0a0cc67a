"""The peers' rules, with their default timings. A target is in requests for each replica, running or queued."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil, inf

from benchmarks.autoscaling.fleet import Autoscaler, Fleet, Scenario


def _mean_in_flight(fleet: Fleet, ticks: int) -> Iterator[float]:
    """The mean over the last ticks, or over as many as there have been."""
    marks = deque([(0.0, 0.0)], maxlen=ticks)
    while True:
        mean = (fleet.flight_seconds - marks[0][1]) / (fleet.now - marks[0][0])
        marks.append((fleet.now, fleet.flight_seconds))
        yield mean


def _within_tolerance(ratio: float) -> bool:
    return 0.9 <= ratio <= 1.1


def _counting_starting_pods(ratio: float, fleet: Fleet) -> int:
    """HPA's rule. A pod that is still loading has no sample: it counts as idle to grow, and as on target to shrink."""
    total = ratio * fleet.serving + (fleet.starting if ratio < 1 else 0)
    overall = total / fleet.replicas
    return fleet.replicas if _within_tolerance(overall) or (overall < 1) != (ratio < 1) else ceil(total)


def hpa(target: float, fleet: Fleet, scenario: Scenario) -> Iterator[int]:
    recent = deque([fleet.replicas], maxlen=300 // 15)
    while True:
        recent.append(_counting_starting_pods(fleet.mean_per_pod() / target, fleet))
        yield min(max(recent), max(2 * fleet.replicas, 4))


def kpa(target: float, fleet: Fleet, scenario: Scenario) -> Iterator[int]:
    breach, peak = -inf, 0
    for stable, panic in zip(_mean_in_flight(fleet, 60 // 2), _mean_in_flight(fleet, 6 // 2), strict=True):
        wanted = max(ceil(stable / target), fleet.serving // 2)
        if ceil(panic / target) >= 2 * fleet.serving:
            breach = fleet.now
        peak = max(peak, wanted, ceil(panic / target)) if fleet.now - breach <= 60 else 0
        yield peak or wanted


def kubeai(target: float, fleet: Fleet, scenario: Scenario) -> Iterator[int]:
    samples, lower = deque([0] * 60, maxlen=60), 0
    while True:
        samples.append(fleet.in_flight)
        wanted = max(1, ceil(sum(samples) / 60 / target))
        lower = lower + 1 if wanted < fleet.replicas else 0
        yield fleet.replicas if 0 < lower <= 3 else wanted


def apa(target: float, fleet: Fleet, scenario: Scenario, repaired: bool = False) -> Iterator[int]:
    """As shipped, it multiplies by pods that are still loading, and its cooldown takes the lowest of its window."""
    samples: deque[float] = deque(maxlen=180 // 10)
    recent: deque[int] = deque(maxlen=300 // 10)
    while True:
        samples.append(fleet.mean_per_pod())
        ratio, replicas = sum(samples) / len(samples) / target, fleet.replicas
        if repaired:
            wanted = _counting_starting_pods(ratio, fleet)
        else:
            wanted = replicas if _within_tolerance(ratio) else ceil(replicas * ratio)
        wanted = max(1, replicas // 2, min(wanted, 2 * replicas, scenario.max))
        recent.append(wanted)
        yield wanted if wanted >= replicas else min(replicas, max(recent)) if repaired else min(recent)


def ray_serve(target: float, fleet: Fleet, scenario: Scenario) -> Iterator[int]:
    """It decides ten times a second, but on metrics that change every 10 s."""
    side, since = 0, 0.0
    for mean in _mean_in_flight(fleet, 30 // 10):
        wanted = max(1, min(scenario.max, ceil(mean / target)))
        if side != (side := (wanted > fleet.replicas) - (wanted < fleet.replicas)):
            since = fleet.now
        if fleet.now - since >= (30 if side > 0 else 600):
            side = 0
            yield wanted
        else:
            yield fleet.replicas


BASELINES: dict[str, Callable[[float], Autoscaler]] = {
    "HPA": lambda target: Autoscaler(15, partial(hpa, target)),
    "KPA": lambda target: Autoscaler(2, partial(kpa, target)),
    "KubeAI": lambda target: Autoscaler(10, partial(kubeai, target)),
    "APA": lambda target: Autoscaler(10, partial(apa, target)),
    "APA repaired": lambda target: Autoscaler(10, partial(apa, target, repaired=True)),
    "Ray Serve": lambda target: Autoscaler(10, partial(ray_serve, target)),
}
