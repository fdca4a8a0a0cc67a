"""Keeps the cache within its limit and its disk, by removing what no pod uses, least recently used first."""

import contextlib
import errno
import fcntl
import logging
import os
import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

from workerpool.weights import cache, disk
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DISK_FULL, MORE_DISK, DownloadError, amount

LOCK = ".eviction.lock"  # No namespace has such a name.
RAISE_LIMIT = "set weights.claim, or raise weightsCache.size in the chart's values and delete this pod"
log = logging.getLogger(__name__)


class EntryUsage(NamedTuple):
    entry: CacheEntry
    last_used: float
    stored: int
    promised: int  # what its download has yet to write
    in_use: bool


def hold(entry: CacheEntry) -> BinaryIO:
    """Keeps the entry from being evicted until the file is closed."""
    try:
        held = cache.lock(entry.use_lock, fcntl.LOCK_SH)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        trim(entry.cache, None)
        held = cache.lock(entry.use_lock, fcntl.LOCK_SH)
    os.utime(held.fileno())
    return held


def check_limit(size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise DownloadError(
            DISK_FULL, f"it needs {amount(size)}, and the cache's limit is {amount(limit)}; {RAISE_LIMIT}"
        )


def check_disk(path: Path, size: int, leave_free: int) -> None:
    """Raises DownloadError if writing so many bytes would take what is kept for the node."""
    if leave_free > disk.SPARE_BYTES and shutil.disk_usage(path).free - size < leave_free:
        raise DownloadError(DISK_FULL, f"the cache's disk is full{_kept(leave_free)}; {MORE_DISK}")


def reserve(entry: CacheEntry, size: int, missing: int, limit: int | None, leave_free: int) -> None:
    """Makes room for an entry that the caller holds. If it cannot, it evicts nothing and raises DownloadError."""
    check_limit(size, limit)
    with cache.lock(entry.cache / LOCK, fcntl.LOCK_EX):
        entry.reservation.unlink(missing_ok=True)
        others = [usage for usage in _survey(entry.cache) if not usage.entry.is_same_as(entry)]
        over_limit, over_disk = _excess(entry.cache, others, size, missing + leave_free, limit)
        unused = sum(usage.stored for usage in others if not usage.in_use)
        if max(over_limit, over_disk) <= unused:
            unused = _evict(others, max(over_limit, over_disk))
        if over_disk > unused:
            cause = f"the cache's disk is {amount(over_disk - unused)} short{_kept(leave_free)}"
            raise DownloadError(DISK_FULL, f"{cause}; {MORE_DISK}")
        if over_limit > unused:
            cause = f"it needs {amount(size)}, and what other pods use leaves {amount(over_limit - unused)} too little"
            raise DownloadError(DISK_FULL, f"{cause} of the cache's {amount(limit or 0)}; {RAISE_LIMIT}")
        entry.reservation.write_text(str(size))


def trim(folder: Path, limit: int | None) -> None:
    """Compile caches grow without asking, so the cache can be over its limit with no download.

    Only a download evicts for the disk's last fifth. What went for it here could not be downloaded again.
    """
    with cache.lock(folder / LOCK, fcntl.LOCK_EX):
        found = _survey(folder)
        _evict(found, max(_excess(folder, found, 0, disk.SPARE_BYTES, limit)))


def _kept(leave_free: int) -> str:
    if leave_free <= disk.SPARE_BYTES:
        return ""
    return f", as a fifth of it ({amount(leave_free)}) stays free so that the kubelet evicts no pod"


def _excess(folder: Path, others: list[EntryUsage], size: int, room: int, limit: int | None) -> tuple[int, int]:
    """How many bytes must go to stay within the limit, and how many for the disk to have that much room."""
    promised = sum(usage.promised for usage in others)
    over_limit = 0 if limit is None else sum(usage.stored for usage in others) + promised + size - limit
    return over_limit, promised + room - shutil.disk_usage(folder).free


def _survey(folder: Path) -> list[EntryUsage]:
    return [usage_of(entry) for entry in cache.entries(folder)]


def usage_of(entry: CacheEntry) -> EntryUsage:
    try:
        with cache.lock(entry.use_lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
            in_use = False
    except (BlockingIOError, PermissionError):  # What is another user's cannot be evicted either.
        in_use = True
    # In this order, a download that is moved into place meanwhile is not missed.
    stored = _size(entry.partial) + _size(entry.folder)
    promised, last_used = 0, 0.0
    with contextlib.suppress(OSError, ValueError):
        last_used = entry.use_lock.stat().st_mtime
        promised = max(int(entry.reservation.read_text()) - stored, 0) if in_use else 0
    return EntryUsage(entry, last_used, stored, promised, in_use)


def _evict(candidates: list[EntryUsage], wanted: int) -> int:
    """Returns the bytes that it has freed."""
    freed = 0
    for usage in sorted(candidates, key=lambda usage: usage.last_used):
        if usage.in_use or (freed >= wanted and usage.stored):  # What is empty goes too, or its folders would pile up.
            continue
        with contextlib.suppress(BlockingIOError):
            freed += _remove(usage)
    return freed


def remove(usage: EntryUsage) -> bool:
    """Whether the entry is gone. One that a pod has begun to use stays."""
    with contextlib.suppress(BlockingIOError), cache.lock(usage.entry.cache / LOCK, fcntl.LOCK_EX):
        _remove(usage)
        return not usage.entry.folder.exists()
    return False


def _remove(usage: EntryUsage) -> int:
    """Returns the bytes that it has freed, or raises BlockingIOError if the entry is in use."""
    entry = usage.entry
    with cache.lock(entry.use_lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
        entry.record.unlink(missing_ok=True)
        for folder in (entry.folder, entry.partial):
            shutil.rmtree(folder, ignore_errors=True)
        freed = usage.stored - _size(entry.folder)
        if not entry.folder.exists():
            _remove_state(entry)
    if usage.stored:
        log.info("Evicted %s (%s)", entry.folder, amount(usage.stored))
    return freed


def _remove_state(entry: CacheEntry) -> None:
    # Once the use lock is gone, another pod may take the entry and write here.
    for path in sorted(entry.state.iterdir(), key=lambda path: path == entry.use_lock):
        with contextlib.suppress(OSError):
            path.unlink()
    with contextlib.suppress(OSError):
        entry.state.rmdir()


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # An engine may remove it meanwhile.
                stat = os.lstat(os.path.join(parent, name))
                total += min(stat.st_size, stat.st_blocks * 512) if name.endswith(cache.PART) else stat.st_size
    return total
