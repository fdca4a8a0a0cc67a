"""Stands in for an engine's scheduler: a queue, a batch and the time that tokens take. `engine.py` lists its knobs."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

STEP_SECONDS = 0.2  # how long a chunk of a prompt takes, and how often a client is checked for having hung up


def knob(name: str) -> float:
    return float(os.environ.get(f"STANDIN_{name}", 0))


@dataclass(eq=False)
class Sequence:
    prompt: int
    wanted: int
    pace: float
    hung_up: Callable[[], bool]
    prefilled: bool = False  # by another engine
    generated: int = 0
    aborted: bool = False


class Scheduler:
    """Each request runs in its own thread. Prompts are computed one at a time, in the order of their admission."""

    def __init__(self, max_running: int) -> None:
        self._max_running = max_running
        self._sequences: list[Sequence] = []  # The first `max_running` of them run.
        self._counts = Counter[str]()
        self._reported: Counter[str] | None = None
        self._stops: set[str] = set()
        self._change = threading.Condition()

    def counts(self) -> Counter[str]:
        """What it last reported. A scheduler that has stopped reports nothing new, not even a longer queue."""
        with self._change:
            running = min(len(self._sequences), self._max_running)
            now = self._counts + Counter(running=running, waiting=len(self._sequences) - running)
            return now if self._reported is None else self._reported.copy()

    def count(self, **steps: int) -> None:
        with self._change:
            self._counts.update(steps)

    @contextlib.contextmanager
    def counting(self, gauge: str) -> Iterator[None]:
        self.count(**{gauge: 1})
        try:
            yield
        finally:
            self.count(**{gauge: -1})

    def stop(self, reason: str, abort: bool = False) -> None:
        """No request moves until it has gone on from every reason: `frozen`, `paused` or `asleep`."""
        with self._change:
            if abort:
                self.abort()
                self._change.wait_for(lambda: not any(each.aborted for each in self._sequences))
            self._reported = self.counts()
            self._stops.add(reason)

    def go_on(self, *reasons: str) -> None:
        with self._change:
            self._stops -= set(reasons)
            self._reported = self._reported if self._stops else None
            self._change.notify_all()

    def is_stopped(self, *reasons: str) -> bool:
        return not self._stops.isdisjoint(reasons)

    def wait_while_frozen(self) -> None:
        """For a call that the real engine passes on to its scheduler."""
        with self._change:
            self._change.wait_for(lambda: "frozen" not in self._stops)

    def abort(self) -> None:
        with self._change:
            for sequence in self._sequences:
                sequence.aborted = True
            self._change.notify_all()

    def run(self, sequence: Sequence) -> Generator[str, None, None]:
        """Its tokens. They end early when it is aborted or its client hangs up."""
        with self._change:
            self._sequences.append(sequence)
        held = 0
        try:
            for chunk in self._prefill(sequence):
                held += chunk
                self.count(cached=chunk, computed=chunk)
            while sequence.generated < sequence.wanted and self._spend(sequence, self._token_seconds(sequence)):
                held += 1
                self.count(cached=1, generated=1, prompt=0 if sequence.generated else sequence.prompt)
                sequence.generated += 1
                yield f"{sequence.generated - 1} "
        finally:
            self.count(cached=-held, ended_prompt=sequence.prompt, ended_generated=sequence.generated)
            with self._change:
                self._sequences.remove(sequence)
                self._change.notify_all()

    def _prefill(self, sequence: Sequence) -> Iterator[int]:
        if not self._wait(sequence, lambda: self._sequences.index(sequence) < self._max_running) or sequence.prefilled:
            return
        if not self._wait(sequence, lambda: next(each for each in self._sequences if not each.prefilled) is sequence):
            return
        each_token, left = knob("PREFILL_SECONDS"), sequence.prompt
        size = max(int(STEP_SECONDS / each_token), 1) if each_token else left
        while left and self._spend(sequence, (chunk := min(left, size)) * each_token):
            left -= chunk
            yield chunk
        with self._change:
            sequence.prefilled = True
            self._change.notify_all()

    def _token_seconds(self, sequence: Sequence) -> float:
        return sequence.pace * (1 + knob("BATCH_SLOWDOWN") * (min(len(self._sequences), self._max_running) - 1))

    def _spend(self, sequence: Sequence, seconds: float) -> bool:
        due = time.monotonic() + seconds
        while (left := due - time.monotonic()) > 0 and not sequence.aborted:
            time.sleep(min(left, STEP_SECONDS))
            sequence.aborted |= sequence.hung_up()
        return self._wait(sequence, lambda: True)

    def _wait(self, sequence: Sequence, ready: Callable[[], bool]) -> bool:
        """Returns whether the sequence is still wanted."""
        with self._change:
            while not self._change.wait_for(lambda: sequence.aborted or (not self._stops and ready()), STEP_SECONDS):
                sequence.aborted |= sequence.hung_up()
        return not sequence.aborted
