"""Usage: python -m benchmarks.routers [--seconds N] [--seed N] [WORKLOAD...]"""

import argparse
import random
import shutil
import statistics
import sys
from typing import NamedTuple

from benchmarks.routers import aiperf, programs, servers
from benchmarks.routers.workloads import WORKLOADS
from testbed import paths, sandbox

WARM_UP_SECONDS = 20
COLUMNS = ("Workload", "Router", "Requests", "Cached", "Median first token, ms", "99th percentile, ms")


class Figures(NamedTuple):
    requests: int
    cached_share: float
    median_ms: float
    p99_ms: float


def measure(workload: str, seconds: float, seed: int) -> dict[str, Figures]:
    requests = WORKLOADS[workload](random.Random(seed), WARM_UP_SECONDS + seconds)
    folder = paths.new_run_folder("routers")
    try:
        with servers.serving(folder) as urls:
            answers = aiperf.send(requests, urls, folder)
    except Exception as error:
        error.add_note(f"The logs are in {folder}.")
        raise
    shutil.rmtree(folder)

    print(f"{workload}: aiperf was at most {aiperf.most_lateness(answers):.2f} s late", file=sys.stderr)
    return {name: figures_of([answer for answer in answers if answer.router == name]) for name in servers.ROUTERS}


def figures_of(answers: list[aiperf.Answer]) -> Figures:
    warm = [answer for answer in answers if answer.due_seconds >= WARM_UP_SECONDS]
    cached_share = sum(answer.cached_tokens for answer in warm) / sum(answer.prompt_tokens for answer in warm)
    percentiles = statistics.quantiles((answer.first_token_ms for answer in warm), n=100, method="inclusive")
    return Figures(len(warm), cached_share, percentiles[49], percentiles[98])


def row(workload: str, name: str, found: dict[str, Figures]) -> str:
    router, figures = servers.ROUTERS[name], found[name]
    median, p99 = f"{figures.median_ms:,.0f}", f"{figures.p99_ms:,.0f}"
    title = f"{router.program} `{' '.join((router.policy, *router.flags))}`"
    if name == servers.ENDPOINT:
        title = name
        median += verdict(figures.median_ms, min(each.median_ms for each in found.values()))
        p99 += verdict(figures.p99_ms, min(each.p99_ms for each in found.values()))
    return f"| {workload} | {title} | {figures.requests} | {figures.cached_share:.0%} | {median} | {p99} |"


def verdict(ours: float, lowest: float) -> str:
    return ": met" if ours <= lowest else ": **missed**"


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.routers")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=70, help="how long each is measured, after its warm-up")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    if options.seconds < 5:
        parser.error("--seconds must be at least 5")
    for requirement in (programs.AIPERF, programs.SMG):
        programs.folder_of(requirement)  # There is no network in the sandbox.
    sandbox.enter()

    print("Target: the endpoint has the lowest median and the lowest 99th percentile.\n")
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    for workload in options.workloads or WORKLOADS:
        found = measure(workload, options.seconds, options.seed)
        print(*(row(workload, name, found) for name in found), sep="\n", flush=True)


if __name__ == "__main__":
    main()
