"""Turns the traces into requests. Each has one part for tuning, and another for the figures that are reported.

Every token of a workload has a place on one long line, and a prompt is a few spans of it. Two prompts that have the
same token have the same tokens before it.
"""

import argparse
import bisect
import gzip
import itertools
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.autoscaling.workloads import AZURE, recorded
from benchmarks.routing.engine import LARGE, SMALL, Model, Part
from workerpool.endpoint.choosing.prefixes import BLOCK_ENDS, BYTES_PER_TOKEN, Prompt

WEKA, MOONCAKE = "weka_agents.jsonl.gz", "mooncake_conversation.jsonl"
REQUESTS = 6000
LONGEST_PROMPT = 262_144
LONGEST_THOUGHT_SECONDS = 60
TRUE_BYTES_PER_TOKEN = 3.5  # The endpoint assumes another figure, as it will in life.
_BLOCK_ENDS = (np.array(BLOCK_ENDS) / TRUE_BYTES_PER_TOKEN).astype(int)
_APART = 10**9  # between things on the line that share nothing
_UNSHARED_PLACES = itertools.count(-_APART, -_APART)

Span = tuple[int, int]


@dataclass(eq=False)
class Request:
    spans: Sequence[Span]  # what it may share; the rest of its tokens are its own
    tokens: int
    output: int
    topic: int  # what its first message is a hash of
    pause: float = 0  # since the last arrival at one request a second, or since its conversation's last answer
    parts: list[Part] = field(default_factory=list)

    @cached_property
    def prompt(self) -> Prompt:
        """As the endpoint sees it. A block is named by the place of its last token."""
        spans = np.array([*self.spans, (next(_UNSHARED_PLACES), 0)])
        lengths = spans[:, 1] - spans[:, 0]
        starts = np.cumsum(lengths) - lengths
        last_tokens = _BLOCK_ENDS[: np.searchsorted(_BLOCK_ENDS, self.tokens, "right")] - 1
        within = np.searchsorted(starts, last_tokens, "right") - 1
        blocks = spans[within, 0] + last_tokens - starts[within]
        return Prompt(int(self.tokens * TRUE_BYTES_PER_TOKEN) // BYTES_PER_TOKEN + 1, blocks.tolist())


@dataclass(frozen=True)
class Workload:
    """Its load is requests a second, or with `has_turns` the conversations that go on at once."""

    conversations: Sequence[Sequence[Request]]
    model: Model
    first_token_seconds: float  # the target
    usual_load: float  # where a search begins
    has_turns: bool = False
    requests: int = REQUESTS


def traces_folder(argument: str) -> Path:
    for name in (WEKA, MOONCAKE, AZURE.format("conv")):
        if not Path(argument, name).is_file():
            raise argparse.ArgumentTypeError(f"{argument} has no {name}; see docs/benchmarks.md")
    return Path(argument)


def _cut_into_parts(requests: Sequence[Request]) -> None:
    cuts = sorted(
        {start for request in requests for start, _ in request.spans}
        | {stop for request in requests for _, stop in request.spans[:-1]}
    )
    for request in requests:
        for start, stop in request.spans:
            inner = cuts[bisect.bisect_left(cuts, start) : bisect.bisect_left(cuts, stop)]
            request.parts += [(left, right - left) for left, right in itertools.pairwise((*inner, stop))]


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, stop in spans:
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        if start < stop:
            joined.append((start, stop))
    return joined


def _singly(requests: Sequence[Request], model: Model, first_token_seconds: float, usual_load: float) -> Workload:
    _cut_into_parts(requests)
    conversations = [[request] for request in requests]
    return Workload(conversations, model, first_token_seconds, usual_load, requests=len(requests))


def _turns(conversation: dict[str, Any], number: int, system_start: int) -> list[Request]:
    system = (conversation["tool_tokens"] + conversation["system_tokens"]) // 64 * 64
    own_start = number * _APART
    turns = []
    for turn in conversation["requests"]:
        if turn["type"] == "subagent" or turn["in"] > LONGEST_PROMPT:
            continue
        spans = []
        for first, count in turn["hash_runs"]:
            start, stop = 64 * (first - 1), 64 * (first - 1 + count)
            spans.append((system_start + start, system_start + min(stop, system)))
            spans.append((own_start + max(start, system), own_start + stop))
        spans = _joined(spans)
        tokens = max(turn["in"], sum(stop - start for start, stop in spans), 1)
        pause = min(turn.get("think_time") or 0, LONGEST_THOUGHT_SECONDS)
        turns.append(Request(spans, tokens, max(1, turn["out"]), number, pause))
    return turns


def weka(traces: Path, part: int) -> Workload:
    """Conversations whose tools and system prompts have the same lengths are taken to share them."""
    with gzip.open(traces / WEKA) as file:
        rows = [json.loads(line) for line in file.readlines()[part::2]]
    systems: dict[tuple[int, int], int] = defaultdict(itertools.count(len(rows) * _APART, _APART).__next__)
    conversations = [_turns(row, n, systems[row["tool_tokens"], row["system_tokens"]]) for n, row in enumerate(rows)]
    _cut_into_parts([turn for turns in conversations for turn in turns])
    return Workload([turns for turns in conversations if turns], SMALL, 5, usual_load=40, has_turns=True)


def mooncake(traces: Path, part: int) -> Workload:
    lines = (traces / MOONCAKE).read_text().splitlines()
    half = len(lines) // 2
    rows = [json.loads(line) for line in lines[part * half : (part + 1) * half]]
    mean_gap = (rows[-1]["timestamp"] - rows[0]["timestamp"]) / len(rows)
    requests = []
    for before, row in itertools.pairwise([rows[0], *rows]):
        tokens, names = row["input_length"], row["hash_ids"]
        spans = _joined((512 * name, 512 * name + 512) for name in names[: tokens // 512])
        pause = (row["timestamp"] - before["timestamp"]) / mean_gap
        requests.append(Request(spans, tokens, max(1, row["output_length"]), names[:2][-1], pause))
    return _singly(requests, SMALL, 5, usual_load=9)


def shared_prompts(part: int, groups: int = 150, count: int = REQUESTS) -> Workload:
    """llm-d's: each system prompt of 6,000 tokens has five questions of 1,200, and every answer has 1,000."""
    chance = random.Random(part)
    prompts = list(itertools.product(range(groups), range(1, 6)))
    chance.shuffle(prompts)
    requests = []
    for group, question in itertools.islice(itertools.cycle(prompts), count):
        start = group * _APART
        spans = [(start, start + 6000), (start + 10_000 * question, start + 10_000 * question + 1200)]
        requests.append(Request(spans, 7200, 1000, group, chance.expovariate(1)))
    return _singly(requests, LARGE, 2, usual_load=10)


def unshared(traces: Path, part: int) -> Workload:
    chance = random.Random(part)
    rows = np.array_split(recorded(traces, "conv"), 2)[part][:REQUESTS].tolist()
    chance.shuffle(rows)
    requests = [Request((), row[1], row[2], number, chance.expovariate(1)) for number, row in enumerate(rows)]
    return _singly(requests, LARGE, 2, usual_load=70)


TUNING, REPORTED = 0, 1
WORKLOADS: dict[str, Callable[[Path, int], Workload]] = {
    "WEKA": weka,
    "Mooncake": mooncake,
    "shared": lambda traces, part: shared_prompts(part),
    "unshared": unshared,
}
