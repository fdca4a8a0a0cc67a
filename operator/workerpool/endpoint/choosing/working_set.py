"""How much of an engine's cache is in use. A conversation that waits for its user has no request, but counts."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from workerpool.endpoint.choosing.fading import Fading
from workerpool.endpoint.choosing.prefixes import first_blocks, tokens_of

HALF_LIFE_SECONDS = 60
MOST_MARKS = 2048


class WorkingSet:
    """Each token counts once, and fades from its last use."""

    def __init__(self) -> None:
        self._tokens = Fading(HALF_LIFE_SECONDS)
        self._last_used: OrderedDict[int, float] = OrderedDict()  # for the blocks at which prompts end or branch off

    def tokens(self, now: float) -> float:
        return self._tokens.at(now)

    def add(self, blocks: Sequence[int], cached_tokens: int, now: float) -> None:
        cached_blocks = first_blocks(blocks, cached_tokens)
        still_counted = 0.0
        if cached_blocks:
            age = now - self._last_used.get(cached_blocks[-1], now)
            still_counted = cached_tokens * math.exp2(-age / HALF_LIFE_SECONDS)
        self._tokens.add(tokens_of(blocks) - still_counted, now)

        for block in (*cached_blocks[-1:], *blocks[-1:]):
            self._last_used[block] = now
            self._last_used.move_to_end(block)
        while len(self._last_used) > MOST_MARKS:
            self._last_used.popitem(last=False)
