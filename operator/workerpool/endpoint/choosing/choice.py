"""Which engine takes a request, and which of a client's waiting requests takes an engine's room.

An engine costs `(unread + new + DECODING_TOKENS) * (requests + 1)`: the work that it has to do before and for this
request, times the requests that this work holds up. `unread` are the prompt tokens that it has yet to compute for
others, and `new` those of this prompt that it has not cached. Without the constant, this is LMetric (arXiv 2603.15202).
"""

from collections.abc import Sequence
from typing import NamedTuple

# Writing the answer, as so many prompt tokens. Without it, all the chats with one system prompt pile onto one engine.
DECODING_TOKENS = 500
# So many of a client's requests are looked at, and none is passed over more often.
LOOK_AHEAD = 16


class Candidate(NamedTuple):
    """An engine, as one request finds it."""

    requests: int
    unread_tokens: int
    context_tokens: int  # the whole prompts of its requests
    cached_tokens: int  # of this request
    cache_tokens: int  # all that its cache is believed to hold


class Waiting(NamedTuple):
    """A request, while only some engines have room."""

    tokens: int
    cached_with_room: int  # the most that an engine with room has of it
    cached_anywhere: int
    times_passed_over: int


def choose_engine(tokens: int, candidates: Sequence[Candidate]) -> int:
    """Returns an index. Among equals, the emptiest cache takes the prompt."""

    def cost(index: int) -> tuple[int, int]:
        engine = candidates[index]
        work = engine.unread_tokens + tokens - engine.cached_tokens + DECODING_TOKENS
        return work * (engine.requests + 1), engine.cache_tokens

    return min(range(len(candidates)), key=cost)


def choose_request(waiting: Sequence[Waiting]) -> int:
    """Returns an index into `waiting`, which has the oldest first.

    While all engines are full, room comes at one engine at a time. Taken in order, requests would find their cache only
    by chance, so the one that loses least by going now is taken.
    """
    if waiting[0].times_passed_over >= LOOK_AHEAD:
        return 0
    return min(range(len(waiting)), key=lambda index: waiting[index].cached_anywhere - waiting[index].cached_with_room)
