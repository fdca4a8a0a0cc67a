"""Usage: python -m benchmarks.canaries [--identical N] [--faulty N] [--seed N]

Simulates releases with the default settings, and prints how often identical and faulty ones are rolled back. Nothing is
timed, so a seed fixes the figures.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median

from benchmarks.canaries.clients import WORKLOADS
from benchmarks.canaries.engines import FAULTS, Fault
from benchmarks.canaries.release import Outcome, releases

RATES = (0.3, 3, 30)
ENDS = ("Rolled back", "Promoted", "Undecided")


def print_identical(number: int, seed: int) -> None:
    _head("Clients", *ENDS, *(f"Median time to promotion at {rate} a second" for rate in RATES))
    for workload in WORKLOADS:
        by_rate = [releases(number, workload, rate, Fault(), seed) for rate in RATES]
        every = [outcome for outcomes in by_rate for outcome in outcomes]
        _row(workload, *_ends(every), *(_median_seconds(outcomes, "promoted") for outcomes in by_rate))


def print_faulty(number: int, seed: int) -> None:
    _head("Fault", *ENDS, *(f"Median time to rollback at {rate} a second" for rate in RATES), "Most that met it")
    for row, (name, fault) in enumerate(FAULTS.items()):
        by_rate = [_with_workloads(row + 3 * RATES.index(rate), number, rate, fault, seed) for rate in RATES]
        every = [outcome for outcomes in by_rate for outcome in outcomes]
        times = [_median_seconds(outcomes, "rolled back") for outcomes in by_rate]
        _row(name, *_ends(every), *times, f"{max(outcome.met_fault for outcome in every):.1%}")


def _with_workloads(first: int, number: int, rate: float, fault: Fault, seed: int) -> list[Outcome]:
    """One release with each of so many workloads, taken in turn."""
    workloads = islice(cycle(WORKLOADS), first, first + min(number, len(WORKLOADS)))
    return [releases(1, workload, rate, fault, seed)[0] for workload in workloads]


def _ends(outcomes: Sequence[Outcome]) -> list[int]:
    ends = Counter[str](outcome.end for outcome in outcomes)
    return [ends[end.lower()] for end in ENDS]


def _median_seconds(outcomes: Sequence[Outcome], end: str) -> str:
    seconds = [outcome.seconds for outcome in outcomes if outcome.end == end]
    return f"{median(seconds):.0f} s" if seconds else ""


def _head(*titles: str) -> None:
    _row(*titles)
    _row(*["---"] * len(titles))


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.canaries")
    parser.add_argument("--identical", type=int, default=12, help="releases for each kind of clients and each rate")
    parser.add_argument("--faulty", type=int, default=9, help="kinds of clients for each fault and each rate")
    parser.add_argument("--seed", type=int, default=4, help="the rule was developed with 0 to 3")
    options = parser.parse_args()
    print_identical(options.identical, options.seed)
    print()
    print_faulty(options.faulty, options.seed)


if __name__ == "__main__":
    main()
