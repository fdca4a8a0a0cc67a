"""Made-up engines with prefix caches, behind a router that goes by cache and load."""

import heapq
import math
import random
from dataclasses import dataclass, field

from benchmarks.canaries.clients import Request, Workload, system_prompt

SLOTS = 32
PREFILL_TOKENS_PER_SECOND = 10_000
TOKEN_SECONDS = 0.02
STALL_SECONDS = 3
SECONDS_BETWEEN_STALLS = 600
# The router leaves a conversation's cell when that runs so many more requests than another.
IMBALANCE = 8


@dataclass(frozen=True)
class Fault:
    errors: float = 0
    status: int = 500
    """How those requests fail. With 200, their streams end in the API's error event."""
    context_tokens: int | None = None
    """Longer prompts get 400."""
    slowdown: float = 1
    slowed: float = 1
    """The share of requests that the slowdown hits."""
    prefill_slowdown: float = 1
    caches: bool = True


FAULTS = {
    "2% get 500": Fault(errors=0.02),
    "5% get 500": Fault(errors=0.05),
    "Half get 503": Fault(errors=0.5, status=503),
    "10% end in an error event": Fault(errors=0.1, status=200),
    "Prompts over 1,024 tokens get 400": Fault(context_tokens=1024),
    "1.5 times slower": Fault(slowdown=1.5),
    "A fifth are 5 times slower": Fault(slowdown=5, slowed=0.2),
    "Prefill is 3 times slower": Fault(prefill_slowdown=3),
    "No prefix cache": Fault(caches=False),
}


@dataclass(slots=True)
class Served:
    status: int
    first_token_at: float
    ends_at: float
    has_error_event: bool = False
    met_fault: bool = False


@dataclass
class Cell:
    """Prefills one prompt at a time, and decodes more slowly the more requests it runs."""

    speed: float
    cached: set[int] = field(default_factory=set)
    prefill_free_at: float = -math.inf
    ends: list[float] = field(default_factory=list)

    def running(self, now: float) -> int:
        while self.ends and self.ends[0] <= now:
            heapq.heappop(self.ends)
        return len(self.ends)

    def serve(self, now: float, prompt_tokens: float, answer_tokens: int, slowdown: float) -> tuple[float, float]:
        """When the first token comes, and when the last."""
        start = max(now, self.prefill_free_at)
        if self.running(now) >= SLOTS:
            start = max(start, heapq.heappop(self.ends))
        between = TOKEN_SECONDS * (1 + len(self.ends) / SLOTS) * slowdown / self.speed
        self.prefill_free_at = start + prompt_tokens / PREFILL_TOKENS_PER_SECOND * slowdown / self.speed
        end = self.prefill_free_at + answer_tokens * between
        heapq.heappush(self.ends, end)
        return self.prefill_free_at + between, end


class Revision:
    def __init__(self, chance: random.Random, cells: int, fault: Fault) -> None:
        self._chance, self._fault = chance, fault
        self._cells = [Cell(chance.lognormvariate(0, 0.03)) for _ in range(cells)]
        self._cell_of: dict[int, Cell] = {}

    def warm(self, workload: Workload) -> None:
        keys = [system_prompt(number, workload.system_tokens).key for number in range(workload.system_prompts + 1)]
        for cell in self._cells:
            cell.cached.update(keys)

    def stall_now_and_then(self, second: float) -> None:
        for cell in self._cells:
            if self._chance.random() < 1 / SECONDS_BETWEEN_STALLS:
                cell.prefill_free_at = max(cell.prefill_free_at, second + STALL_SECONDS)

    def serve(self, now: float, request: Request, chance_of_error: float) -> Served:
        chance, fault = self._chance, self._fault
        if request.fails_with:
            return Served(request.fails_with, now, now)
        if fault.context_tokens and request.texts[-1].prompt_tokens > fault.context_tokens:
            return Served(400, now, now, met_fault=True)
        is_faulty = chance.random() < fault.errors
        if is_faulty and fault.status != 200:
            return Served(fault.status, now, now, met_fault=True)
        is_unlucky = chance.random() < chance_of_error
        if is_unlucky and chance.random() < 0.5:
            return Served(500, now, now)

        slowdown = fault.slowdown if chance.random() < fault.slowed else 1
        cell = self._route(now, request)
        new_tokens = self._prefill(cell, request)
        first, end = cell.serve(now, new_tokens * fault.prefill_slowdown, request.answer_tokens, slowdown)
        is_slower = slowdown > 1 or fault.prefill_slowdown > 1 or not fault.caches
        return Served(200, first, end, has_error_event=is_faulty or is_unlucky, met_fault=is_faulty or is_slower)

    def _route(self, now: float, request: Request) -> Cell:
        """The cell of the last turn, or the less busy of two."""
        if len(self._cells) == 1:
            return self._cells[0]
        cell, other = self._chance.choices(self._cells, k=2)
        if other.running(now) < cell.running(now):
            cell = other

        texts = request.texts
        last_turns = self._cell_of.get(texts[-3].key) if len(texts) > 3 else None
        if last_turns and last_turns.running(now) <= cell.running(now) + IMBALANCE:
            cell = last_turns
        self._cell_of[texts[-1].key] = cell
        return cell

    def _prefill(self, cell: Cell, request: Request) -> int:
        """The tokens that the cell had not cached."""
        new_tokens = 0
        for text in reversed(request.texts):
            if text.key in cell.cached:
                break
            new_tokens += text.tokens
            if self._fault.caches:
                cell.cached.add(text.key)
        return new_tokens
