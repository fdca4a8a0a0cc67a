"""An engine that batches continuously, reads prompts in chunks, and keeps prefixes in the memory that is left."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf

Part = tuple[int, int]
"""A stretch of a prompt within which no other prompt branches off: its name, and how many of its tokens are used."""


@dataclass(frozen=True)
class Model:
    """Round estimates from the GPUs' bandwidth and arithmetic. None was measured."""

    step_seconds: float  # reading the weights
    request_seconds: float  # what each running request adds to a step,
    context_seconds: float  # and each token of its context
    prompt_seconds: float  # what each new token of a prompt adds,
    attention_seconds: float  # and each earlier token, for each new one
    memory_tokens: int
    chunk: int = 2048
    max_running: int = 256


SMALL = Model(0.005, 3e-5, 3.2e-8, 3e-5, 1e-9, 850_000)  # 8B on an H200
LARGE = Model(0.013, 6.5e-5, 4.7e-8, 6.5e-5, 2e-9, 307_000)  # 32B on two H100s


class Memory:
    """Running requests hold their parts. The others stay until they are the least recently used."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self.held = 0
        self._tokens: dict[int, int] = {}
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()

    def cached_tokens(self, parts: Sequence[Part]) -> int:
        cached = 0
        for name, tokens in parts:
            present = self._tokens.get(name, 0)
            if present < tokens:
                return cached + present
            cached += tokens
        return cached

    def hold(self, parts: Sequence[Part]) -> bool:
        """False if they do not fit beside those of the running requests."""
        more_held = 0
        for name, tokens in parts:
            present = self._tokens.get(name, 0)
            more_held += max(tokens, present) - (present if name in self._holders else 0)
        if self.held + more_held > self.size:
            return False

        self.held += more_held
        for name, tokens in parts:
            present = self._tokens.get(name, 0)
            if tokens > present:
                self._tokens[name] = tokens
                self.used += tokens - present
            self._holders[name] = self._holders.get(name, 0) + 1
            self._idle.pop(name, None)
        self._evict()
        return True

    def release(self, parts: Sequence[Part]) -> None:
        for name, _ in reversed(parts):
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name]
                self._idle[name] = None
                self.held -= self._tokens[name]

    def _evict(self) -> None:
        while self.used > self.size:
            name = next(iter(self._idle))
            taken = min(self.used - self.size, self._tokens[name])
            self.used -= taken
            self._tokens[name] -= taken
            if not self._tokens[name]:
                del self._tokens[name], self._idle[name]


@dataclass(eq=False, slots=True)
class Job:
    """What an engine is given. Its last part is its own, and has room for the answer."""

    number: int
    parts: Sequence[Part]
    tokens: int
    output: int
    cached: int = 0

    @property
    def context(self) -> int:
        """The mean while it writes."""
        return self.tokens + self.output // 2


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.memory = Memory(model.memory_tokens)
        self.waiting: deque[Job] = deque()
        self.due = inf  # when a prompt has been read, or an answer ends
        self._reading: list[Job] = []
        self._writing: list[tuple[float, int, Job]] = []  # by the step at which each ends
        self._context = 0
        self._time = 0.0
        self._steps = 0.0
        self._steps_per_second = 0.0

    @property
    def running(self) -> int:
        return len(self._reading) + len(self._writing)

    def take(self, job: Job, now: float) -> None:
        self.waiting.append(job)
        if not self._reading:
            self._write_until(now)
            self._schedule()

    def advance(self) -> tuple[list[Job], list[Job]]:
        """Runs until `due`. Returns the jobs that got their first token, and those that ended."""
        self._write_until(self.due)
        begun, self._reading = self._reading, []
        for job in begun:
            heapq.heappush(self._writing, (self._steps + job.output - 1, job.number, job))
            self._context += job.context

        ended = []
        while self._writing and self._writing[0][0] <= self._steps + 1e-4:
            job = heapq.heappop(self._writing)[2]
            self._context -= job.context
            self.memory.release(job.parts)
            ended.append(job)
        self._schedule()
        return begun, ended

    def _write_until(self, now: float) -> None:
        self._steps += (now - self._time) * self._steps_per_second
        self._time = now

    def _schedule(self) -> None:
        model = self.model
        step = model.step_seconds + model.request_seconds * len(self._writing) + model.context_seconds * self._context
        new_tokens, seconds = self._admit()
        if self._reading:
            chunks = ceil(new_tokens / model.chunk)
            seconds += chunks * step
            self._steps_per_second = chunks / seconds
            self.due = self._time + seconds
            return

        self._steps_per_second = 1 / step
        self.due = self._time + max(0, self._writing[0][0] - self._steps) * step if self._writing else inf

    def _admit(self) -> tuple[int, float]:
        """Starts on the first prompt, and on those that fit into the same chunk. Returns their tokens and seconds."""
        model = self.model
        new_tokens, seconds = 0, 0.0
        while self.waiting and self.running < model.max_running:
            job = self.waiting[0]
            cached = min(self.memory.cached_tokens(job.parts), job.tokens - 1)
            new = job.tokens - cached
            if (self._reading and new_tokens + new > model.chunk) or not self.memory.hold(job.parts):
                break
            job.cached = cached
            self._reading.append(self.waiting.popleft())
            new_tokens += new
            seconds += new * (model.prompt_seconds + model.attention_seconds * (cached + new / 2))
        return new_tokens, seconds
