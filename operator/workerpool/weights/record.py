"""What an entry held when it was downloaded, and the check of it that every start can afford."""

import hashlib
import os
from pathlib import Path

import msgspec

from workerpool.weights.cache import CacheEntry

SAMPLES, SAMPLE_BYTES = 16, 16 * 1024


class Recorded(msgspec.Struct, frozen=True):
    size: int
    modified_ns: int
    sample: str
    sha256: str


Record = dict[str, Recorded]  # by the file's name in the entry


def read(entry: CacheEntry) -> Record:
    try:
        return msgspec.json.decode(entry.record.read_bytes(), type=Record)
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def describe(path: Path, sha256: str) -> Recorded:
    with path.open("rb", buffering=0) as file:
        stat = os.fstat(file.fileno())
        last = max(stat.st_size - SAMPLE_BYTES, 0)
        sample = hashlib.sha256()
        for offset in sorted({last * n // (SAMPLES - 1) for n in range(SAMPLES)}):
            sample.update(os.pread(file.fileno(), SAMPLE_BYTES, offset))
    return Recorded(stat.st_size, stat.st_mtime_ns, sample.hexdigest(), sha256)


def looks_unchanged(path: Path, recorded: Recorded) -> bool:
    try:
        return describe(path, recorded.sha256) == recorded
    except OSError:
        return False


def names_in(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def intact_bytes(entry: CacheEntry) -> int | None:
    """The entry's size, if it has the recorded files and no others, and each looks as it did."""
    record = read(entry)
    if not record or names_in(entry.folder) != record.keys():
        return None
    if not all(looks_unchanged(entry.folder / name, recorded) for name, recorded in record.items()):
        return None
    return sum(recorded.size for recorded in record.values())
