"""Chooses the files that a runtime needs. Repositories often hold the same weights in several formats."""

import re
from collections.abc import Sequence

from workerpool.api.downloads import Files
from workerpool.weights.failure import DOWNLOAD_FAILED, NOT_FOUND, Failure
from workerpool.weights.fetch.remote import File

# Models bring their own code and data under any name, so these say what is left out, not what is taken.
_UNUSED_FOLDER = re.compile(r"\..*|original|onnx|openvino|coreml|metal|runs|logs|wandb|checkpoint-\d+|global_step\d+")
_UNUSED_FILE = re.compile(
    r"\..*|(optimizer|scheduler|scaler|rng_state|training_args|trainer_state)(_\d+)?\.(pt|pth|bin|json)"
    r"|.*\.(md|pdf|png|jpe?g|gif|svg|webp|mp4|ipynb|zip|tar|gguf|ggml|h5|msgpack|ot|onnx|onnx_data|tflite|nemo|ckpt)"
    r"(\.index\.json)?",
    re.IGNORECASE,
)
_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth)(\.index\.json)?")
_MAIN_WEIGHTS = re.compile(r"(pytorch_model|model|consolidated|adapter_model)\b.*")
_SHARD = re.compile(r"(.*)-\d{5}(-of-\d{5}\.gguf)")
SMALL_BYTES = 64 * 2**20  # A small pickle beside safetensors is an extra layer, such as a pooling head, and no copy.
_WANTED = {
    "safetensors": "no weights (.safetensors, .bin or .pt) at its top",
    "gguf": "no .gguf file",
    "tokenizer": "no tokenizer",
    "adapter": "no adapter_config.json or adapter_model file",
}


def select(listing: Sequence[File], kind: Files, named: str) -> list[File]:
    """`named` is the GGUF file that the path names, if any. Raises Failure if there is nothing to load."""
    if not (chosen := needed(listing, kind, named)):
        models = sorted({_first_shard(file.name) for file in listing if file.name.endswith(".gguf")})
        if not listing:
            raise Failure(NOT_FOUND, "there are no files there; correct path")
        if models and kind != "tokenizer":
            examples = ", ".join(name[:100] for name in models[:5])
            raise Failure(NOT_FOUND, f"it names none of the GGUF files there; end path with one, such as {examples}")
        raise Failure(NOT_FOUND, f"it has {_WANTED['gguf' if named else kind]}; correct path, or name a folder in it")
    for file in chosen:
        if {"", ".", ".."} & set(file.name.split("/")) or "\0" in file.name:
            cause = f"the server lists the file {file.name[:100]!r}, which is not a plain path"
            raise Failure(DOWNLOAD_FAILED, f"{cause}; rename or remove that file")
    return chosen


def needed(listing: Sequence[File], kind: Files, named: str) -> list[File]:
    if kind == "gguf" or (named and kind != "tokenizer"):
        return _gguf(listing, named)
    files = [file for file in listing if _may_be_used(file.name)]
    if kind == "tokenizer":
        return [file for file in files if not _WEIGHTS.fullmatch(file.name)]
    files = _without_copies(files)
    top = [file for file in files if "/" not in file.name]
    if kind == "adapter":
        top = [f for f in top if not _WEIGHTS.fullmatch(f.name) or f.name.startswith(("adapter_", "new_embeddings."))]
        return top if any(file.name.startswith(("adapter_config.", "adapter_model.")) for file in top) else []
    return files if any(_WEIGHTS.fullmatch(file.name) for file in top) else []


def _may_be_used(name: str) -> bool:
    *folders, base = name.split("/")
    return not _UNUSED_FILE.fullmatch(base) and not any(map(_UNUSED_FOLDER.fullmatch, folders))


def _without_copies(files: Sequence[File]) -> list[File]:
    safe = [file.name.rpartition("/") for file in files if file.name.endswith(".safetensors")]
    with_safetensors = {folder for folder, _, _ in safe}
    with_usual_names = {folder for folder, _, base in safe if base.startswith("model")}

    def is_copy(file: File) -> bool:
        folder, _, base = file.name.rpartition("/")
        if not (weights := _WEIGHTS.fullmatch(base)):
            return False
        if weights[1] == "safetensors":  # Mistral publishes its own layout beside the usual one.
            return base.startswith("consolidated") and folder in with_usual_names
        return folder in with_safetensors and (file.size > SMALL_BYTES or bool(_MAIN_WEIGHTS.fullmatch(base)))

    return [file for file in files if not is_copy(file)]


def _gguf(listing: Sequence[File], named: str) -> list[File]:
    files = [file for file in listing if file.name.endswith(".gguf") and "/" not in file.name]
    if named:
        exists = any(file.name == named for file in files)
        return [file for file in files if exists and _first_shard(file.name) == _first_shard(named)]
    return files if len({_first_shard(file.name) for file in files}) == 1 else []


def _first_shard(name: str) -> str:
    return f"{shard[1]}-00001{shard[2]}" if (shard := _SHARD.fullmatch(name)) else name
