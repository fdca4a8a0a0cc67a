"""Which engine takes a request, and which of a client's waiting requests takes an engine's room.

An engine costs `work * batch + new * crowding`.

- The work is the prompt's `new` tokens, which the engine has not cached, the answer, and a part of what the engine has
  yet to read for others. It holds up every request of the batch. So far this is close to LMetric (arXiv 2603.15202).
- New tokens also push others out of the cache, which does the more harm the more of the cache is in use.

The constants were chosen in the simulator and with chats from aiperf; see docs/benchmarks.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

# Writing the answer, as so many prompt tokens. Without it, all the chats with one system prompt pile onto one engine.
DECODING_TOKENS = 500
# Waiting for others' prompts delays one request, but reading a prompt again takes that time from the whole pool.
UNREAD_WEIGHT = 0.1
# So many tokens of context, and so many of the working set, weigh as much as one request.
CONTEXT_TOKENS = 10_000
CROWDING_TOKENS = 2500
# Any cache has room for a working set of this size.
UNCROWDED_TOKENS = 20_000

# So many of a client's requests are looked at. One that has been passed over so often goes as soon as it is willing.
LOOK_AHEAD = 16
# A request gives up so much of its cache rather than wait for a full engine, and more with each second of waiting.
SMALL_LOSS_TOKENS = 200
LOSS_TOKENS_PER_SECOND = 1000


class Candidate(NamedTuple):
    """An engine, as one request finds it."""

    requests: int
    unread_tokens: int
    context_tokens: int  # the whole prompts of its requests
    working_set_tokens: float
    cached_tokens: int  # of this request
    cache_tokens: int  # all that its cache is believed to hold


class Waiting(NamedTuple):
    """A request, while only some engines have room."""

    lost_tokens: int  # how many more a full engine has cached of it than any with room
    seconds: float
    times_passed_over: int

    @property
    def is_willing(self) -> bool:
        return self.lost_tokens <= SMALL_LOSS_TOKENS + LOSS_TOKENS_PER_SECOND * self.seconds


def choose_engine(tokens: int, candidates: Sequence[Candidate]) -> int:
    """Returns an index. Among equals, the emptiest cache takes the prompt."""

    def cost(index: int) -> tuple[float, int]:
        engine = candidates[index]
        new = tokens - engine.cached_tokens
        work = new + DECODING_TOKENS + UNREAD_WEIGHT * engine.unread_tokens
        batch = 1 + engine.requests + engine.context_tokens / CONTEXT_TOKENS
        crowding = max(0, engine.working_set_tokens - UNCROWDED_TOKENS) / CROWDING_TOKENS
        return work * batch + new * crowding, engine.cache_tokens

    return min(range(len(candidates)), key=cost)


def choose_request(waiting: Sequence[Waiting]) -> int | None:
    """Returns an index into `waiting`, which has the oldest first, or None if all wait for the engines that have them.

    While all engines are full, room comes at one engine at a time. Taken in order, requests would find their cache only
    by chance, so the one that loses least by going now is taken.
    """
    willing = [index for index, request in enumerate(waiting) if request.is_willing]
    if not willing:
        return None
    if waiting[willing[0]].times_passed_over >= LOOK_AHEAD:
        return willing[0]
    return min(willing, key=lambda index: waiting[index].lost_tokens)
