"""Fills an entry, or repairs it. Files are downloaded and checked beside it, and moved in when all are right."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import msgspec

from workerpool.weights import cache, eviction, record
from workerpool.weights.cache import Entry
from workerpool.weights.failure import DOWNLOAD_FAILED, Failure
from workerpool.weights.fetch.progress import Progress
from workerpool.weights.fetch.remote import File, Remote
from workerpool.weights.record import Record, Recorded

FILES_AT_ONCE = 8
TRIES = 3  # in a row that bring no byte
log = logging.getLogger(__name__)


def recheck(entry: Entry, progress: Progress) -> Record:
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


def fill(
    entry: Entry, remote: Remote, files: Sequence[File], good: Record, limit: int | None, progress: Progress
) -> Record:
    missing = sorted((file for file in files if file.name not in good), key=lambda file: -file.size)
    for name in record.names_in(entry.partial) - {file.name for file in missing}:
        (entry.partial / name).unlink()
    done = {file.name: file.size if file.name in good else _size(entry.partial / file.name) for file in files}
    total = sum(file.size for file in files)
    progress.begin(done, total)
    eviction.reserve(entry, total, max(total - sum(done.values()), 0), limit)
    threads = ThreadPoolExecutor(FILES_AT_ONCE)  # Not waited for after a failure: the process ends.
    started = {threads.submit(_fetch, remote, file, entry.partial / file.name, progress): file for file in missing}
    fetched = {started[future].name: future.result() for future in as_completed(started)}
    return {file.name: (good | fetched)[file.name] for file in files}


def publish(entry: Entry, files: Record) -> None:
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
    cache.write_atomically(entry.record, msgspec.json.encode(files))


def _fetch(remote: Remote, file: File, path: Path, progress: Progress) -> Recorded:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as output:
        fruitless = 0
        while (before := output.tell()) < file.size:
            try:
                for chunk in remote.read(file, before):
                    output.write(chunk)
                    output.flush()
                    progress.reach(file.name, output.tell())
                    if output.tell() > file.size:
                        break
                if output.tell() == before:
                    raise EOFError(f"the server sent {before} of the {file.size} bytes of {file.name}")
            except Exception as error:
                fruitless = 0 if output.tell() > before else fruitless + 1
                if fruitless == TRIES or remote.explain(error) or (isinstance(error, OSError) and error.errno):
                    raise
                time.sleep(fruitless)
        os.fsync(output.fileno())
    sha256 = _sha256(path, progress)
    if _size(path) != file.size or not remote.matches(file, path, sha256, progress):
        progress.report()
        path.unlink()
        cause = f"{file.name} does not match the server's checksum"
        raise Failure(DOWNLOAD_FAILED, f"{cause}; if that lasts, upload it again, or check the mirror or proxy")
    return record.describe(path, sha256)


def _sha256(path: Path, progress: Progress) -> str:
    digest = hashlib.sha256()
    for chunk in progress.read(path):
        digest.update(chunk)
    return digest.hexdigest()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
