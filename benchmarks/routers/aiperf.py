"""Has one run of aiperf send each request to every router, so that all meet the same load on the machine."""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.routers import programs
from benchmarks.routers.workloads import ANSWER_TOKENS, Request

# aiperf takes its URLs in turn, so the copies of a request must keep their order. If they did not, engines would refuse
# them for their model.
APART_MS = 3
# aiperf loads a tokenizer even if it has no use for one.
TOKENIZER = {
    "tokenizer.json": {"added_tokens": [], "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}},
    "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
}


class Answer(NamedTuple):
    router: str
    due_seconds: float
    sent_seconds: float  # by another clock
    first_token_ms: float
    prompt_tokens: int
    cached_tokens: int


def send(requests: Iterable[Request], urls: Mapping[str, str], folder: Path) -> list[Answer]:
    """Raises if any request fails."""
    lines = [json.dumps(line) for line in _trace(requests, list(urls))]
    (folder / "trace.jsonl").write_text("\n".join(lines))
    (folder / "tokenizer").mkdir()
    for name, content in TOKENIZER.items():
        (folder / "tokenizer" / name).write_text(json.dumps(content))

    argv: list[str | Path] = [programs.folder_of(programs.AIPERF) / "aiperf", "profile", "--model", "any"]
    argv += [word for url in urls.values() for word in ("--url", url)]
    argv += ["--endpoint-type", "chat", "--streaming", "--use-server-token-count", "--tokenizer", folder / "tokenizer"]
    argv += ["--input-file", folder / "trace.jsonl", "--custom-dataset-type", "mooncake_trace", "--fixed-schedule"]
    argv += ["--no-server-metrics", "--no-gpu-telemetry", "--ui", "none", "--artifact-dir", folder / "aiperf"]
    argv += ["--workers-max", "1", "--record-processors", "1"]
    # Offline, it takes no folder as a tokenizer. The sandbox has no route out in any case.
    variables = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    variables |= {"HOME": str(folder), "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false"}
    with (folder / "aiperf.log").open("w") as log:
        subprocess.run(argv, stdout=log, stderr=log, cwd=folder, env=variables, check=True)

    answers = [_answer(line) for line in (folder / "aiperf" / "profile_export.jsonl").read_text().splitlines()]
    if len(answers) != len(lines):
        raise RuntimeError(f"aiperf recorded {len(answers)} of {len(lines)} requests")
    return answers


def most_lateness(answers: Iterable[Answer]) -> float:
    """On a busy machine aiperf falls behind, and then sends a burst."""
    offsets = [answer.sent_seconds - answer.due_seconds for answer in answers]
    return max(offsets) - min(offsets)


def _trace(requests: Iterable[Request], routers: list[str]) -> Iterator[dict[str, object]]:
    at_ms = 0
    for request in sorted(requests, key=lambda request: request.seconds):
        for router in routers:
            at_ms = max(at_ms + APART_MS, round(request.seconds * 1000))
            payload = {"model": router, "messages": request.messages, "max_tokens": ANSWER_TOKENS, "stream": True}
            payload["stream_options"] = {"include_usage": True}
            yield {"timestamp": at_ms, "session_id": f"{router}@{at_ms}", "payload": payload}


def _answer(line: str) -> Answer:
    record = json.loads(line)
    router, _, at_ms = record["metadata"]["conversation_id"].partition("@")
    if record.get("error"):
        raise RuntimeError(f"a request to {router} failed: {record['error']}")
    names = ("time_to_first_token", "usage_prompt_tokens", "usage_prompt_cache_read_tokens")
    sent = record["metadata"]["request_start_ns"] / 1e9
    return Answer(router, int(at_ms) / 1000, sent, *(record["metrics"][name]["value"] for name in names))
