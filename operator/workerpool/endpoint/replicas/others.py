"""The other replicas that this one hears."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass

from workerpool.endpoint.replicas.news import Outbox

ANSWER_SECONDS = 0.5


@dataclass
class Other:
    question: int = 0  # its last
    answer: int = 0  # to ours
    is_late: bool = False  # It has not answered in time, and is not waited for until it is heard again.


class Others:
    def __init__(self, outbox: Outbox) -> None:
        self.own_name = f"{time.time_ns():020}-{secrets.token_hex(4)}"
        self.heard: dict[str, Other] = {}  # by name
        self.question = 0
        self._outbox = outbox
        self._changed = asyncio.Event()

    @property
    def oldest(self) -> str:
        """The replica that reads the engines' gauges for all."""
        return min([self.own_name, *self.heard])

    def hear(self, name: str, question: int, answer: int) -> None:
        if question > self.heard.get(name, Other()).question:
            self._outbox.changed()
        self.heard[name] = Other(question, answer)
        self._wake()

    def forget(self, name: str) -> None:
        self.heard.pop(name, None)
        self._wake()

    async def exchange(self) -> None:
        """Returns when each has heard this replica's state as it is now, and has told its own since."""
        if not self.heard:
            return
        self.question += 1
        question = self.question
        self._outbox.changed()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                while self._awaited(question):
                    await self._changed.wait()
        for other in self._awaited(question):
            other.is_late = True

    def _awaited(self, question: int) -> list[Other]:
        return [other for other in self.heard.values() if other.answer < question and not other.is_late]

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
