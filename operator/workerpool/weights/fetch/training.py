"""Recognises what a trainer writes beside a model: logs, metrics, its own state and other checkpoints."""

import re
from collections.abc import Sequence

from workerpool.weights.fetch.remote import File

_STEP = r"(.*[-_])?(checkpoint|ckpt|epoch|step|iter|iteration)s?[-_=]?\d+.*"
_FOLDER = re.compile(
    rf"{_STEP}|(tmp-)?checkpoints?|ckpts?|logs?|.*_logs?|tensorboard.*|tb|mlruns|swanlog|__pycache__"
    r"|evals?|eval_results|evaluations?|results|rollouts?|samples|profiles?|traces?",
    re.IGNORECASE,
)
_FILE = re.compile(
    r".*\.(log(\.\d+)?|out|err|wandb|distcp|pyc|tmp|lock)|.*tfevents.*|(.*[-_])?logs?\.(txt|jsonl?|csv)"
    r"|(.*[-_])?(results|metrics|predictions|logging)\.(txt|jsonl?|csv)|.*_(optim|model)_states\.pt"
    r"|(optimizer|scheduler|rng_state|random_states)(_\w+)?\.(safetensors|pt|pth|bin|pkl)"
    r"|latest|latest_checkpointed_iteration\.txt|zero_to_fp32\.py|_SUCCESS",
    re.IGNORECASE,
)
_SAVED_STEP = re.compile(rf"{_STEP}\.(safetensors|bin|pt|pth)", re.IGNORECASE)
_MAIN_WEIGHTS = re.compile(r"(pytorch_model|model|consolidated|adapter_model)[-.][^/]*(safetensors|bin)")
_CONFIGS = ("config.json", "adapter_config.json", "params.json")


def without_output(listing: Sequence[File]) -> list[File]:
    checkpoints = _other_checkpoints(listing)
    has_main_weights = any(_MAIN_WEIGHTS.fullmatch(file.name) for file in listing)
    kept = []
    for file in listing:
        *folders, base = file.name.split("/")
        if _FILE.fullmatch(base) or any(map(_FOLDER.fullmatch, folders)) or file.name.startswith(checkpoints):
            continue
        if has_main_weights and _SAVED_STEP.fullmatch(base) and not _MAIN_WEIGHTS.fullmatch(base):
            continue
        kept.append(file)
    return kept


def _other_checkpoints(listing: Sequence[File]) -> tuple[str, ...]:
    """Folders such as `best/`. A part of the model, such as `speech_tokenizer/`, has a config of its own."""
    own = {(file.name, file.tag) for file in listing if file.name in _CONFIGS}
    folders = []
    for file in listing:
        folder, _, base = file.name.rpartition("/")
        if folder and (base, file.tag) in own:
            folders.append(f"{folder}/")
    return tuple(folders)
