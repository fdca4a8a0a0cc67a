import random

import pytest

from workerpool.endpoint.choosing.prefixes import BYTES_PER_TOKEN, PrefixCache, prompt_of


def cache_of(*texts, **limits):
    cache = PrefixCache(**limits)
    for text in texts:
        cache.add(prompt_of(text).blocks)
    return cache


@pytest.mark.parametrize("shared", [0, 63, 64, 1000, 50_000, 2_000_000])
def test_what_is_cached_is_the_shared_beginning_less_one_block_at_most(shared):
    chance = random.Random(shared)
    beginning = chance.randbytes(shared)
    cache = cache_of(beginning + chance.randbytes(5000))
    cached_bytes = BYTES_PER_TOKEN * cache.cached_tokens(prompt_of(beginning + chance.randbytes(5000)))
    assert shared - max(63, shared / 16) <= cached_bytes <= shared


def test_prompts_with_different_seeds_share_nothing():
    assert cache_of(b"a" * 1000).cached_tokens(prompt_of(b"a" * 1000, b"adapter")) == 0


def test_an_empty_prompt_has_a_token_and_is_never_cached():
    assert (prompt_of(b"").tokens, cache_of(b"").cached_tokens(prompt_of(b""))) == (1, 0)


def test_the_least_recently_used_prompt_is_forgotten_first():
    a, b, c = b"a" * 640, b"b" * 640, b"c" * 640
    cache = cache_of(a, b, a, c, most_tokens=400)
    assert [cache.cached_tokens(prompt_of(text)) for text in (a, b, c)] == [160, 80, 160]


@pytest.mark.parametrize("seed", range(5))
def test_a_cache_keeps_its_bounds_and_with_any_block_all_those_before_it(seed):
    chance = random.Random(seed)
    cache, texts = PrefixCache(most_tokens=chance.randint(500, 3000), most_blocks=chance.randint(30, 150)), [b""]
    for _ in range(100):
        texts.append(chance.choice(texts)[: chance.randrange(4000)] + chance.randbytes(chance.randrange(2000)))
        cache.add(prompt_of(texts[-1]).blocks)
        blocks, sizes = cache.content()
        assert sum(sizes) == cache.tokens <= cache.most_tokens
        assert len(blocks) <= cache.most_blocks

        text = chance.choice(texts)
        known = [block in blocks for block in prompt_of(text).blocks]
        assert known == sorted(known, reverse=True)
        cached = [cache.cached_tokens(prompt_of(text[:length])) for length in range(0, len(text), 500)]
        assert cached == sorted(cached)


def test_a_copy_forgets_in_the_same_order():
    cache, copy = cache_of(b"a" * 640, b"b" * 640, b"a" * 320), PrefixCache()
    copy.restore(*cache.content())
    assert (copy.content(), copy.tokens) == (cache.content(), cache.tokens)
