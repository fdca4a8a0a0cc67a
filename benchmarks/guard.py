"""Usage: python -m benchmarks.guard [--streams N] [--seconds N] [RATE...]"""

import argparse
import contextlib
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import uvloop

from benchmarks.endpoint import servers
from benchmarks.endpoint.measure import Figures, measure
from testbed import sandbox
from testbed.artifacts import debian
from testbed.drivers.guard import ADDRESS, Guard

LEAST_SHARE, MAX_ADDED_MS, MAX_MEGABYTES = 0.8, 0.3, 40
COLUMNS = (
    "Chunks a second",
    "For each second of CPU, against nginx",
    "Added to the median first token, ms",
    "nginx adds",
    "Peak memory, MB",
)


@contextlib.contextmanager
def guard(folder: Path, behind: servers.Server) -> Iterator[servers.Server]:
    with Guard(folder, behind.port, "--health=/health") as process:
        yield servers.Server(process, behind.port, ADDRESS)


def judged(figure: str, met: bool) -> str:
    return f"{figure}: {'met' if met else '**missed**'}"


def row(ours: Figures, nginx: Figures) -> tuple[str, ...]:
    share = ours.chunks_per_cpu_second / nginx.chunks_per_cpu_second
    return (
        f"{ours.chunks_per_second:,.0f}",
        judged(f"{share:.0%}", share >= LEAST_SHARE),
        judged(f"{ours.added_ms:.2f}", ours.added_ms <= MAX_ADDED_MS),
        f"{nginx.added_ms:.2f}",
        judged(f"{ours.megabytes:.0f}", ours.megabytes < MAX_MEGABYTES),
    )


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.guard")
    parser.add_argument("rates", nargs="*", type=int, default=[2, 10, 20], help="each stream's chunks a second")
    parser.add_argument("--streams", type=int, default=1000, help="how many streams are kept open")
    parser.add_argument("--seconds", type=float, default=10, help="how long each proxy is measured")
    options = parser.parse_args()
    debian.nginx()  # There is no network in the sandbox.
    sandbox.enter()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    for rate in options.rates:
        figures = []
        for start in (guard, servers.nginx):
            with (
                tempfile.TemporaryDirectory() as folder,
                servers.engine(Path(folder), options.streams) as engine,
                start(Path(folder), engine) as proxy,
            ):
                figures.append(uvloop.run(measure(proxy, engine, options.streams, rate, options.seconds)))
        print("|", " | ".join(row(*figures)), "|", flush=True)


if __name__ == "__main__":
    main()
