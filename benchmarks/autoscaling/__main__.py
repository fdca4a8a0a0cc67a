"""Usage: python -m benchmarks.autoscaling TRACES [--workloads NAME...] [--cold-starts SECONDS...] [--plot FILE]"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.autoscaling import plot
from benchmarks.autoscaling.baselines import BASELINES
from benchmarks.autoscaling.fleet import Scenario, simulate
from benchmarks.autoscaling.ours import OURS
from benchmarks.autoscaling.sweep import ORACLE, Comparison, Runs
from benchmarks.autoscaling.workloads import WORKLOADS, traces_folder

SAVING, ORACLE_RATIO = 0.15, 1.25  # The goal.
HEAD = ("Trace", "Cold start", "Attainment", "workerpool", *BASELINES, "Saving", "Times the oracle")


def compare(traces: Path, cache: Path | None, case: tuple[str, int]) -> Comparison:
    name, cold_start = case
    scenario = Scenario(WORKLOADS[name](traces), cold_start)
    ours = simulate(scenario, OURS)
    return Comparison(name, cold_start, ours, Runs(name, scenario, cache).frontiers(ours.attainment))


def row(each: Comparison) -> list[str]:
    costs, ours = each.costs(), each.ours.gpu_hours
    oracle, saving, ratio = costs.pop(ORACLE, None), "-", "-"
    if costs:
        saved = 1 - ours / min(costs.values())
        saving = f"{saved:.1%}" + ("" if saved >= SAVING else " (miss)")
    if oracle:
        ratio = f"{ours / oracle:.2f}" + ("" if ours / oracle <= ORACLE_RATIO else " (miss)")
    digits = 0 if ours > 100 else 1
    hours = [f"{paid:,.{digits}f}" if paid else "-" for paid in (ours, *map(costs.get, BASELINES))]
    return [each.workload, f"{each.cold_start} s", f"{each.ours.attainment:.2%}", *hours, saving, ratio]


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.autoscaling")
    parser.add_argument("traces", type=traces_folder, help="the folder of the three traces")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["week-2", "conversation", "code"])
    parser.add_argument("--cold-starts", nargs="+", type=int, default=[30, 120, 300], metavar="SECONDS")
    parser.add_argument("--cache", type=Path, help="keep the outcomes of the baselines and the oracle in this file")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    options = parser.parse_args()

    print("|", " | ".join(HEAD), "|")
    print("|" + " --- |" * len(HEAD))
    comparisons = []
    with ProcessPoolExecutor(options.jobs) as pool:
        cases = product(options.workloads, options.cold_starts)
        for each in pool.map(partial(compare, options.traces, options.cache), cases):
            comparisons.append(each)
            print("|", " | ".join(row(each)), "|", flush=True)
    if options.plot:
        options.plot.write_text(plot.costs(comparisons))


if __name__ == "__main__":
    main()
