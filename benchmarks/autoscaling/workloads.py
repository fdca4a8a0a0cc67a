"""Turns the public traces into requests. docs/benchmarks.md says where to get them, and whose they are."""

import argparse
import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

REQUEST = np.dtype([("arrival", "f8"), ("prompt", "i4"), ("output", "i4")])
Requests = NDArray[np.void]

AZURE = "AzureLLMInferenceTrace_{}.csv"
RATES = "servegen_rates_10min.csv"
RATE_SECONDS = 600
WEEK = 7 * 86400 // RATE_SECONDS
# Both bring a trace to a fleet of about five cells.
RATE_SCALE = 0.1
AZURE_COPIES, COPY_DELAY_SECONDS = 4, 5.0


@dataclass(frozen=True)
class Workload:
    requests: Requests
    seconds: float
    warm_up: float = 0.0
    """What happens before this time is not scored."""


def traces_folder(argument: str) -> Path:
    for name in (AZURE.format("conv"), AZURE.format("code"), RATES):
        if not Path(argument, name).is_file():
            raise argparse.ArgumentTypeError(f"{argument} has no {name}; see docs/benchmarks.md")
    return Path(argument)


def warmed(requests: Requests, seconds: float) -> Workload:
    """Plays the first hour twice, so that no autoscaler is judged with empty windows."""
    warm_up = min(3600.0, seconds)
    first = requests[: np.searchsorted(requests["arrival"], warm_up)]
    both = np.concatenate([first, requests])
    both["arrival"][len(first) :] += warm_up
    return Workload(both, warm_up + seconds, warm_up)


def poisson(rates: NDArray[np.float64], seconds_each: float, lengths: Requests, seed: int) -> Requests:
    """Arrivals at each rate in turn, with the lengths of random rows of `lengths`."""
    random = np.random.default_rng(seed)
    counts = random.poisson(rates * seconds_each)
    requests: Requests = lengths[random.integers(len(lengths), size=counts.sum())]
    windows = np.repeat(np.arange(len(rates)), counts)
    requests["arrival"] = np.sort(windows + random.random(len(windows))) * seconds_each
    return requests


def recorded(traces: Path, name: str) -> Requests:
    with (traces / AZURE.format(name)).open() as file:
        rows = list(csv.DictReader(file))
    times = np.array([row["TIMESTAMP"] for row in rows], dtype="datetime64[us]")
    requests = np.empty(len(rows), REQUEST)
    requests["arrival"] = (times - times[0]) / np.timedelta64(1, "s")
    requests["prompt"] = [int(row["ContextTokens"]) for row in rows]
    requests["output"] = [int(row["GeneratedTokens"]) for row in rows]
    return requests


def azure(traces: Path, name: str) -> Workload:
    requests = np.repeat(recorded(traces, name), AZURE_COPIES)
    requests["arrival"] += np.random.default_rng(0).uniform(0, COPY_DELAY_SECONDS, len(requests))
    return warmed(np.sort(requests, order="arrival"), 60 * np.ceil(requests["arrival"].max() / 60))


def week_of_rates(traces: Path, model: str, number: int) -> NDArray[np.float64]:
    with (traces / RATES).open() as file:
        rows = csv.DictReader(file)
        if model not in (rows.fieldnames or ()):
            raise ValueError(f"{traces / RATES} has no column {model}; see docs/benchmarks.md")
        rates = np.array([float(row[model]) for row in rows])
    return rates[(number - 1) * WEEK : number * WEEK]


def week(traces: Path, number: int, model: str = "m-large") -> Workload:
    """Every model's week is brought to the mean of m-large's, so that only the shape of the traffic differs."""
    rates = week_of_rates(traces, model, number)
    rates *= week_of_rates(traces, "m-large", number).mean() / rates.mean()
    requests = poisson(rates * RATE_SCALE, RATE_SECONDS, recorded(traces, "conv"), seed=number)
    return warmed(requests, len(rates) * RATE_SECONDS)


WORKLOADS: dict[str, Callable[[Path], Workload]] = {
    "week-1": lambda traces: week(traces, 1),
    "week-2": lambda traces: week(traces, 2),
    "mid-week-1": lambda traces: week(traces, 1, "m-mid"),
    "mid-week-2": lambda traces: week(traces, 2, "m-mid"),
    "small-week-1": lambda traces: week(traces, 1, "m-small"),
    "small-week-2": lambda traces: week(traces, 2, "m-small"),
    "conversation": lambda traces: azure(traces, "conv"),
    "code": lambda traces: azure(traces, "code"),
}
