"""Usage: python -m benchmarks.canaries [--releases N] [--seed N]

Runs the operator's comparison once a simulated second on made-up traffic, with the default settings, and prints how
often it rolls back identical releases and faulty ones. Nothing is timed, so a seed fixes the figures.
"""

import argparse
import heapq
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import mean, median
from typing import Literal, NamedTuple

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING, Comparison, Results
from workerpool.api.serving import Canary, fraction
from workerpool.plan.canary.comparison import judge, needs_probes

SETTINGS = Canary()
PROBES_PER_SECOND = 2
# From a verdict to the last request that the canary is sent.
ROLLBACK_SECONDS = 2
GIVE_UP_SECONDS = 3600
ENDS = ("Rolled back", "Promoted", "Undecided")

REQUESTS_PER_CELL_SECOND = 3
SLOTS = 32
PREFILL_TOKENS_PER_SECOND = 10_000
TOKEN_SECONDS = 0.02
PREFIXES = 100
BACKGROUND_ERRORS = 0.002


@dataclass(frozen=True)
class Fault:
    errors: float = 0
    slowdown: float = 1
    slowed: float = 1
    """The share of requests that the slowdown hits."""


FAULTS = {
    "2% of requests fail": Fault(errors=0.02),
    "5% fail": Fault(errors=0.05),
    "10% fail": Fault(errors=0.1),
    "20% fail": Fault(errors=0.2),
    "All fail": Fault(errors=1),
    "1.1 times slower": Fault(slowdown=1.1),
    "1.5 times slower": Fault(slowdown=1.5),
    "2 times slower": Fault(slowdown=2),
    "3 times slower": Fault(slowdown=3),
    "A fifth are 5 times slower": Fault(slowdown=5, slowed=0.2),
}


class Outcome(NamedTuple):
    end: Literal["promoted", "rolled back", "undecided"]
    seconds: int
    probed: bool
    harmed: float
    """The clients' requests that met the fault, over those of the whole duration, or up to the end if that is later."""


class Reply(NamedTuple):
    end: float
    failed: bool
    first_token: float
    between_tokens: float
    harmed: bool


@dataclass
class Cell:
    """Prefills one prompt at a time, and decodes more slowly the more requests it runs."""

    speed: float
    cached: set[int]
    prefill_free_at: float = 0
    ends: list[float] = field(default_factory=list)

    def running(self, now: float) -> int:
        while self.ends and self.ends[0] <= now:
            heapq.heappop(self.ends)
        return len(self.ends)

    def serve(self, now: float, prompt: float, output: float, slowdown: float) -> tuple[float, float, float]:
        """The end, the time to the first token, and the time between tokens."""
        start = max(now, self.prefill_free_at)
        if self.running(now) >= SLOTS:
            start = max(start, heapq.heappop(self.ends))
        between = TOKEN_SECONDS * (1 + len(self.ends) / SLOTS) * slowdown / self.speed
        self.prefill_free_at = start + prompt / PREFILL_TOKENS_PER_SECOND * slowdown / self.speed
        end = self.prefill_free_at + output * between
        heapq.heappush(self.ends, end)
        return end, self.prefill_free_at + between - now, between


class Revision:
    def __init__(self, chance: random.Random, cells: int, fault: Fault, warm: bool) -> None:
        self._chance, self._fault = chance, fault
        self._cells = [Cell(chance.lognormvariate(0, 0.03), set(range(PREFIXES) if warm else ())) for _ in range(cells)]

    def stall_now_and_then(self, second: int) -> None:
        for cell in self._cells:
            if self._chance.random() < 1 / 600:
                cell.prefill_free_at = max(cell.prefill_free_at, second + 3)

    def serve(self, now: float, probe: bool, background_errors: float) -> Reply:
        chance, fault = self._chance, self._fault
        if (draw := chance.random()) < fault.errors + background_errors:
            return Reply(now, True, 0, 0, harmed=draw < fault.errors)
        cell = min(chance.choices(self._cells, k=2), key=lambda cell: cell.running(now))
        prompt, output = 8.0, 8.0
        if not probe:
            prompt = min(32_000, chance.lognormvariate(math.log(500), 1.2))
            output = chance.lognormvariate(math.log(100), 0.9)
            prefix = int(PREFIXES ** chance.random())  # A few prefixes are common, and most are rare.
            prompt *= 0.5 if prefix in cell.cached else 1
            cell.cached.add(prefix)
        slowdown = fault.slowdown if chance.random() < fault.slowed else 1
        end, first_token, between = cell.serve(now, prompt, output, slowdown)
        return Reply(end, False, first_token, between * chance.lognormvariate(0, 0.1), harmed=slowdown > 1)


