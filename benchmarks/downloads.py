"""One large file from a hub that limits each connection and its total. Usage: python -m benchmarks.downloads [--help]

The nodes are processes on one machine, and their caches are in memory. Every time includes the program's own start.
"""

import argparse
import contextlib
import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from testbed import sandbox
from testbed.artifacts import conda
from testbed.cluster.daemon import Daemon
from testbed.stores.hub import Hub
from testbed.stores.nodes import Node, introduce

MIB = 2**20
REPOSITORY, FILE = "acme/m", "model.safetensors"
PATIENCE = 1800


class Measured(NamedTuple):
    seconds: float
    sent: int  # by the hub
    memory: int  # the most that one node's processes kept resident together


class Rig:
    def __init__(self, hub: Hub, folder: Path, size: int) -> None:
        self.hub, self._folder = hub, folder
        content = random.Random(0).randbytes(MIB)
        with (folder / FILE).open("wb") as file:
            for number in range(size // MIB):
                file.write(number.to_bytes(8) + content[8:])
        self._sha256 = _sha256(folder / FILE)
        self.commit = hub.publish(REPOSITORY, {FILE: folder / FILE, "config.json": b"{}"})
        self.target = folder / "target"

    def program(self, command: Sequence[str | Path]) -> Measured:
        variables = self.hub.variables() | {"HOME": str(self._folder), "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        began, before = time.monotonic(), self.hub.outflow.sent
        with self._fresh_target(), Daemon(command, self._folder / "program.log", variables) as program:
            memory = _watch([program], lambda: program.process.poll() is not None)
            seconds = time.monotonic() - began
            if program.process.returncode:
                program.check()
            self._check(self.target / FILE)
        return Measured(seconds, self.hub.outflow.sent - before, memory)

    def nodes(self, count: int) -> Measured:
        flags = [f"--path=hf://{REPOSITORY}", "--files=safetensors", f"--revision={self.commit}"]
        began, before = time.monotonic(), self.hub.outflow.sent
        with self._fresh_target(), contextlib.ExitStack() as started:
            nodes = []
            for number in range(count):
                node = Node(self.target / str(number), flags, self.hub.variables(), self._folder)
                nodes.append(started.enter_context(node))
            introduce(nodes)
            memory = _watch(nodes, lambda: all(node.is_ready() for node in nodes))
            seconds = time.monotonic() - began
            for node in nodes:
                self._check(node.model_folder() / FILE)
        return Measured(seconds, self.hub.outflow.sent - before, memory)

    @contextlib.contextmanager
    def _fresh_target(self) -> Iterator[None]:
        self.target.mkdir()
        yield
        shutil.rmtree(self.target)

    def _check(self, path: Path) -> None:
        if _sha256(path) != self._sha256:
            raise RuntimeError(f"{path} is wrong")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _watch(programs: Sequence[Daemon], is_done: Callable[[], bool]) -> int:
    most, deadline = 0, time.monotonic() + PATIENCE
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(programs[0].tail())
        most = max(most, *(_resident(program.process.pid) for program in programs))
        time.sleep(0.1)
    return most


def _resident(pid: int) -> int:
    """With its children."""
    total = 0
    with contextlib.suppress(OSError):
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_resident(int(child)) for child in children.read_text().split())
    return total


def _measure(rig: Rig, rclone: Path, count: int, size: int) -> None:
    folder = f"{rig.hub.url}/{REPOSITORY}/resolve/{rig.commit}/"
    copy: list[str | Path] = [rclone, "copyto", f"--http-url={folder}", f":http:{FILE}", rig.target / FILE]
    tuned = ["--multi-thread-streams=16", "--multi-thread-chunk-size=8M"]
    hf = Path(sys.executable).with_name("hf")
    cases: dict[str, Callable[[], Measured]] = {
        "one node": lambda: rig.nodes(1),
        f"{count} nodes": lambda: rig.nodes(count),
        "rclone, 16 streams": lambda: rig.program([*copy, *tuned]),
        "rclone": lambda: rig.program(copy),
        "hf download": lambda: rig.program([hf, "download", REPOSITORY, FILE, "--local-dir", rig.target]),
    }
    found = {}
    print("| Case | Seconds | Times the file from the hub | MB resident | Load |\n| --- | --- | --- | --- | --- |")
    for name, case in cases.items():
        found[name] = each = case()
        figures = f"{each.seconds:.1f} | {each.sent / size:.3f} | {each.memory / 1e6:.0f} | {os.getloadavg()[0]:.1f}"
        print(f"| {name} | {figures} |", flush=True)

    one, many = found["one node"], found[f"{count} nodes"]
    faster = min(found["rclone"].seconds, found["hf download"].seconds)
    print(f"One node takes {one.seconds / faster:.2f} times as long as the faster program (target: 1).")
    print(f"{count} nodes take {many.seconds / one.seconds:.2f} times as long as one (target: 1.5),", end=" ")
    print(f"and {many.sent / one.sent:.3f} times the bytes (target: 1.1).")


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.downloads")
    parser.add_argument("--mib", type=int, default=512, help="the file's size")
    parser.add_argument("--connection", type=int, default=3, help="MiB/s for each connection")
    parser.add_argument("--total", type=int, default=16, help="MiB/s for all together")
    parser.add_argument("--nodes", type=int, default=8)
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.nodes < 2:
        parser.error("every number must be at least 1, and --nodes at least 2")
    rclone = conda.rclone()
    sandbox.enter()

    with Hub() as hub, tempfile.TemporaryDirectory() as folder:
        room = 2 * (options.nodes + 1) * options.mib
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={room}m", "caches", folder], check=True)
        try:
            hub.outflow.bytes_per_second = options.connection * MIB
            hub.outflow.total_bytes_per_second = options.total * MIB
            _measure(Rig(hub, Path(folder), options.mib * MIB), rclone, options.nodes, options.mib * MIB)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


if __name__ == "__main__":
    main()
