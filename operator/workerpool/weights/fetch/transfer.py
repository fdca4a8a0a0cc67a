"""Fills an entry, or repairs it.

New files are downloaded and checked beside it, and moved in when all are right. A damaged file is overwritten where it
is: that takes no room, and removing it would free none while an engine has it open.
"""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from workerpool.weights import cache, disk, eviction, record, spans
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch.arrival import Arrival, boot
from workerpool.weights.fetch.filling import Filling
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import File, Remote
from workerpool.weights.fetch.source import SourceReader
from workerpool.weights.fetch.swarm import Swarm
from workerpool.weights.peers import offer
from workerpool.weights.peers.offer import Offer
from workerpool.weights.record import Record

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
        if remote.matches(file, path, sha256, progress) is not False:
            good[file.name] = record.describe(path, sha256)
    return good


def held_before(entry: CacheEntry) -> set[str]:
    """The names of the files that the entry has had, which running engines may need."""
    if not entry.folder.exists():
        return set()
    return record.names_in(entry.folder) | record.read(entry).keys()


def fill(
    entry: CacheEntry,
    source: SourceReader,
    swarm: Swarm,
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
    arrivals = _resume(entry, missing, damaged)

    done = {name: recorded.size for name, recorded in good.items()}
    total = sum(done.values()) + sum(file.size for file in missing)
    for arrival in arrivals:
        done[arrival.file.name] = spans.size(arrival.have)
    progress.begin(done, total)

    # A repair takes back only the room that the entry had, so it goes ahead on a disk that is already too full.
    is_repair = new <= held_before(entry)
    leave_free = 0 if is_repair else disk.to_leave_free(entry.cache)
    stored = sum(done.values()) + sum(_size(entry.folder / name) for name in damaged)
    eviction.reserve(entry, total, max(total - stored, 0), limit, leave_free)

    Filling(entry, arrivals, source, swarm, leave_free, progress).run()
    return good | {arrival.file.name: arrival.recorded for arrival in arrivals if arrival.recorded}


def _resume(entry: CacheEntry, missing: Sequence[File], damaged: set[str]) -> list[Arrival]:
    """It removes what else an earlier attempt has left, and takes back that attempt's claim."""
    journal = offer.read_journal(entry)
    arrivals = []
    for file in missing:
        arrivals.append(
            Arrival.repaired(entry, file) if file.name in damaged else Arrival.resumed(entry, file, journal)
        )
    offered = {arrival.file.name: arrival.offered() for arrival in arrivals if arrival.have}
    offer.write_journal(entry, Offer(offered, boot=boot()))

    for name in record.names_in(entry.partial) - {arrival.path.name for arrival in arrivals if arrival.have}:
        (entry.partial / name).unlink()
    return arrivals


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
    offer.journal(entry).unlink(missing_ok=True)
    offer.arriving_listing(entry).unlink(missing_ok=True)


def _sha256(path: Path, progress: ProgressReporter) -> str:
    digest = hashlib.sha256()
    for chunk in progress.read(path):
        digest.update(chunk)
    return digest.hexdigest()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
