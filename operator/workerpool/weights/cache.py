"""The cache's folders and locks, which every pod on a node, or on a claim, shares.

    <cache>/<namespace>/<kind>/<name>/        an entry: what an engine mounts, and nothing else
    <cache>/<namespace>/state/<kind>/<name>/  its locks, its record and its partial download

On a node, <namespace> is by_uid/<its UID>; see ownership.py. On a claim it is its name.

The locks are flock's, so the kernel frees them however a process ends.
"""

import contextlib
import errno
import fcntl
import json
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from workerpool.api.downloads import ADAPTERS, BY_UID, COMPILED, MODELS

STATE = "state"
PART = ".part"  # The suffix of a file that is being filled, and has holes.
LOCK_TRIES = 100
# Linux's form of the ACL u::rwx,g::rwx,o::rwx: a version, then a tag, permissions and an unused id for each class.
_OPEN_TO_ALL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, 7, -1) for tag in (0x01, 0x04, 0x20))


@dataclass(frozen=True)
class CacheEntry:
    cache: Path
    namespace: str  # its folder
    kind: str
    name: str

    @property
    def folder(self) -> Path:
        return self.cache / self.namespace / self.kind / self.name

    @property
    def state(self) -> Path:
        return self.cache / self.namespace / STATE / self.kind / self.name

    def is_same_as(self, other: "CacheEntry") -> bool:
        """A folder that has been taken over has two names."""
        return (self.kind, self.name) == (other.kind, other.name) and self.state.resolve() == other.state.resolve()

    @property
    def use_lock(self) -> Path:
        """Shared by all who use the entry, and exclusive for eviction. It was last modified at the last use."""
        return self.state / "use.lock"

    @property
    def download_lock(self) -> Path:
        return self.state / "download.lock"

    @property
    def record(self) -> Path:
        """Written last: an entry without it is not complete."""
        return self.state / "record.json"

    @property
    def listing(self) -> Path:
        return self.state / "listing.json"

    @property
    def progress(self) -> Path:
        return self.state / "progress.json"

    @property
    def reservation(self) -> Path:
        """The size that the entry will have when its download ends."""
        return self.state / "reserved-bytes"

    @property
    def label(self) -> Path:
        """The namespace's name and the path, for people."""
        return self.state / "label.json"

    @property
    def partial(self) -> Path:
        return self.state / "partial"


def entries(cache: Path) -> Iterator[CacheEntry]:
    """Those of every namespace, complete or not, each once."""
    by_uid = [folder for folder in cache.glob(f"{BY_UID}/*") if not folder.is_symlink()]
    for folder in (*cache.glob("*"), *by_uid):
        for kind in (MODELS, ADAPTERS, COMPILED):
            for state in folder.glob(f"{STATE}/{kind}/*"):
                yield CacheEntry(cache, str(folder.relative_to(cache)), kind, state.name)


def lock(path: Path, mode: int) -> BinaryIO:
    """Closing the file frees the lock. With LOCK_NB in the mode, this raises BlockingIOError instead of waiting."""
    for _ in range(LOCK_TRIES):
        with contextlib.ExitStack() as unless_locked, contextlib.suppress(FileNotFoundError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = unless_locked.enter_context(path.open("a+b"))  # NFS locks only what is open for both.
            fcntl.flock(file, mode)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Otherwise it was evicted meanwhile.
                unless_locked.pop_all()
                return file
    raise FileNotFoundError(errno.ENOENT, "the cache's folder has been removed", str(path))


def write_atomically(path: Path, data: bytes) -> None:
    """Only for the holder of the entry's download lock."""
    unfinished = path.with_suffix(".new")
    unfinished.write_bytes(data)
    unfinished.replace(path)


def write_durably(path: Path, data: bytes) -> None:
    """The same for what must outlast a loss of power, after which a file that was only renamed can be empty."""
    unfinished = path.with_suffix(".new")
    with unfinished.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def share_like(cache: Path) -> None:
    """What this process creates can be read by all, and written by those who can write to the cache's own folder."""
    os.umask(0o022 & ~cache.stat().st_mode)


def write_label(entry: CacheEntry, namespace: str, path: str) -> None:
    with contextlib.suppress(OSError):  # A full disk is the download's to report.
        if not entry.label.exists():
            entry.label.write_text(json.dumps([namespace, path]))


def create_open_folder(folder: Path) -> None:
    """For a compile cache, which an engine writes to as any user."""
    folder.mkdir(parents=True, exist_ok=True)
    if folder.stat().st_uid == os.geteuid():
        folder.chmod(0o777)
        # Without capabilities not even root could evict what an engine writes as another user. NFS has no such ACLs.
        with contextlib.suppress(OSError):
            os.setxattr(folder, "system.posix_acl_default", _OPEN_TO_ALL)
