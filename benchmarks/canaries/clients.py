"""Made-up clients. Their requests have real bodies, since the endpoint tells conversations apart by those."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache

CHAT, COMPLETIONS, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
BYTES_PER_TOKEN = 4
MAX_MESSAGE_TOKENS = 16_000


@dataclass(frozen=True)
class Workload:
    """Lengths and pauses are the medians of log-normal distributions."""

    path: str = CHAT
    streamed: bool = True
    turns: tuple[int, int] = (1, 1)
    pause_seconds: float = 10
    system_prompts: int = 1
    system_tokens: int = 2000
    question_tokens: int = 150
    answer_tokens: int = 100
    examples: int = 0
    """Questions and answers with which every conversation opens."""
    kept_turns: int | None = None
    """Earlier turns are dropped from a request."""
    bad_share: float = 0
    """One more client sends so many requests for each good one, and every engine fails them."""
    errors: float = 0.002
    """The share of requests that fail by chance, at either revision."""


WORKLOADS = {
    "Single prompts": Workload(system_prompts=100, system_tokens=500, question_tokens=300),
    "Chats": Workload(turns=(4, 16)),
    "Agents": Workload(path=MESSAGES, turns=(10, 40), pause_seconds=2, system_tokens=6000, question_tokens=500),
    "Chats and a bad client": Workload(turns=(4, 16), bad_share=0.5),
    "Slow chats": Workload(path=RESPONSES, turns=(2, 10), pause_seconds=45, system_prompts=20, question_tokens=400),
    "Worked examples": Workload(streamed=False, examples=3, answer_tokens=20),
    "Chats that drop old turns": Workload(turns=(8, 24), kept_turns=3, question_tokens=80),
    "Growing plain prompts": Workload(path=COMPLETIONS, turns=(4, 16), system_tokens=1000),
    "Chats on flaky engines": Workload(turns=(4, 16), errors=0.03),
    "Questions about documents": Workload(system_prompts=5, system_tokens=1500, question_tokens=900, answer_tokens=60),
    "Code completions": Workload(
        path=COMPLETIONS, turns=(5, 30), pause_seconds=3, system_prompts=10, question_tokens=100, answer_tokens=15
    ),
}


class Text:
    """A message, whose words are its name and then dots. `key` stands for the whole prompt up to it."""

    __slots__ = ("key", "message", "name", "prompt_tokens", "role", "tokens", "words")

    def __init__(self, before: "Text | None", role: bytes, name: bytes, tokens: int) -> None:
        self.role, self.name, self.tokens = role, name, tokens
        self.words = name.ljust(tokens * BYTES_PER_TOKEN, b".")
        self.message = b'{"role":"%b","content":"%b"}' % (role, self.words)
        self.key: int = hash((before.key if before else 0, name))
        self.prompt_tokens: int = tokens + (before.prompt_tokens if before else 0)


@lru_cache(maxsize=1000)
def system_prompt(number: int, tokens: int) -> Text:
    return Text(None, b"system", b"system %d" % number, tokens)


@dataclass(slots=True)
class Request:
    texts: list[Text]
    """The system prompt, and then questions and answers in turn."""
    answer_tokens: int
    fails_with: int | None = None
    """The status, if it is a bad request."""

    def body(self, workload: Workload) -> bytearray:
        body = bytearray(b'{"model":"m","stream":%b,' % (b"true" if workload.streamed else b"false"))
        if workload.path == COMPLETIONS:
            body += b'"prompt":"%b"}' % b"".join([text.words for text in self.texts])
            return body

        system, *texts = self.texts
        if workload.path == MESSAGES:
            body += b'"system":"%b","messages":[' % system.words
        elif workload.path == RESPONSES:
            body += b'"instructions":"%b","input":[' % system.words
        else:
            body += b'"messages":[%b,' % system.message
        body += b",".join([text.message for text in texts])
        body += b"]}"
        return body


class Conversation:
    def __init__(self, chance: random.Random, workload: Workload) -> None:
        self._chance, self._workload = chance, workload
        self.turns_left = chance.randint(*workload.turns)
        # A few system prompts are common, and most are rare.
        self._texts = [system_prompt(int(workload.system_prompts ** chance.random()), workload.system_tokens)]
        for index in range(workload.examples):
            self._add(b"user", b"example %d" % index, 100)
            self._add(b"assistant", b"solution %d" % index, 100)
        self._opening = len(self._texts)
        # Some conversations are wordy throughout, which makes their turns alike.
        self._wordiness = chance.lognormvariate(0, 0.6)

    def next_request(self) -> Request:
        workload = self._workload
        if workload.kept_turns and len(self._texts) > self._opening + 2 * workload.kept_turns:
            kept = self._texts[-2 * workload.kept_turns :]
            del self._texts[self._opening :]
            for text in kept:
                self._add(text.role, text.name, text.tokens)

        self._add(b"user", self._name(), self._tokens(workload.question_tokens))
        request = Request(self._texts.copy(), self._tokens(workload.answer_tokens))
        self.turns_left -= 1
        if self.turns_left:
            self._add(b"assistant", self._name(), request.answer_tokens)
        return request

    def pause_seconds(self) -> float:
        return self._chance.lognormvariate(math.log(self._workload.pause_seconds), 0.8)

    def _add(self, role: bytes, name: bytes, tokens: int) -> None:
        self._texts.append(Text(self._texts[-1], role, name, tokens))

    def _name(self) -> bytes:
        return b"%x" % self._chance.getrandbits(64)

    def _tokens(self, median: int) -> int:
        tokens = self._wordiness * median * math.exp(self._chance.gauss(0, 0.8))
        return min(MAX_MESSAGE_TOKENS, 2 + int(tokens))


def bad_request(chance: random.Random) -> Request:
    """Half are the same request, over and over. llama.cpp answers some bad requests with 500."""
    if chance.random() < 0.5:
        name, status = b"again", 500
    else:
        name, status = b"%x" % chance.getrandbits(64), chance.choice((400, 500))
    system = Text(None, b"system", b"bad", 10)
    return Request([system, Text(system, b"user", name, 50)], 0, fails_with=status)
