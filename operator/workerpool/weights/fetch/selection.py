"""Chooses the files that a runtime needs. Repositories often hold the same weights in several formats."""

import re
from collections.abc import Sequence

from workerpool.api.downloads import Files, Layout, Source, locate
from workerpool.weights.failure import DOWNLOAD_FAILED, NOT_FOUND, DownloadError
from workerpool.weights.fetch import training
from workerpool.weights.fetch.remote import File

# Models bring their own code and data under any name, so these say what is left out, not what is taken.
# Stored revisions of buckets depend on them, so new names go into training.py.
_UNUSED_FOLDER = re.compile(r"\..*|original|onnx|openvino|coreml|metal|runs|logs|wandb|checkpoint-\d+|global_step\d+")
_UNUSED_FILE = re.compile(
    r"\..*|(optimizer|scheduler|scaler|rng_state|training_args|trainer_state)(_\d+)?\.(pt|pth|bin|json)"
    r"|.*\.(md|pdf|png|jpe?g|gif|svg|webp|mp4|ipynb|zip|tar|gguf|ggml|h5|msgpack|ot|onnx|onnx_data|tflite|nemo|ckpt)"
    r"(\.index\.json)?",
    re.IGNORECASE,
)
WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth)(\.index\.json)?")
_MAIN_WEIGHTS = re.compile(r"(pytorch_model|model|consolidated|adapter_model)\b.*")
_SHARD = re.compile(r"(.*)-\d{5}(-of-\d{5}\.gguf)")
SMALL_BYTES = 64 * 2**20  # A small pickle beside safetensors is an extra layer, such as a pooling head, and no copy.
# The weights at the top that an engine reads in a layout other than the usual one.
_LAYOUTS = {
    "mistral": re.compile(r"consolidated[^/]*\.safetensors(\.index\.json)?"),
    "pt": re.compile(r"[^/]*\.pt"),
    "tensorizer": re.compile(r"[^/]*\.tensors"),
}
_WANTED = {
    "safetensors": "no weights (.safetensors, .bin or .pt) at its top",
    "gguf": "no .gguf file",
    "tokenizer": "no tokenizer",
    "adapter": "no adapter_config.json or adapter_model file",
}


def select(listing: Sequence[File], source: Source) -> list[File]:
    """Raises DownloadError if there is nothing to load, or if the engine's args ask for what is not there."""
    gguf = locate(source.path).file
    candidates = training.without_output(listing)
    if source.files == "safetensors" and not gguf:
        chosen = _in_layout(candidates, source.layout)
    else:
        chosen = usual(candidates, source.files, gguf)
    if not chosen:
        raise _nothing_to_load(listing, source.files, gguf)
    for name in source.named:
        chosen += _named(listing, name)
    for file in chosen:
        if {"", ".", ".."} & set(file.name.split("/")) or "\0" in file.name:
            cause = f"the server lists the file {file.name[:100]!r}, which is not a plain path"
            raise DownloadError(DOWNLOAD_FAILED, f"{cause}; rename or remove that file")
    return list(dict.fromkeys(chosen))


def usual(listing: Sequence[File], kind: Files, gguf: str) -> list[File]:
    """What a kind of pod takes if its args ask for nothing. `gguf` is the file that the path names, if any."""
    if kind == "gguf" or (gguf and kind != "tokenizer"):
        return _gguf(listing, gguf)
    files = [file for file in listing if _may_be_used(file.name)]
    if kind == "tokenizer":
        return [file for file in files if not WEIGHTS.fullmatch(file.name)]
    files = _without_copies(files)
    top = [file for file in files if "/" not in file.name]
    if kind == "adapter":
        return _adapter(top)
    return files if any(WEIGHTS.fullmatch(file.name) for file in top) else []


def weights_in(listing: Sequence[File], layout: Layout) -> list[File]:
    return [file for file in listing if _LAYOUTS[layout].fullmatch(file.name) and _may_be_used(file.name)]


