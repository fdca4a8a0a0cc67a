"""Gets one source into the cache, however many attempts that takes, and keeps it there until it is released."""

import contextlib
import fcntl
import logging
import os
import random
import re
import threading
import time
from collections import deque
from pathlib import Path
from typing import BinaryIO

import msgspec

from workerpool.api.downloads import Download, Peer, Source, locate
from workerpool.weights import attempt, cache, eviction, listing, record, secret
from workerpool.weights.attempt import POLL_SECONDS, CacheSettings, Released, Report, Task
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DOWNLOAD_FAILED, DownloadError, amount, explain
from workerpool.weights.peers import lists

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0
TOUCH_SECONDS = 60
RATE_SECONDS = 5
SECRET_SECONDS = 2  # A change of the Secret or of the peers ends the wait for the next attempt.
_COMMIT = re.compile(r"[0-9a-f]{40}")
_processes = threading.Semaphore(3)  # A pod may ask for 64 adapters at once, and each process takes memory.
log = logging.getLogger(__name__)


class Holder:
    def __init__(self, settings: CacheSettings, kind: str, source: Source, *, resolve_only: bool) -> None:
        self.download = Download(source, "Downloading" if source.revision else "Resolving", source.revision)
        self.looked = threading.Event()  # set once it is known whether the cache alone can answer
        self._settings, self._kind, self._source, self._resolve_only = settings, kind, source, resolve_only
        self._released = threading.Event()
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._most_bytes: int | None = None
        self._readings: deque[tuple[float, int]] = deque(maxlen=100)  # of the bytes done, with their times
        self._peers: frozenset[Peer] = frozenset()
        self.entry: CacheEntry | None = None  # while it is held
        threading.Thread(target=self._run, daemon=True).start()

    def release(self) -> None:
        self._released.set()

    def with_rate(self) -> Download:
        download, now = self.download, time.monotonic()
        recent = [reading for reading in tuple(self._readings) if now - reading[0] < RATE_SECONDS]
        if download.state != "Downloading" or len(recent) < 2:
            return download
        (since, first), (_, last) = recent[0], recent[-1]
        return msgspec.structs.replace(download, bytes_per_second=int(max(last - first, 0) / (now - since)))

    def set_peers(self, peers: tuple[Peer, ...]) -> None:
        if self.entry and self.download.state != "Ready":
            lists.write(lists.of_weights(self.entry), peers)
            self._peers = frozenset(peers)

    def _run(self) -> None:
        while not self._released.is_set():
            try:
                self._hold()
            except Released:
                return
            except Exception as error:
                self._fail(explain(error))

    def _hold(self) -> None:
        revision = self.download.revision or self._resolve()
        if self._resolve_only:
            self._set(state="Resolved", revision=revision, reason="", message="")
            self.looked.set()
            log.info("%s is at revision %s", self._source.path, revision)
            raise Released
        self._set(revision=revision)
        entry = self._entry(revision)
        with eviction.hold(entry) as held:
            self.entry = entry
            cache.write_label(
                entry, self._settings.namespace_name, f"{self._source.path.partition('@')[0]}@{revision[:12]}"
            )
            while (size := self._ready_bytes(entry)) is None:
                self.looked.set()
                try:
                    self._download_or_wait(entry, held)
                except DownloadError as failure:  # The lock is kept, and with it what has been downloaded so far.
                    self._fail(failure)
            self.download = Download(self._source, "Ready", revision, size, size)
            self.looked.set()
            log.info("%s is ready in %s (%s)", self._source.path, entry.folder, amount(size))
            while not self._released.wait(TOUCH_SECONDS):  # A killed pod cannot say when it last used the entry.
                touch(held)
            touch(held)

    def _ready_bytes(self, entry: CacheEntry) -> int | None:
        return record.intact_bytes(entry) if listing.is_served(entry, self._source) else None

    def _resolve(self) -> str:
        reference = locate(self._source.path).reference
        if _COMMIT.fullmatch(reference) and record.read(self._entry(reference)):
            return reference
        self.looked.set()
        with _processes:
            found = attempt.run(Task(self._settings, self._kind, self._source), [], self._released, lambda _: None)
        self._set(total_bytes=found.total_bytes)
        return found.revision

    def _download_or_wait(self, entry: CacheEntry, held: BinaryIO) -> None:
        seen, since = b"", time.monotonic()
        while not self._released.is_set():
            with _processes, contextlib.suppress(BlockingIOError):
                return self._download(entry, held)
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if (progress := entry.progress.read_bytes()) != seen:
                    seen, since = progress, time.monotonic()
                    self._advance(msgspec.json.decode(progress, type=Report))
            if time.monotonic() - since > 2 * self._settings.stall_seconds + attempt.IMPORT_SECONDS:
                cause = "another pod has the download's lock and makes no progress"
                raise DownloadError(DOWNLOAD_FAILED, f"{cause}; delete the pod that hangs, or check the volume")
            self._released.wait(POLL_SECONDS)
        raise Released

    def _download(self, entry: CacheEntry, held: BinaryIO) -> None:
        def tell(report: Report) -> None:
            self._advance(report)
            with contextlib.suppress(OSError):  # A full disk is the download's to report.
                cache.write_atomically(entry.progress, msgspec.json.encode(report))
            touch(held)

        with cache.lock(entry.download_lock, fcntl.LOCK_EX | fcntl.LOCK_NB) as downloading:
            if self._ready_bytes(entry) is not None:
                return
            source = msgspec.structs.replace(self._source, revision=self.download.revision)
            try:
                attempt.run(Task(self._settings, self._kind, source), [held, downloading], self._released, tell)
            finally:
                entry.progress.unlink(missing_ok=True)
                entry.reservation.unlink(missing_ok=True)
            if self._ready_bytes(entry) is None:
                cause = "the files changed as soon as they were downloaded"
                raise DownloadError(
                    DOWNLOAD_FAILED, f"{cause}; check the cache's disk, and that nothing else writes to it"
                )

    def _advance(self, report: Report) -> None:
        """A failure stays visible until the download gets further than it has ever been."""
        further = self._most_bytes is not None and report.done_bytes > self._most_bytes
        self._most_bytes = max(self._most_bytes or 0, report.done_bytes)
        self._readings.append((time.monotonic(), report.done_bytes))
        self._set(done_bytes=report.done_bytes, total_bytes=report.total_bytes)
        self._set(from_source=report.from_source, from_peers=report.from_peers)
        if further:
            self._set(failures=0)
            self._retry_seconds = FIRST_RETRY_SECONDS
        if further or self.download.state != "Failed":
            self._set(state="Downloading", reason="", message="")

    def _fail(self, failure: DownloadError) -> None:
        self._set(state="Failed", reason=failure.reason, message=failure.message)
        self._set(failures=self.download.failures + 1, from_source=False, from_peers=0)
        self.looked.set()
        path, seconds = self._source.path, self._retry_seconds
        log.error("%s: cannot get %s: %s. Next attempt in about %g s", failure.reason, path, failure.message, seconds)
        due, tried = time.monotonic() + seconds * random.uniform(0.8, 1.2), (secret.variables(), self._peers)
        while (left := due - time.monotonic()) > 0 and (secret.variables(), self._peers) == tried:
            if self._released.wait(min(left, SECRET_SECONDS)):
                break
        self._retry_seconds = min(self._retry_seconds * 2, LAST_RETRY_SECONDS)

    def _entry(self, revision: str) -> CacheEntry:
        name = msgspec.structs.replace(self._source, revision=revision).entry
        return CacheEntry(Path(self._settings.cache), self._settings.folder, self._kind, name)

    def _set(self, **fields: object) -> None:
        self.download = msgspec.structs.replace(self.download, **fields)


def touch(held: BinaryIO) -> None:
    with contextlib.suppress(OSError):  # It only orders evictions, which is not worth giving up the lock for.
        os.utime(held.fileno())
