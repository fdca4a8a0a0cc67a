"""Usage: python -m benchmarks.endpoint [--stacks] [--streams N] [--seconds N] [RATE...]"""

import argparse
import resource
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.endpoint import bodies, servers
from benchmarks.endpoint.measure import Figures, measure
from benchmarks.endpoint.stacks import STACKS
from testbed import sandbox
from testbed.artifacts import debian

LEAST_SHARE, MAX_ADDED_MS = 0.8, 2
MAX_CORES, MAX_MEGABYTES = 1, 300
COLUMNS = (
    "Proxy",
    "Chunks a second",
    "For each second of its CPU",
    "Against nginx",
    "Added to the median first token, ms",
    "Added to the 99th percentile, ms",
    "Peak memory, MB",
)

Start = Callable[[Path, servers.Server], AbstractContextManager[servers.Server]]


def judged(figure: str, met: bool) -> str:
    return f"{figure}: {'met' if met else '**missed**'}"


def streams_through(start: Start, streams: int, rate: int, seconds: float) -> Figures:
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.engine(Path(folder), streams) as engine,
        start(Path(folder), engine) as proxy,
    ):
        return uvloop.run(measure(proxy, engine, streams, rate, seconds))


def row(name: str, found: Figures, nginx: Figures) -> str:
    share = found.chunks_per_cpu_second / nginx.chunks_per_cpu_second
    against, added = f"{share:.0%}", f"{found.added_ms:.2f}"
    if name == "endpoint":
        against, added = judged(against, share >= LEAST_SHARE), judged(added, found.added_ms <= MAX_ADDED_MS)
    cells = [name, f"{found.chunks_per_second:,.0f}", f"{found.chunks_per_cpu_second:,.0f}", against, added]
    return f"| {' | '.join(cells)} | {found.added_p99_ms:.1f} | {found.megabytes:.0f} |"


def large_bodies(seconds: float) -> str:
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.engine(Path(folder), 1) as engine,
        servers.endpoint(Path(folder), engine, bodies.ENGINES) as proxy,
    ):
        per_second, cores = uvloop.run(bodies.measure(proxy, seconds))
        megabytes = proxy.peak_megabytes()
    taken = judged(f"{cores:.2f} cores", cores <= MAX_CORES and per_second >= 0.95 * bodies.PER_SECOND)
    memory = judged(f"{megabytes:.0f} MB", megabytes <= MAX_MEGABYTES)
    return f"{per_second:.0f} requests a second of 400 kB, to {bodies.ENGINES} engines: {taken}; {memory}."


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.endpoint")
    parser.add_argument("rates", nargs="*", type=int, default=[5, 20], help="each stream's chunks a second, above 1")
    parser.add_argument("--stacks", action="store_true", help="compare bare proxies in three HTTP stacks instead")
    parser.add_argument("--streams", type=int, default=1000, help="how many streams are kept open")
    parser.add_argument("--seconds", type=float, default=10, help="how long each row is measured")
    options = parser.parse_args()

    debian.nginx()  # There is no network in the sandbox.
    proxies: dict[str, Start] = {"endpoint": servers.endpoint}
    if options.stacks:
        servers.other_stacks()
        proxies = {stack: partial(servers.bare, stack) for stack in STACKS}
    sandbox.enter()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    for rate in options.rates:
        nginx = streams_through(servers.nginx, options.streams, rate, options.seconds)
        print(row("nginx", nginx, nginx))
        for name, start in proxies.items():
            print(row(name, streams_through(start, options.streams, rate, options.seconds), nginx), flush=True)
    if not options.stacks:
        print(f"\n{large_bodies(options.seconds)}")


if __name__ == "__main__":
    main()
