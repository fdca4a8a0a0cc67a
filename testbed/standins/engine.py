"""What the stand-in SGLang and the stand-in vLLM share: the OpenAI API, over made-up tokens.

`/v1/chat/completions` and `/v1/completions` answer "0 1 2 ...", one number for each of `max_tokens` (default 8), with
`finish_reason: length`. A chat stream begins with an event that has only the role. A complete stream has that finish
reason and then `data: [DONE]`. `tests/testbed/test_standins.py` holds the replies to recordings of the real engines.

Each word of a prompt counts as one token. An answer that is not streamed has `usage`. A stream has it only with
`stream_options.include_usage`, in a last event whose `choices` are empty. A request that does not fit the context
(8,192 tokens, unless the engine's own flag says otherwise) gets a 400. Requests beyond `--max-num-seqs` or
`--max-running-requests` queue. Generation stops when the client hangs up, which `/metrics` shows. A request's
`X-Request-Id` is logged. The routes for adapters and for trainers are the real ones; each engine's file lists them.

Every response and every event of a stream has a key `standin`: `{"engine": WHO}`, and from a decode engine also
`"prefill": WHO`, which it asked the prefill engine for over the bootstrap or side-channel port. WHO has `address`
(the engine's host:port), `path` (the weights), `weight_version`, `role`, `ranks` (those that met), `pod` and
`generation`. If an adapter answered, it also has `adapter`: its `name`, its `path`, and the `revision` in its
`adapter_config.json`.

| Knob | Effect |
| --- | --- |
| `pace=0.05` in the prompt | Seconds for each token. Routers drop unknown fields, so it goes in the text. |
| STANDIN_TOKEN_SECONDS | The pace of other requests. Default 0. |
| STANDIN_BATCH_SLOWDOWN | Each further running request adds this share to the pace. Default 0. |
| STANDIN_PREFILL_SECONDS | Seconds for each token of a prompt. An engine computes one prompt at a time. Default 0. |
| STANDIN_LOAD_SECONDS | How long loading the weights takes. Default 0. |
| STANDIN_ADAPTER_SECONDS | How long loading an adapter takes. Default 0. |
| STANDIN_CRASH | Last words: the engine prints them after loading, and exits with 1. |
| STANDIN_CRASH_ON | If set, it crashes only on the node with this address. |
| STANDIN_FAIL_SHARE | This share of requests gets a 500. |
| STANDIN_CUT_SHARE | This share of streams ends with an error event after its second token. |
| POST /standin/freeze, /standin/thaw | The scheduler stops, and its metrics with it. /health goes on passing. |
| POST /standin/kill | The process ends at once, as if killed, and answers nothing. |
| STANDIN_FREEZE_AFTER | It freezes with the first request beyond this many. |
| STANDIN_POD, STANDIN_GENERATION | Reported in WHO. `testbed.standins.IDENTITY` sets them. |
"""

import contextlib
import itertools
import json
import os
import random
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from testbed.standins import completions, web
from testbed.standins.adapters import Adapters
from testbed.standins.scheduler import Scheduler, Sequence, knob
from testbed.standins.web import Json, Reply, Request

COMPLETIONS = ("/v1/chat/completions", "/v1/completions")
CONTEXT_TOKENS = 8192
MEETING_SECONDS, TRANSFER_SECONDS = 20, 300
ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}
SHUTTING_DOWN, FAULT = "the engine is shutting down", "the stand-in was told to fail"

# Does a request's part in prefill/decode, and returns more to report under `standin`. What it leaves on the stack is
# run after the reply.
Transfer = Callable[[Json, contextlib.ExitStack], Json]


def load_weights() -> None:
    time.sleep(knob("LOAD_SECONDS"))
    here = os.environ.get("STANDIN_CRASH_ON") in (None, os.environ.get("WORKERPOOL_HOST"))
    if here and (last_words := os.environ.get("STANDIN_CRASH")):
        sys.exit(last_words)


def ask_prefill(url: str) -> Json:
    """Stands in for the transfer of a KV cache."""
    status, body, _ = web.call("GET", url, timeout=TRANSFER_SECONDS + 5)
    if status != 200:
        raise OSError(f"{url} answered {status}")
    return {"prefill": json.loads(body)}


class Protocol(NamedTuple):
    """What the real engines answer differently."""

    error: Callable[[int, str, str, str | None], Json]  # from a status, a type, a message and the field at fault
    finishes_chat_apart: bool  # whether a chat stream's finish reason has an event of its own
    metrics_format: str


class Limits(NamedTuple):
    context: int
    running: int
    adapter_rank: int