def _in_layout(listing: Sequence[File], layout: Layout) -> list[File]:
    if layout == "prefer-mistral":
        has_config = any(file.name == "params.json" for file in listing)
        layout = "mistral" if has_config and weights_in(listing, "mistral") else "usual"
    if layout == "usual" or not listing:
        return usual(listing, "safetensors", "")
    weights = weights_in(listing, layout)
    if not weights:
        cause = f"it has no weights for --load-format={layout}"
        raise DownloadError(NOT_FOUND, f"{cause}; remove that flag from args, or correct path")
    rest = [file for file in listing if _may_be_used(file.name)]
    rest = [file for file in _without_copies(rest) if "/" in file.name or not WEIGHTS.fullmatch(file.name)]
    return [*weights, *rest]


def _named(listing: Sequence[File], name: str) -> list[File]:
    """A file with its other shards, or a folder as if it were a model of its own."""
    if any(file.name == name for file in listing):
        return [file for file in listing if _first_shard(file.name) == _first_shard(name)]

    files = _in_folder(listing, f"{name}/")
    if files:
        return files

    suffix = name.rpartition(".")[2]
    alike = sorted(file.name[:100] for file in listing if file.name.endswith(f".{suffix}"))
    fix = "correct args, or path"
    if alike:
        fix = f"name one that it has, such as {', '.join(alike[:5])}"
    raise DownloadError(NOT_FOUND, f"args name {name[:100]}, which it does not have; {fix}")


def _in_folder(listing: Sequence[File], folder: str) -> list[File]:
    """What a model would need of the folder's files, or all of them if that is none."""
    inside = []
    for file in listing:
        if file.name.startswith(folder):
            inside.append(file._replace(name=file.name.removeprefix(folder)))
    if not inside:
        return []

    used = [file for file in training.without_output(inside) if _may_be_used(file.name)]
    chosen = _without_copies(used) or inside
    return [file._replace(name=folder + file.name) for file in chosen]


def _nothing_to_load(listing: Sequence[File], kind: Files, gguf: str) -> DownloadError:
    if not listing:
        return DownloadError(NOT_FOUND, "there are no files there; correct path")
    models = sorted({_first_shard(file.name) for file in listing if file.name.endswith(".gguf")})
    if models and kind != "tokenizer":
        examples = ", ".join(name[:100] for name in models[:5])
        return DownloadError(NOT_FOUND, f"it names none of the GGUF files there; end path with one, such as {examples}")
    return DownloadError(NOT_FOUND, f"it has {_WANTED['gguf' if gguf else kind]}; correct path, or name a folder in it")


def _may_be_used(name: str) -> bool:
    *folders, base = name.split("/")
    return not _UNUSED_FILE.fullmatch(base) and not any(map(_UNUSED_FOLDER.fullmatch, folders))


def _without_copies(files: Sequence[File]) -> list[File]:
    safe = [file.name.rpartition("/") for file in files if file.name.endswith(".safetensors")]
    with_safetensors = {folder for folder, _, _ in safe}
    with_usual_names = {folder for folder, _, base in safe if base.startswith("model")}

    def is_copy(file: File) -> bool:
        folder, _, base = file.name.rpartition("/")
        if not (weights := WEIGHTS.fullmatch(base)):
            return False
        if weights[1] == "safetensors":  # Mistral publishes its own layout beside the usual one.
            return base.startswith("consolidated") and folder in with_usual_names
        return folder in with_safetensors and (file.size > SMALL_BYTES or bool(_MAIN_WEIGHTS.fullmatch(base)))

    return [file for file in files if not is_copy(file)]


def _adapter(top: Sequence[File]) -> list[File]:
    if not any(file.name.startswith(("adapter_config.", "adapter_model.")) for file in top):
        return []
    return [f for f in top if not WEIGHTS.fullmatch(f.name) or f.name.startswith(("adapter_", "new_embeddings."))]


def _gguf(listing: Sequence[File], named: str) -> list[File]:
    files = [file for file in listing if file.name.endswith(".gguf") and "/" not in file.name]
    if named:
        exists = any(file.name == named for file in files)
        return [file for file in files if exists and _first_shard(file.name) == _first_shard(named)]
    return files if len({_first_shard(file.name) for file in files}) == 1 else []


def _first_shard(name: str) -> str:
    return f"{shard[1]}-00001{shard[2]}" if (shard := _SHARD.fullmatch(name)) else name
