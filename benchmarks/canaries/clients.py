"""Made-up clients. Their requests have real bodies, since the endpoint tells conversations apart by those."""

import math
import random
from dataclasses import dataclass

import msgspec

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
}


@dataclass(frozen=True)
class Text:
    name: str
    tokens: int

    def __str__(self) -> str:
        return self.name.ljust(self.tokens * BYTES_PER_TOKEN, ".")


@dataclass(frozen=True)
class Request:
    texts: tuple[Text, ...]
    """The system prompt, and then questions and answers in turn."""
    answer_tokens: int
    fails_with: int | None = None
    """The status, if it is a bad request."""

    def body(self, workload: Workload) -> bytearray:
        system, *texts = map(str, self.texts)
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        fields: dict[str, object] = {"model": "m", "stream": workload.streamed}
        if workload.path == COMPLETIONS:
            fields["prompt"] = "".join([system, *texts])
        elif workload.path == MESSAGES:
            fields |= {"system": system, "messages": messages}
        elif workload.path == RESPONSES:
            fields |= {"instructions": system, "input": messages}
        else:
            fields["messages"] = [{"role": "system", "content": system}, *messages]
        return bytearray(msgspec.json.encode(fields))


class Conversation:
    def __init__(self, chance: random.Random, workload: Workload) -> None:
        self._chance, self._workload = chance, workload
        self.turns_left = chance.randint(*workload.turns)
        # A few system prompts are common, and most are rare.
        system = Text(f"system {int(workload.system_prompts ** chance.random())}", workload.system_tokens)
        self._opening = [system, *(Text(f"example {index}", 100) for index in range(2 * workload.examples))]
        self._history: list[Text] = []
        # Some conversations are wordy throughout, which makes their turns alike.
        self._wordiness = chance.lognormvariate(0, 0.6)

    def next_request(self) -> Request:
        workload = self._workload
        if workload.kept_turns:
            self._history = self._history[-2 * workload.kept_turns :]
        question, answer = self._text(workload.question_tokens), self._text(workload.answer_tokens)
        request = Request((*self._opening, *self._history, question), answer.tokens)
        self._history += [question, answer]
        self.turns_left -= 1
        return request

    def pause_seconds(self) -> float:
        return self._chance.lognormvariate(math.log(self._workload.pause_seconds), 0.8)

    def _text(self, median_tokens: int) -> Text:
        tokens = self._wordiness * self._chance.lognormvariate(math.log(median_tokens), 0.8)
        return Text(f"{self._chance.getrandbits(64):x}", min(MAX_MESSAGE_TOKENS, 2 + int(tokens)))


def bad_request(chance: random.Random) -> Request:
    """Half are the same request, over and over. llama.cpp answers some bad requests with 500."""
    name = "again" if chance.random() < 0.5 else f"{chance.getrandbits(64):x}"
    status = 500 if name == "again" else chance.choice((400, 500))
    return Request((Text("bad", 10), Text(name, 50)), 0, fails_with=status)