class Engine:
    def __init__(
        self, name: str, path: str, address: str, role: str, ranks: list[int], limits: Limits, protocol: Protocol
    ) -> None:
        self.name, self._context, self._protocol = name, limits.context, protocol
        self.who: Json = {"address": address, "path": path, "role": role, "ranks": ranks}
        self.who |= {key: os.environ.get(f"STANDIN_{key.upper()}", "") for key in ("pod", "generation")}
        self.who["weight_version"] = "default"
        self.scheduler, self.adapters = Scheduler(limits.running), Adapters(limits.adapter_rank)
        self.open = Counter[str]()  # the requests without a whole reply, by path
        self._arrivals, self._random = itertools.count(), random.Random(0)
        self._shutting_down = False
        self._change = threading.Condition()

    def wait_until_idle(self, timeout: float | None = None) -> None:
        with self._change:
            self._change.wait_for(lambda: not self.open.total(), timeout)

    def shut_down(self) -> None:
        self._shutting_down = True
        self.scheduler.abort()

    def metrics(self, values: Mapping[str, float]) -> Reply:
        """A key is a metric, and after a space any labels that the series has besides the model's name."""
        lines: dict[str, None] = {}
        for series, value in values.items():
            metric, *labels = series.split()
            lines[f"# TYPE {metric} {'counter' if metric.endswith('_total') else 'gauge'}\n"] = None
            labels.append(f'model_name="{self.name}"')
            lines[f"{metric}{{{','.join(labels)}}} {float(value)}\n"] = None
        kind = f"text/plain; version={self._protocol.metrics_format}; charset=utf-8"
        return Reply(body="".join(lines).encode(), content_type=kind)

    def error(self, status: int, message: str, field: str | None = None, kind: str = "") -> Reply:
        return Reply(status, self._protocol.error(status, kind or ERROR_TYPES[status], message, field))

    def models(self) -> Reply:
        card = {"object": "model", "created": int(time.time()), "owned_by": "stand-in"}
        base = card | {"id": self.name, "parent": None, "max_model_len": self._context}
        loaded = self.adapters.loaded.values()
        adapters = [card | {"id": each["name"], "root": each["path"], "parent": self.name} for each in loaded]
        return Reply(body={"object": "list", "data": [base, *adapters]})

    def control(self, request: Request) -> Reply:
        """The routes that no real engine has."""
        if request.path == "/standin/freeze":
            self._freeze()
        elif request.path == "/standin/thaw":
            self.scheduler.go_on("frozen")
        elif request.path == "/standin/kill":
            os._exit(137)
        else:
            return web.NOT_FOUND
        return Reply(body={})

    def complete(
        self, request: Request, transfer: Transfer, adapter: Json | None = None, extra: Json | None = None
    ) -> Reply:
        if request_id := request.headers.get("x-request-id"):
            print(f"stand-in: received request {request_id}", flush=True)
        try:
            body = request.json()
            prompt = completions.prompt_tokens(body)
        except json.JSONDecodeError as failure:
            return self.error(400, f"The body is not JSON: {failure}", f"body.{failure.pos}", "Bad Request")
        except (ValueError, KeyError, TypeError) as failure:
            field = "body.messages" if "chat" in request.path else "body.prompt"
            return self.error(400, f"The request is not valid: {failure!r}", field, "Bad Request")
        wanted = body.get("max_completion_tokens") or body.get("max_tokens") or 8
        if prompt + wanted > self._context:
            return self._too_long(prompt, wanted)
        if self._random.random() < knob("FAIL_SHARE"):
            return self.error(500, FAULT)
        if next(self._arrivals) == float(os.environ.get("STANDIN_FREEZE_AFTER", -1)):
            self._freeze(seen=1)

        sequence = self._sequence(request, prompt, wanted)
        afterwards = contextlib.ExitStack()
        self._count_open(request.path, 1)
        afterwards.callback(self._count_open, request.path, -1)
        try:
            report = transfer(body, afterwards)
            sequence.prefilled = "prefill" in report
            if adapter:
                afterwards.enter_context(self.adapters.using(adapter["name"]))
            used = {"adapter": adapter} if adapter else {}
            reply = self._generate(
                request,
                sequence,
                lambda: {"standin": {"engine": self.who | used, **report}, **(extra or {})},
                afterwards,
            )
        except (OSError, KeyError) as failure:
            reply = self.error(500, f"KV transfer failed: {failure!r}")
        return reply._replace(sent=afterwards.close)

    def _too_long(self, prompt: int, wanted: int) -> Reply:
        limit = f"This model's maximum context length is {self._context} tokens"
        field = "max_tokens" if wanted > self._context else "input_tokens"
        return self.error(400, f"{limit}, but the prompt has {prompt} and {wanted} more were requested.", field)

    def _sequence(self, request: Request, prompt: int, wanted: int) -> Sequence:
        """A request sets its own seconds for each token by having `pace=` anywhere in its body."""
        pace = knob("TOKEN_SECONDS")
        asked = re.search(rb"pace=(\d+\.?\d*)", request.body)
        if asked:
            pace = float(asked[1])
        if self.who["role"] == "prefill":
            wanted = 1
        return Sequence(prompt, wanted, pace, request.hung_up)

    def _freeze(self, seen: int = 0) -> None:
        """`seen` is the request that it freezes on, which its last report counts."""
        print("stand-in: the scheduler has frozen", flush=True)
        self.scheduler.count(running=seen)
        self.scheduler.stop("frozen")
        self.scheduler.count(running=-seen)

    def _count_open(self, path: str, step: int) -> None:
        with self._change:
            self.open[path] += step
            self._change.notify_all()

    def _generate(
        self, request: Request, sequence: Sequence, extra: Callable[[], Json], afterwards: contextlib.ExitStack
    ) -> Reply:
        body = request.json()
        name = body.get("model") or self.name  # SGLang answers under whatever name it is asked for.
        cut = bool(body.get("stream")) and self._random.random() < knob("CUT_SHARE")
        completion = completions.Completion(
            body,
            "chat" in request.path,
            sequence,
            lambda: {"model": name} | extra(),
            lambda: SHUTTING_DOWN if self._shutting_down else FAULT if cut else "",
        )
        tokens = afterwards.enter_context(contextlib.closing(self.scheduler.run(sequence)))
        if body.get("stream"):
            events = completion.events(itertools.islice(tokens, 2 if cut else None), self._protocol.finishes_chat_apart)
            return Reply(body=events, content_type="text/event-stream; charset=utf-8")
        text = "".join(tokens)
        if sequence.aborted and self._shutting_down:
            return self.error(500, SHUTTING_DOWN)
        return Reply(body=completion.whole(text))
