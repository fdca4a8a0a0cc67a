"""What may be copied from a program's output into the status, events and the operator's log.

A program can print a secret in any encoding, in part, or as it was before its Secret changed, so no search for the
value finds it all. Where a user's Secret is within a program's reach, none of its output is copied: the message only
says which of a fixed list of causes it mentions. The operator's own tokens have a known shape, and are masked by that.
No Secret is read for either.
"""

import builtins
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.manifests import guard
from workerpool.plan.core.observed.snapshot import Problem, Worker
from workerpool.specs import versions
from workerpool.specs.group import GroupSpec

LOG_END_CHARACTERS = 1000
MASK = "***"
MOST_MENTIONS = 6
# A generated token is 64 hexadecimal digits, and a cut or a wrapped line leaves part of it. Numbers and addresses stay.
TOKEN = re.compile(r"[0-9a-f]{20,}|(?<![0-9a-f])(?<!0x)(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{8,}")
# Base64 of that, or a part of a service account's token.
ENCODED = re.compile(r"(?<![\w-])(?=[\w-]*[A-Z])(?=[\w-]*[0-9])[\w-]{80,}", re.ASCII)
KNOWN_CAUSES = (
    *("CUDA out of memory", "HIP out of memory", "No available memory for the cache blocks", "Not enough memory"),
    *("CUDA error", "uncorrectable ECC error", "illegal memory access", "no kernel image", "No CUDA GPUs"),
    *("NCCL error", "collective operation timeout", "Watchdog timeout", "Segmentation fault", "Bus error"),
    *("Address already in use", "Connection refused", "Name or service not known", "No space left on device"),
    *("No such file or directory", "Permission denied", "Read-only file system", "executable file not found"),
    *("exec format error", "No module named", "GatedRepoError", "RepositoryNotFoundError", "trust_remote_code"),
    *("the following arguments are required", "invalid choice", "invalid int value", "invalid float value"),
    *("runtime_env setup failed", "ActorDiedError", "OutOfMemoryError", "ValidationError"),
    "set ray.auth.enabled: false",
    *sorted(name for name in vars(builtins) if name.endswith("Error")),
)


def quotable(text: str, secrets: Collection[str], groups: Iterable[GroupSpec] = ()) -> str:
    """The text without tokens or, if its program could reach these `users_secrets`, a sentence in its place."""
    if not secrets:
        return ENCODED.sub(MASK, TOKEN.sub(MASK, text))
    sentence = f"not quoted, since it may hold a value of the Secret {', '.join(sorted(secrets))}"
    mentions = _mentions(text, groups)
    if mentions:
        sentence += f", but it mentions {', '.join(mentions)}"
    return sentence


def users_secrets(secrets: Iterable[str], groups: Iterable[GroupSpec]) -> set[str]:
    """Those that the operator does not generate for any of these groups."""
    return set(secrets) - {secret.name for group in groups for secret in group.generated_secrets}


def with_log_ends(workers: Sequence[Worker], groups: Collection[GroupSpec]) -> list[Worker]:
    """The same pods, in whose failures' messages is as much of the log as may be."""
    return [_with_log_end(worker, groups) if worker.ended or worker.problem else worker for worker in workers]


def quoted(problem: Problem, secrets: Collection[str], groups: Iterable[GroupSpec] = ()) -> Problem:
    if not problem.log_end:
        return problem
    text = quotable(problem.log_end.text, secrets, groups)
    rest = f". The end is {text}" if secrets else f", which end:\n{_last_lines(text)}"
    return replace(problem, message=problem.message + rest, log_end=None)


def _with_log_end(worker: Worker, groups: Collection[GroupSpec]) -> Worker:
    def with_text(problem: Problem | None) -> Problem | None:
        if not problem or not problem.log_end:
            return problem
        pools_key = guard.key(Pool(worker.identity.get(names.POOL, ""), ""))
        reached = {*problem.log_end.secrets, *_engine_keys(worker, groups)} - {pools_key.name}
        return quoted(problem, users_secrets(reached, groups), groups)

    return replace(worker, ended=with_text(worker.ended), problem=with_text(worker.problem))


def _engine_keys(worker: Worker, groups: Iterable[GroupSpec]) -> list[str]:
    """A router is sent its engines' keys, which its spec does not show. Each track's name begins with its model's."""
    if not worker.policy.is_router:
        return []
    keys = [group.program.api_key for group in groups if worker.model.startswith(group.model)]
    return [key.name for key in keys if key]


def _mentions(text: str, groups: Iterable[GroupSpec]) -> list[str]:
    """Every word of these comes from the list or from the pool's spec, and none from the text."""
    lowered = text.lower()
    mentions = [cause for cause in KNOWN_CAUSES if cause.lower() in lowered][:MOST_MENTIONS]

    refused = versions.refused_flags(text)
    if refused:
        words = [word for group in groups for word in (*group.sample_launch.flags, *group.settings.args)]
        known = sorted(refused & {str(word).partition("=")[0] for word in words})
        mentions.append(f"unrecognized arguments: {' '.join(known)}" if known else "unrecognized arguments")
    return mentions


def _last_lines(log: str) -> str:
    """Whole lines, unless the last one alone is too long."""
    if len(log) <= LOG_END_CHARACTERS:
        return log
    return log[-LOG_END_CHARACTERS - 1 :].partition("\n")[2] or log[-LOG_END_CHARACTERS:]
