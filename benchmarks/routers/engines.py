"""Stand-in engines, each with a bounded prefix cache and vLLM's gauges, which read one prompt at a time.

An engine only sleeps until times that it has worked out, so a busy machine does not make it slower. It refuses requests
for any other model. A token is four bytes.

Usage: python -m benchmarks.routers.engines MODEL=PORT...
"""

import asyncio
import json
import sys
import time
import zlib
from array import array
from collections import OrderedDict

import msgspec
import uvloop
from aiohttp import web

from benchmarks.routers.workloads import ANSWER_TOKENS, TOKEN_BYTES, Message

CACHE_TOKENS = 60_000
BLOCK_TOKENS = 16
PROMPT_TOKENS_PER_SECOND = 3000
STEP_SECONDS = 0.03  # from the end of reading to the first token
ANSWER_SECONDS = 2


class Chat(msgspec.Struct):
    model: str
    messages: list[Message]

    def text(self) -> bytes:
        return "".join(f"<{message['role']}>{message['content']}" for message in self.messages).encode()


class Cache:
    """As in vLLM, it forgets the least recently used blocks, and the end of a prompt before its beginning."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def read(self, text: bytes) -> int:
        """Keeps the prompt, and returns how many of its tokens were there."""
        size = BLOCK_TOKENS * TOKEN_BYTES
        digest, blocks = 0, []
        for end in range(size, len(text) + 1, size):
            digest = zlib.crc32(text[end - size : end], digest)
            blocks.append(digest)
        found = next((index for index, block in enumerate(blocks) if block not in self._blocks), len(blocks))

        for block in reversed(blocks):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > CACHE_TOKENS // BLOCK_TOKENS:
            self._blocks.popitem(last=False)
        return found * BLOCK_TOKENS


class Engine:
    def __init__(self, model: str) -> None:
        self._model, self._cache = model, Cache()
        self._reads_until = 0.0
        self._requests: list[tuple[float, int]] = []  # when its reading begins, and its tokens

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/chat/completions", self._complete),
            web.post("/v1/chat/completions/render", self._render),
            web.get("/metrics", self._metrics),
            web.get("/v1/models", self._models),
            web.get("/version", self._version),
            web.get("/health", self._version),
        ]

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        chat = msgspec.json.decode(await request.read(), type=Chat)
        if chat.model != self._model:
            raise web.HTTPNotFound(text=f"This engine serves {self._model}, and not {chat.model}.")

        text = chat.text()
        tokens, cached = len(text) // TOKEN_BYTES, self._cache.read(text)
        begins = max(time.monotonic(), self._reads_until)
        self._reads_until = begins + (tokens - cached) / PROMPT_TOKENS_PER_SECOND
        first_token = self._reads_until + STEP_SECONDS
        usage = {"prompt_tokens": tokens, "completion_tokens": ANSWER_TOKENS, "total_tokens": tokens + ANSWER_TOKENS}
        details = {"prompt_tokens_details": {"cached_tokens": cached}}

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._requests.append((begins, tokens))
        try:
            await response.prepare(request)
            await asyncio.sleep(first_token - time.monotonic())
            await response.write(self._event(choices=[{"index": 0, "delta": {"content": "Well"}}]))
            await asyncio.sleep(first_token + ANSWER_SECONDS - time.monotonic())
            last = self._event(choices=[{"index": 0, "delta": {"content": "."}, "finish_reason": "length"}])
            await response.write(last + self._event(choices=[], usage=usage | details) + b"data: [DONE]\n\n")
        finally:
            self._requests.remove((begins, tokens))
        return response

    def _event(self, **fields: object) -> bytes:
        head = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 0, "model": self._model}
        return f"data: {json.dumps(head | fields)}\n\n".encode()

    async def _render(self, request: web.Request) -> web.Response:
        """vllm-router's `cache_aware` asks for each prompt's tokens."""
        text = msgspec.json.decode(await request.read(), type=Chat).text()
        tokens = array("I", text[: len(text) - len(text) % TOKEN_BYTES]).tolist()
        body = msgspec.json.encode({"model": self._model, "token_ids": tokens})
        return web.Response(body=body, content_type="application/json")

    async def _metrics(self, _: web.Request) -> web.Response:
        now = time.monotonic()
        running = [tokens for begins, tokens in self._requests if begins <= now]
        gauges = {
            "num_requests_running": len(running),
            "num_requests_waiting": len(self._requests) - len(running),
            "kv_cache_usage_perc": min(1, sum(running) / CACHE_TOKENS),
        }
        labels = f'{{engine="0",model_name="{self._model}"}}'
        lines = [f"# TYPE vllm:{name} gauge\nvllm:{name}{labels} {float(value)}\n" for name, value in gauges.items()]
        return web.Response(text="".join(lines))

    async def _models(self, _: web.Request) -> web.Response:
        card = {"id": self._model, "object": "model", "created": 0, "owned_by": "vllm", "root": self._model}
        return web.json_response({"object": "list", "data": [card | {"max_model_len": CACHE_TOKENS}]})

    async def _version(self, _: web.Request) -> web.Response:
        return web.json_response({"version": "0.32.0"})


async def serve(arguments: list[str]) -> None:
    for argument in arguments:
        model, _, port = argument.partition("=")
        app = web.Application()
        app.add_routes(Engine(model).routes())
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(port)).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1:]))
