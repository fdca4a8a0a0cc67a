"""Continuous streaming load for the stand-in engines, which reads every stream to its end and checks each token."""

import http.client
import json
import random
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from testbed.cluster.client import Object
from testbed.waiting import wait_for

SILENCE_SECONDS = 60


@dataclass(frozen=True)
class Stream:
    began: float  # On the clock of time.monotonic()
    ended: float
    served_by: Object  # What the stand-ins said of themselves, if any token came.
    flaw: str | None


class Load:
    """A context manager. Each client sends its next request when the last has ended, and never tries one again."""

    def __init__(
        self, url: str, model: str, clients: int, seconds: Sequence[int], prompt: str = "pace=1", key: str = ""
    ) -> None:
        """`seconds` are the streams' lengths, of which each request picks one. At another pace they are tokens."""
        self.streams: list[Stream] = []
        self._address, self._model, self._prompt = urlsplit(url).netloc, model, prompt
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._stopping = threading.Event()
        self._clients = [
            threading.Thread(target=self._repeat, args=(seconds, random.Random(seed)), daemon=True)
            for seed in range(clients)
        ]

    def __enter__(self) -> Self:
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Lets the streams that are under way end, so that they count too."""
        self.stop_sending()
        for client in self._clients:
            client.join()

    def stop_sending(self) -> None:
        self._stopping.set()

    def flaws(self) -> list[str]:
        return [f"{s.flaw} (served by {s.served_by or 'nobody'})" for s in list(self.streams) if s.flaw]

    def await_answers(self, pods: Iterable[str]) -> None:
        """Waits until each of these engines has finished a stream that began after this call."""
        since, wanted = time.monotonic(), set(pods)

        def answered() -> bool:
            recent = [stream for stream in list(self.streams) if stream.began > since and not stream.flaw]
            return wanted <= {who["pod"] for stream in recent for who in stream.served_by.values()}

        wait_for(answered, f"answers from {sorted(wanted)}", 60)

    def _repeat(self, seconds: Sequence[int], chooser: random.Random) -> None:
        # Clients that kept in step would leave moments at which no long stream has just begun.
        self._stopping.wait(chooser.uniform(0, 3))
        while not self._stopping.is_set():
            self.streams.append(stream := self._stream(chooser.choice(seconds)))
            if stream.flaw:
                self._stopping.wait(0.5)  # Or an outage would turn the load into a flood.

    def _stream(self, tokens: int) -> Stream:
        message = {"role": "user", "content": self._prompt}
        body = {"model": self._model, "messages": [message], "max_tokens": tokens, "stream": True}
        began, data = time.monotonic(), list[str]()
        connection = http.client.HTTPConnection(self._address, timeout=SILENCE_SECONDS)
        try:
            connection.request("POST", "/v1/chat/completions", json.dumps(body), self._headers)
            response = connection.getresponse()
            if response.status != 200:
                return Stream(began, time.monotonic(), {}, f"status {response.status}: {response.read()[:300]!r}")
            for line in response:
                if line.startswith(b"data:"):
                    data.append(line.removeprefix(b"data:").strip().decode())
            flaw = _flaw(data, tokens)
        except (OSError, http.client.HTTPException) as error:
            flaw = f"{error!r} after {len(data)} of {tokens} tokens"
        finally:
            connection.close()
        return Stream(began, time.monotonic(), _event(data[0]).get("standin", {}) if data else {}, flaw)


def _flaw(data: Sequence[str], tokens: int) -> str | None:
    """An engine that is stopped ends a stream with an error event and [DONE], all under status 200."""
    choices = [choice for text in data for choice in _event(text).get("choices", ())]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    whole = text == "".join(f"{token} " for token in range(tokens)) and choices[-1]["finish_reason"] == "length"
    return None if whole and data[-1] == "[DONE]" else f"truncated to {text!r} of {tokens} tokens"


def _event(text: str) -> Object:
    try:
        event: Object = json.loads(text)
    except ValueError:  # [DONE], or a line that was cut
        return {}
    return event
