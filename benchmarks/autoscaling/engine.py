"""The model of an engine, and the latency that counts as good."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FIRST_TOKEN_SECONDS = 2.0
TOKEN_SECONDS = 0.1  # The mean over a response.


@dataclass(frozen=True)
class Engine:
    """Continuous batching. The defaults are round figures for an 8B model in 16 bits on an A100."""

    step_seconds: float = 0.010
    """A step reads the weights once, and gives each running request a token."""
    request_seconds: float = 0.0001
    """Each running request makes a step longer by this."""
    prompt_seconds: float = 0.0001
    """So does each token of a prompt."""
    chunk: int = 2048
    """The most prompt tokens in a step."""
    max_running: int = 256

    def work(self, requests: NDArray[np.void]) -> NDArray[np.float64]:
        """The seconds of a cell that each request takes when the batch is full."""
        token_seconds = self.request_seconds + self.step_seconds / self.max_running
        return np.asarray(requests["prompt"] * self.prompt_seconds + requests["output"] * token_seconds)
