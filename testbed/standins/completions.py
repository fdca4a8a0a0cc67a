"""The bodies and the events of OpenAI's API, around tokens that come from elsewhere."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from testbed.standins.scheduler import Sequence
from testbed.standins.web import Json


def prompt_tokens(body: Json) -> int:
    texts = [message["content"] for message in body["messages"]] if "messages" in body else [body["prompt"]]
    return sum(len(str(text).split()) for text in texts)


@dataclass(frozen=True)
class Completion:
    request: Json
    chat: bool
    sequence: Sequence
    extra: Callable[[], Json]  # more keys for each document
    failure: Callable[[], str]  # why the tokens ended early, or "" if the request was aborted

    def whole(self, text: str) -> Json:
        return self._document({"role": "assistant", "content": text}, self._finish_reason()) | self._usage()

    def events(self, tokens: Iterator[str], finishes_chat_apart: bool) -> Iterator[bytes]:
        sequence, finishes_apart = self.sequence, self.chat and finishes_chat_apart
        for token in tokens:
            if self.chat and sequence.generated == 1:
                yield _event(self._document({"role": "assistant", "content": ""}, None))
            last = sequence.generated == sequence.wanted and not finishes_apart
            yield _event(self._document({"content": token}, "length" if last else None))
        cut = sequence.generated < sequence.wanted
        if cut and (message := self.failure()):
            yield _event({"error": {"message": message, "code": 500}})
        else:
            if cut or finishes_apart:
                yield _event(self._document({}, self._finish_reason()))
            if (self.request.get("stream_options") or {}).get("include_usage"):
                yield _event(self._head() | {"choices": []} | self._usage())
        yield b"data: [DONE]\n\n"

    def _finish_reason(self) -> str:
        return "length" if self.sequence.generated == self.sequence.wanted else "abort"

    def _usage(self) -> Json:
        prompt, count = self.sequence.prompt, self.sequence.generated
        return {"usage": {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}}

    def _head(self) -> Json:
        chat_kind = "chat.completion.chunk" if self.request.get("stream") else "chat.completion"
        kind = chat_kind if self.chat else "text_completion"
        return {"id": "stand-in", "object": kind, "created": int(time.time())} | self.extra()

    def _document(self, message: Json, finish_reason: str | None) -> Json:
        key = "delta" if self.request.get("stream") else "message"
        content = {key: message} if self.chat else {"text": message.get("content", "")}
        return self._head() | {"choices": [{"index": 0, "finish_reason": finish_reason} | content]}


def _event(document: Json) -> bytes:
    return f"data: {json.dumps(document)}\n\n".encode()
