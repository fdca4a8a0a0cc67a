"""What a request will take, going by its client's earlier ones. It is charged that until the engine has said."""

import math
from dataclasses import dataclass

from workerpool.endpoint.usage import Usage

FIRST_COMPLETION_TOKENS = 256
REMEMBERED_REQUESTS = 20
MOST_MISJUDGED = 4  # No language has more or fewer tokens in its bytes than by this factor.


@dataclass
class Expectation:
    """Means over one client's last requests at one path."""

    requests: int = 0
    guessed_prompt: float = 1  # from its bytes
    prompt: float = 1
    completion: float = 0
    seconds: float = 0

    def of(self, guessed_prompt: int, max_tokens: int | None) -> Usage:
        completion = round(self.completion)
        if not self.requests:
            completion = FIRST_COMPLETION_TOKENS if max_tokens is None else max_tokens
        if max_tokens is not None:
            completion = min(completion, max_tokens)
        ratio = min(max(self.prompt / self.guessed_prompt, 1 / MOST_MISJUDGED), MOST_MISJUDGED)
        return Usage(math.ceil(guessed_prompt * ratio), 0, completion, estimated=True)

    def learn(self, guessed_prompt: int, used: Usage, seconds: float) -> None:
        if used.estimated or not used.prompt:
            return
        self.requests = min(self.requests + 1, REMEMBERED_REQUESTS)
        self.guessed_prompt += (guessed_prompt - self.guessed_prompt) / self.requests
        self.prompt += (used.prompt - self.prompt) / self.requests
        self.completion += (used.completion - self.completion) / self.requests
        self.seconds += (seconds - self.seconds) / self.requests
