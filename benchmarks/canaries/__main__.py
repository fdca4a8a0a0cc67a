"""Usage: python -m benchmarks.canaries [--identical N] [--faulty N] [--seed N]

Simulates releases with the default settings, and prints how often identical and faulty ones are rolled back. Nothing is
timed, so a seed fixes the figures.
"""

import argparse
import gc
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median

from benchmarks.canaries.clients import WORKLOADS
from benchmarks.canaries.engines import FAULTS, Fault
from benchmarks.canaries.release import End, Outcome, releases

RATES = (0.3, 3, 30)


def print_identical(number: int, seed: int) -> None:
    wrong = []
    _head("Requests a second", "Releases", "Not promoted", "Promoted after: median, longest")
    for rate in RATES:
        outcomes = []
        for workload in WORKLOADS:
            some = releases(number, workload, rate, Fault(), seed)
            wrong += _other_ends("promoted", some, f"{workload} at {rate} a second")
            outcomes += some

        seconds = _seconds_to("promoted", outcomes)
        times = f"{median(seconds):.0f} s, {max(seconds)} s" if seconds else ""
        _row(rate, len(outcomes), len(outcomes) - len(seconds), times)
    print("", *wrong, sep="\n", flush=True)


def print_faulty(number: int, seed: int) -> None:
    """Each cell says how many were rolled back, and after what median time. The workloads are taken in turn."""
    wrong = []
    _head("Fault", *(f"{rate} a second" for rate in RATES), "Most that met it")
    for row, (name, fault) in enumerate(FAULTS.items()):
        workloads = islice(cycle(WORKLOADS), row, None)
        cells, most = [], 0.0
        for rate in RATES:
            outcomes = []
            for workload in islice(workloads, min(number, len(WORKLOADS))):
                one = releases(1, workload, rate, fault, seed)
                wrong += _other_ends("rolled back", one, f"{name}, {workload} at {rate} a second")
                outcomes += one

            seconds = _seconds_to("rolled back", outcomes)
            time = f", {median(seconds):.0f} s" if seconds else ""
            cells.append(f"{len(seconds)} of {len(outcomes)}{time}")
            most = max([most, *(outcome.met_fault for outcome in outcomes)])
        _row(name, *cells, f"{most:.1%}")
    print("", *wrong, sep="\n", flush=True)


def _seconds_to(end: End, outcomes: Sequence[Outcome]) -> list[int]:
    return [outcome.seconds for outcome in outcomes if outcome.end == end]


def _other_ends(end: End, outcomes: Sequence[Outcome], case: str) -> list[str]:
    return [f"{case}: {each.end} after {each.seconds} s: {each.cause}" for each in outcomes if each.end != end]


def _head(*titles: str) -> None:
    _row(*titles)
    _row(*["---"] * len(titles))


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.canaries")
    parser.add_argument("--identical", type=int, default=10, help="releases for each kind of clients and each rate")
    parser.add_argument("--faulty", type=int, default=4, help="kinds of clients for each fault and each rate")
    parser.add_argument("--seed", type=int, default=7, help="the rule was developed with 0 to 6")
    options = parser.parse_args()

    gc.freeze()  # The collector would otherwise go through all that was imported, again and again.
    print_faulty(options.faulty, options.seed)
    print()
    print_identical(options.identical, options.seed)


if __name__ == "__main__":
    main()