class Tally:
    """Counts a request when it ends, as the endpoint does."""

    def __init__(self) -> None:
        self.under_way: list[Reply] = []
        self._requests = self._errors = 0
        self._first_token, self._between_tokens = Counter[int](), Counter[int]()

    def results(self, now: float) -> Results:
        while self.under_way and self.under_way[0].end <= now:
            reply = heapq.heappop(self.under_way)
            self._requests += 1
            self._errors += reply.failed
            if not reply.failed:
                self._first_token[round(BUCKETS_PER_DOUBLING * math.log2(reply.first_token))] += 1
                self._between_tokens[round(BUCKETS_PER_DOUBLING * math.log2(reply.between_tokens))] += 1
        return Results(
            requests=self._requests,
            errors=self._errors,
            first_token=self._first_token,
            between_tokens=self._between_tokens,
        )


def arrivals(chance: random.Random, rate: float) -> Iterator[list[float]]:
    """Each second's, at a rate that changes every ten seconds."""
    for second in count():
        if second % 10 == 0:
            current = rate * chance.lognormvariate(-0.08, 0.4)
        times, now = [], float(second)
        while current and (now := now + chance.expovariate(current)) < second + 1:
            times.append(now)
        yield times


def release(seed: str, rate: float, fault: Fault) -> Outcome:
    chance, share = random.Random(seed), fraction(SETTINGS.traffic)
    cells = max(1, math.ceil(rate / REQUESTS_PER_CELL_SECOND))
    new = max(1, math.ceil(cells * share))
    revisions = {
        "stable": Revision(chance, max(1, cells - new), Fault(), warm=True),
        "canary": Revision(chance, new, fault, warm=False),
    }
    tallies = {name + kind: Tally() for name in revisions for kind in ("", "_probes")}
    probing, sent, harmed, outage_until = False, 0, 0, 0
    end: Literal["promoted", "rolled back", "undecided"] = "undecided"
    last = GIVE_UP_SECONDS
    for second, times in enumerate(arrivals(chance, rate)):
        if second >= last:
            break
        if chance.random() < 1 / 600:  # Something that both revisions need fails for five seconds.
            outage_until = second + 5
        background = 0.5 if second < outage_until else BACKGROUND_ERRORS
        for revision in revisions.values():
            revision.stall_now_and_then(second)
        requests = [(now, "canary" if chance.random() < share else "stable", "") for now in times]
        if probing:
            moments = [second + probe / PROBES_PER_SECOND for probe in range(PROBES_PER_SECOND)]
            requests += [(now, name, "_probes") for now in moments for name in revisions]
        for now, name, kind in sorted(requests):
            reply = revisions[name].serve(now, bool(kind), background)
            heapq.heappush(tallies[name + kind].under_way, reply)
            harmed += reply.harmed and not kind
        sent += len(times)
        if end == "undecided":
            elapsed = second + 1
            comparison = Comparison(**{name: tally.results(elapsed) for name, tally in tallies.items()})
            verdict = judge(comparison, SETTINGS, elapsed)
            probing = probing or needs_probes(comparison, SETTINGS, elapsed)
            if verdict.worse:
                end, last = "rolled back", elapsed + ROLLBACK_SECONDS
            elif verdict.enough and elapsed >= SETTINGS.duration_seconds:
                end, last = "promoted", elapsed
    period = sent + rate * max(0, SETTINGS.duration_seconds - last)
    return Outcome(end, last, probing, harmed / period if period else 0)


def releases(number: int, rate: float, fault: Fault, seed: int = 0) -> list[Outcome]:
    return [release(f"{seed} {rate} {fault} {index}", rate, fault) for index in range(number)]


def _ends(outcomes: Sequence[Outcome]) -> list[object]:
    ends = Counter(outcome.end for outcome in outcomes)
    return [ends["rolled back"], ends["promoted"], ends["undecided"]]


def _seconds(outcomes: Sequence[Outcome], end: str) -> str:
    seconds = [outcome.seconds for outcome in outcomes if outcome.end == end]
    return f"{median(seconds):.0f} s, {max(seconds)} s" if seconds else ""


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_identical(number: int, seed: int, rates: Sequence[float] = (0, 0.3, 3, 12, 30)) -> None:
    _row("Requests a second", *ENDS, "With probes", "Promoted after: median, longest")
    _row(*["---"] * 6)
    for rate in rates:
        outcomes = releases(number, rate, Fault(), seed)
        _row(rate, *_ends(outcomes), sum(outcome.probed for outcome in outcomes), _seconds(outcomes, "promoted"))


def print_faulty(number: int, seed: int) -> None:
    _row("Fault", "Requests a second", *ENDS, "Rolled back after: median, longest", "Harmed: mean, most")
    _row(*["---"] * 7)
    for name, fault in FAULTS.items():
        for rate in (0.3, 30):
            outcomes = releases(number, rate, fault, seed)
            harmed = [outcome.harmed for outcome in outcomes if outcome.end == "rolled back"]
            harm = f"{mean(harmed):.1%}, {max(harmed):.1%}" if harmed else ""
            _row(name, rate, *_ends(outcomes), _seconds(outcomes, "rolled back"), harm)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.canaries")
    parser.add_argument("--releases", type=int, default=200, help="for each traffic level; a fault gets a tenth")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_identical(options.releases, options.seed)
    print()
    print_faulty(math.ceil(options.releases / 10), options.seed)


if __name__ == "__main__":
    main()
