"""Carries out one Task, and writes Reports to standard output. Its parent holds the entry's locks."""

import contextlib
import logging
import os
import sys
import threading
from pathlib import Path

import msgspec

from workerpool.api.downloads import Location, locate
from workerpool.weights import cache, eviction, listing, record
from workerpool.weights.attempt import Task
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import explain
from workerpool.weights.fetch import completeness, selection, transfer
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import File, Remote
from workerpool.weights.fetch.source import SourceReader
from workerpool.weights.fetch.swarm import Swarm
from workerpool.weights.peers import offer
from workerpool.weights.record import Record


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # The clients' own logs can hold signed addresses.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.root.handlers[0].addFilter(logging.Filter("workerpool"))
    os.environ |= {"HF_HUB_VERBOSITY": "critical", "HF_HUB_DISABLE_TELEMETRY": "1"}
    task = msgspec.json.decode(sys.argv[1], type=Task)
    remote, progress = _connect(locate(task.source.path)), ProgressReporter()
    progress.report()
    try:
        (_download if task.source.revision else _resolve)(task, remote, progress)
    except Exception as error:
        failure = remote.explain(error) or explain(error)
        progress.report()
        progress.report(failure.reason, failure.message)
        os._exit(1)
    progress.report()
    os._exit(0)


def _resolve(task: Task, remote: Remote, progress: ProgressReporter) -> None:
    files = _choose(task, remote, remote.list(task.source.revision))
    progress.total_bytes = sum(file.size for file in files)
    eviction.check_limit(progress.total_bytes, task.settings.max_bytes)
    if task.source.files == "safetensors":
        remote.check_settled(files)
    progress.revision = remote.revision(files)


def _download(task: Task, remote: Remote, progress: ProgressReporter) -> None:
    entry = CacheEntry(Path(task.settings.cache), task.settings.folder, task.kind, task.source.entry)
    good = transfer.recheck(entry, progress)
    if good.keys() != record.read(entry).keys() or not listing.is_served(entry, task.source):
        good = _fill(task, entry, remote, good, progress)
    transfer.publish(entry, good)


def _fill(task: Task, entry: CacheEntry, remote: Remote, good: Record, progress: ProgressReporter) -> Record:
    def list_files() -> list[File]:
        listed = remote.list(task.source.revision)
        _choose(task, remote, listed)
        return listed

    source, swarm = SourceReader(remote, list_files), Swarm(entry, task.settings)
    offered = source.listing(swarm)
    wanted = set(selection.select(offered, task.source))
    of_other_pods = transfer.held_before(entry)
    files = [file for file in offered if file in wanted or file.name in of_other_pods]
    if source.has_answered:
        good = good | transfer.recognise(entry, remote, files, progress)

    has_sums = all(file.tag for file in offered)
    if has_sums:
        with contextlib.suppress(OSError):  # A full disk is reported when room is made.
            cache.write_atomically(offer.arriving_listing(entry), msgspec.json.encode(offered))
    good = transfer.fill(entry, source, swarm, files, good, task.settings.max_bytes, progress)
    if has_sums:
        listing.write(entry, offered)
    return good


def _choose(task: Task, remote: Remote, offered: list[File]) -> list[File]:
    files = selection.select(offered, task.source)
    remote.check_access(max(files, key=lambda file: file.size))
    completeness.check(remote, offered, files, task.source)
    return files


def _connect(location: Location) -> Remote:
    if location.scheme == "hf":
        from workerpool.weights.fetch.hub import Hub

        return Hub(location)
    from workerpool.weights.fetch.bucket import Bucket

    return Bucket(location)


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when it is gone.
    os._exit(1)


if __name__ == "__main__":
    main()
