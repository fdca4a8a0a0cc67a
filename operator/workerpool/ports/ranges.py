"""The ports that blocks are taken from."""

import itertools
import re
from collections.abc import Iterable, Iterator

DEFAULT = "20000-21999"
# Miles and slime take free ports upward from a number in 20000-21000, so a block lies here only if it must.
TRAINERS = range(20000, 21100)
OTHER_USERS = {
    range(10002, 20000): "Ray's default worker ports",
    range(15000, 17001): "Mooncake's RPC ports",
    range(22000, 30000): "SGLang's unpinned internal ports",
    range(30000, 32768): "NodePorts",
    range(32768, 61000): "the kernel's ephemeral ports",
}


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def without(runs: Iterable[range], hole: range) -> list[range]:
    parts = []
    for run in runs:
        parts.append(range(run.start, min(run.stop, hole.start)))
        parts.append(range(max(run.start, hole.stop), run.stop))
    return [part for part in parts if part]


def show(runs: Iterable[range]) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def joined(ports: Iterable[int]) -> tuple[range, ...]:
    """Ports as the fewest runs."""
    groups = itertools.groupby(enumerate(sorted(set(ports))), lambda pair: pair[1] - pair[0])
    return tuple(range(run[0][1], run[-1][1] + 1) for run in (list(group) for _, group in groups))


def parse(texts: Iterable[str]) -> tuple[range, ...]:
    """Reads `FIRST-LAST`, several to a text with commas between them. Raises ValueError for nonsense."""
    runs: list[range] = []
    for text in (part.strip() for given in texts for part in given.split(",")):
        match = re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", text)
        if not match:
            raise ValueError(f"{text!r} is not a range; write FIRST-LAST, as in {DEFAULT}")
        run = range(int(match[1]), int(match[2]) + 1)
        if not run:
            raise ValueError(f"{text} ends before it starts; swap the two numbers")
        if run[0] < 1024 or run[-1] > 65535:
            raise ValueError(f"{text} is outside 1024-65535, the ports that any user may listen on")
        if twin := [other for other in runs if overlap(run, other)]:
            raise ValueError(f"{text} overlaps {show(twin)}; give each port once")
        runs.append(run)
    return joined(itertools.chain(*runs))


def warnings(runs: Iterable[range]) -> Iterator[str]:
    for run, (other, user) in itertools.product(runs, OTHER_USERS.items()):
        if overlap(run, other):
            yield f"--port-range {show([run])} overlaps {user} ({show([other])}), which no ledger can track"
