"""The requests, with the times at which they are sent. No request waits for another's answer."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

TOKEN_BYTES = 4
ANSWER_TOKENS = 100
REQUESTS_PER_SECOND = 9
TURNS = 6
SYSTEM_PROMPTS = 40
WORDS = ["".join(letters) + " " for letters in itertools.product("bdfgklmnprst", "aeiou", "bdgklmnprstx")]

Message = dict[str, str]


class Request(NamedTuple):
    seconds: float
    messages: list[Message]


def chats(chance: random.Random, seconds: float) -> Iterator[Request]:
    """Conversations of six turns, which share only a short system prompt."""
    system = _message(chance, "system", 500)
    for at in _arrivals(chance, REQUESTS_PER_SECOND / TURNS, seconds):
        messages = [system, _message(chance, "user", chance.randint(500, 3000))]
        for _ in range(TURNS):
            if at < seconds:
                yield Request(at, messages)
            answer = _message(chance, "assistant", ANSWER_TOKENS)
            messages = [*messages, answer, _message(chance, "user", chance.randint(100, 600))]
            at += chance.uniform(3, 6)


def system_prompts(chance: random.Random, seconds: float) -> Iterator[Request]:
    """Single questions under long system prompts, which are used by Zipf's law and do not all fit into one cache."""
    prompts = [_message(chance, "system", 2000) for _ in range(SYSTEM_PROMPTS)]
    weights = [1 / rank for rank in range(1, SYSTEM_PROMPTS + 1)]
    for at in _arrivals(chance, REQUESTS_PER_SECOND, seconds):
        [system] = chance.choices(prompts, weights)
        yield Request(at, [system, _message(chance, "user", chance.randint(200, 800))])


def _arrivals(chance: random.Random, per_second: float, seconds: float) -> Iterator[float]:
    at = 0.0
    while at < seconds:
        yield at
        at += chance.expovariate(per_second)


def _message(chance: random.Random, role: str, tokens: int) -> Message:
    return {"role": role, "content": "".join(chance.choices(WORDS, k=tokens))}


WORKLOADS: dict[str, Callable[[random.Random, float], Iterator[Request]]] = {
    "chats": chats,
    "system-prompts": system_prompts,
}
