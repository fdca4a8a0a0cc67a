"""Usage: python -m benchmarks.routing TRACES [--workloads NAME...] [--replicas COUNT...] [--plot FILE]"""

import argparse
import sys
from pathlib import Path

from benchmarks.routing import plot, report
from benchmarks.routing.sweep import compare
from benchmarks.routing.workloads import REPORTED, TUNING, WORKLOADS, traces_folder


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.routing")
    parser.add_argument("traces", type=traces_folder, help="the folder of the three traces")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--replicas", nargs="+", type=int, choices=range(1, 17), default=[1, 2, 8], metavar="COUNT")
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    options = parser.parse_args()

    comparisons = []
    for name in options.workloads:
        print(f"Simulating {name}", file=sys.stderr)
        tuning, reported = (WORKLOADS[name](options.traces, part) for part in (TUNING, REPORTED))
        comparisons.append(compare(name, tuning, reported, options.replicas))
    print(*report.rates(comparisons), *report.waits(comparisons), sep="\n")
    if options.plot:
        options.plot.write_text(plot.late_requests(comparisons))


if __name__ == "__main__":
    main()
