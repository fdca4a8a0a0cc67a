"""Fills an entry, or repairs it.

New files are downloaded and checked beside it, and moved in when all are right. A damaged file is overwritten where it
is: that takes no room, and removing it would free none while an engine has it open.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import BinaryIO

import msgspec

from workerpool.weights import cache, disk, eviction, record
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DOWNLOAD_FAILED, DownloadError
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import File, Remote
from workerpool.weights.record import Record, Recorded

FILES_AT_ONCE = 8
TRIES = 3  # in a row that bring no byte
log = logging.getLogger(__name__)


def recheck(entry: CacheEntry, progress: ProgressReporter) -> Record:
    """The recorded files that are still right. One that looks changed is read in full."""
    good = {}
    for name, recorded in record.read(entry).items():
        path = entry.folder / name
        if record.looks_unchanged(path, recorded):
            good[name] = recorded
        elif path.is_file() and _sha256(path, progress) == recorded.sha256:
            good[name] = record.describe(path, recorded.sha256)
        else:
            log.warning("%s is corrupted or missing, and will be downloaded again", path)
    return good


def recognise(entry: CacheEntry, remote: Remote, listing: Sequence[File], progress: ProgressReporter) -> Record:
    """The files that the server's checksums show to be right, among those whose record is lost."""
    unrecorded = record.names_in(entry.folder) - record.read(entry).keys()
    good = {}
    for file in listing:
        path = entry.folder / file.name
        if file.name not in unrecorded or _size(path) != file.size:
            continue
        sha256 = _sha256(path, progress)
        if remote.matches(file, path, sha256, progress):
            good[file.name] = record.describe(path, sha256)
    return good


def held_before(entry: CacheEntry) -> set[str]:
    """The names of the files that the entry has had, which running engines may need."""
    if not entry.folder.exists():
        return set()
    return record.names_in(entry.folder) | record.read(entry).keys()


def fill(
    entry: CacheEntry,
    remote: Remote,
    files: Sequence[File],
    good: Record,
    limit: int | None,
    progress: ProgressReporter,
) -> Record:
    missing = [file for file in files if file.name not in good]
    missing.sort(key=lambda file: file.size, reverse=True)
    names = {file.name for file in missing}
    damaged = names & record.names_in(entry.folder)
    new = names - damaged
    for name in record.names_in(entry.partial) - new:
        (entry.partial / name).unlink()

    done = {name: recorded.size for name, recorded in good.items()}
    total = sum(done.values()) + sum(file.size for file in missing)
    for name in new:
        done[name] = _size(entry.partial / name)
    progress.begin(done, total)

    # A repair takes back only the room that the entry had, so it goes ahead on a disk that is already too full.
    is_repair = new <= held_before(entry)
    leave_free = 0 if is_repair else disk.to_leave_free(entry.cache)
    stored = sum(done.values()) + sum(_size(entry.folder / name) for name in damaged)
    eviction.reserve(entry, total, max(total - stored, 0), limit, leave_free)

    threads = ThreadPoolExecutor(FILES_AT_ONCE)  # Not waited for after a failure: the process ends.
    started = {}
    for file in missing:
        folder = entry.partial if file.name in new else entry.folder
        offset = done.get(file.name, 0)
        future = threads.submit(_fetch, remote, file, folder / file.name, offset, leave_free, progress)
        started[future] = file.name

    filled = dict(good)
    for future in as_completed(started):
        filled[started[future]] = future.result()
    return filled


def publish(entry: CacheEntry, files: Record) -> None:
    entry.folder.parent.mkdir(parents=True, exist_ok=True)
    if not entry.folder.exists():
        entry.partial.rename(entry.folder)
    else:  # Running engines may have the folder mounted, so it stays.
        for name in record.names_in(entry.folder) - files.keys():
            (entry.folder / name).unlink()
        for name in record.names_in(entry.partial) & files.keys():
            (entry.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (entry.partial / name).replace(entry.folder / name)
        shutil.rmtree(entry.partial, ignore_errors=True)
    for folder in {entry.folder.parent, *((entry.folder / name).parent for name in files)}:
        cache.sync_folder(folder)
    cache.write_durably(entry.record, msgspec.json.encode(files))


def _fetch(
    remote: Remote, file: File, path: Path, offset: int, leave_free: int, progress: ProgressReporter
) -> Recorded:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as output:
        output.seek(offset)
        fruitless = 0
        while (before := output.tell()) < file.size:
            try:
                _copy(remote, file, output, leave_free, progress)
            except Exception as error:
                fruitless = 0 if output.tell() > before else fruitless + 1
                if fruitless == TRIES or _lasts(remote, error):
                    raise
                time.sleep(fruitless)
        output.truncate()
        os.fsync(output.fileno())
    sha256 = _sha256(path, progress)
    if _size(path) != file.size or not remote.matches(file, path, sha256, progress):
        progress.report()
        path.unlink()
        cause = f"{file.name} does not match the server's checksum"
        raise DownloadError(DOWNLOAD_FAILED, f"{cause}; if that lasts, upload it again, or check the mirror or proxy")
    return record.describe(path, sha256)


def _copy(remote: Remote, file: File, output: BinaryIO, leave_free: int, progress: ProgressReporter) -> None:
    """Copies what one answer brings."""
    before = output.tell()
    for chunk in remote.read(file, before):
        # Images and logs grow meanwhile. The next attempt evicts what it can.
        eviction.check_disk(Path(output.name), len(chunk), leave_free)
        output.write(chunk)
        output.flush()
        progress.reach(file.name, output.tell())
        if output.tell() > file.size:
            break
    if output.tell() == before:
        raise EOFError(f"the server sent {before} of the {file.size} bytes of {file.name}")


def _lasts(remote: Remote, error: Exception) -> bool:
    """Whether asking again at once cannot help."""
    return isinstance(error, DownloadError) or bool(
        remote.explain(error) or (isinstance(error, OSError) and error.errno)
    )


def _sha256(path: Path, progress: ProgressReporter) -> str:
    digest = hashlib.sha256()
    for chunk in progress.read(path):
        digest.update(chunk)
    return digest.hexdigest()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
