import random

import pytest

from workerpool.endpoint.choosing.prefixes import PrefixCache, prompt_of
from workerpool.endpoint.choosing.working_set import HALF_LIFE_SECONDS, WorkingSet

A, B = (random.Random(seed).randbytes(400_000) for seed in "ab")


@pytest.mark.parametrize(
    ("uses", "tokens"),
    [
        ([(0, b"")], 0),
        ([(0, A), (0, B)], 200_000),
        ([(0, A), (0, A), (0, A + B)], 200_000),
        ([(0, A), (1, B)], 150_000),
        ([(0, A), (1, A), (5, A)], 100_000),
        ([(0, A + A), (0, A + B)], 300_000),
    ],
)
def test_each_token_counts_once_and_fades_from_its_last_use(uses, tokens):
    cache, working_set = PrefixCache(), WorkingSet()
    for half_lives, text in uses:
        prompt, now = prompt_of(text), half_lives * HALF_LIFE_SECONDS
        working_set.add(prompt.blocks, cache.cached_tokens(prompt), now)
        cache.add(prompt.blocks)
    assert working_set.tokens(now) == pytest.approx(tokens, rel=0.01)
