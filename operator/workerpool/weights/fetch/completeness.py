"""Tells a whole model from one whose upload is not over."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from workerpool.api.downloads import Source
from workerpool.weights.failure import FINISH_UPLOAD, INCOMPLETE, DownloadError
from workerpool.weights.fetch.remote import File, Remote
from workerpool.weights.fetch.selection import WEIGHTS

INDEX = ".index.json"
MAX_INDEX_BYTES = 128 * 2**20  # Those of the largest models have about 20 MiB.
_SHARD = re.compile(r"(.*)-\d{5,6}-of-(\d{5,6})(\.safetensors|\.bin|\.gguf)")


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def check(remote: Remote, listing: Sequence[File], chosen: Sequence[File], source: Source) -> None:
    """Of what the engine opens: the top of the path, and what its args name."""
    if source.files == "tokenizer":
        return
    if source.files == "adapter":
        _check_adapter(chosen)

    folders = {""}
    for name in source.named:
        folders.add(name)
        folders.add(_folder_of(name))
    for folder in sorted(folders):
        files = [file for file in chosen if _folder_of(file.name) == folder]
        _check_shards(remote, files, listing)

    for file in chosen:
        if file.name.endswith((".safetensors", ".gguf")) and not file.size:
            raise _incomplete(f"{file.name[:100]} is empty")


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _check_shards(remote: Remote, files: Sequence[File], listing: Sequence[File]) -> None:
    """`files` are those of one folder."""
    indexes = [file for file in files if _is_read_index(file, files)]
    for index in indexes:
        _check_index(remote, index, listing)

    if indexes:
        # Where there is an index, it decides: some published models have fewer shards than their names say.
        files = [file for file in files if file.name.endswith(".gguf")]
    _check_numbers(files)


def _is_read_index(file: File, beside: Sequence[File]) -> bool:
    """An index that is left over from another format is not read."""
    if not (file.name.endswith(INDEX) and WEIGHTS.fullmatch(file.name)):
        return False
    weights = [each.name for each in beside if WEIGHTS.fullmatch(each.name) and not each.name.endswith(INDEX)]
    suffix = file.name.removesuffix(INDEX).rpartition(".")[2]
    return not weights or any(name.endswith(f".{suffix}") for name in weights)


def _check_index(remote: Remote, index: File, listing: Sequence[File]) -> None:
    if not 0 < index.size <= MAX_INDEX_BYTES:
        raise _incomplete(f"{index.name[:100]} has {index.size} bytes")
    content = b"".join(remote.read(index, 0, index.size))
    try:
        shards = set(msgspec.json.decode(content, type=_Index).weight_map.values())
    except msgspec.DecodeError as error:
        raise _incomplete(f"{index.name[:100]} cannot be read ({error})") from error
    folder = "".join(index.name.rpartition("/")[:2])
    present = {file.name for file in listing}
    missing = sorted(shard for shard in shards if folder + shard.removeprefix("./") not in present)
    if missing:
        count = f"{len(missing)} of the {len(shards)} files that {index.name[:100]} names"
        raise _incomplete(f"it lacks {count}, such as {missing[0][:100]}")


def _check_numbers(files: Sequence[File]) -> None:
    found = Counter(shard.groups() for file in files if (shard := _SHARD.fullmatch(file.name)))
    for (stem, total, suffix), count in found.items():
        if count < int(total):
            raise _incomplete(f"it has {count} of the {int(total)} shards of {stem[:100]}{suffix}")


def _check_adapter(chosen: Sequence[File]) -> None:
    if not any(file.name == "adapter_config.json" for file in chosen):
        raise _incomplete("it has no adapter_config.json")
    if not any(WEIGHTS.fullmatch(file.name) for file in chosen):
        raise _incomplete("it has no adapter_model file")


def _incomplete(cause: str) -> DownloadError:
    return DownloadError(INCOMPLETE, f"{cause}; {FINISH_UPLOAD}")
