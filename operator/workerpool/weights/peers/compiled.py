"""Before a revision's first engine starts on a node, this copies what an engine on another node has compiled."""

import contextlib
import fcntl
import logging
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workerpool.api.downloads import Peer
from workerpool.weights import cache, disk, eviction
from workerpool.weights.attempt import POLL_SECONDS, CacheSettings
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DownloadError, amount
from workerpool.weights.peers import archive, calls, lists, machine

COPY_SECONDS = 60  # for all peers together, after which the engine compiles for itself
log = logging.getLogger(__name__)


class CompileCopy:
    def __init__(self, settings: CacheSettings, entry: CacheEntry, revision: str) -> None:
        self._settings, self._entry = settings, entry
        self.peers_file = entry.state / f"peers-{revision}.json"
        self._started = entry.state / f"started-{revision}"

    def is_needed(self) -> bool:
        return not self._started.exists()

    def run(self) -> None:
        """It never fails, since an engine can do without."""
        try:
            with self._turn():
                if self.is_needed():
                    self._copy_from_any(self._await_peers())
                    self._started.touch()
        except OSError as error:
            log.warning("Could not copy a compile cache: %s", error)

    def _turn(self) -> contextlib.AbstractContextManager[object]:
        """Another pod on the node may be copying."""
        deadline = time.monotonic() + self._settings.peer_seconds + COPY_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return cache.lock(self._entry.download_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(POLL_SECONDS)
        raise TimeoutError("another pod has the lock")

    def _await_peers(self) -> list[Peer]:
        while (peers := lists.read(self.peers_file)) is None and time.time() < self._settings.peers_due:
            time.sleep(POLL_SECONDS)
        return peers or []

    def _copy_from_any(self, peers: list[Peer]) -> None:
        deadline = time.monotonic() + COPY_SECONDS
        # All at once, so that peers which are frozen or cut off cost one wait between them.
        asking = ThreadPoolExecutor(len(peers) or 1)
        checks = [asking.submit(self._check_machine, peer) for peer in peers]
        asking.shutdown(wait=False)
        for peer, check in zip(peers, checks, strict=True):
            try:
                check.result()
                if self._copy(peer, deadline):
                    return
            except (*calls.FAILURES, DownloadError) as error:
                log.warning("Took no compile cache from %s: %s", peer.url, error)
            finally:
                shutil.rmtree(self._entry.partial, ignore_errors=True)
                self._entry.reservation.unlink(missing_ok=True)
            if time.monotonic() >= deadline:
                return

    def _check_machine(self, peer: Peer) -> None:
        kind = calls.read_signed(peer, calls.MACHINE, self._settings.peer_seconds, self._entry.name)
        if kind.decode() != machine.kind():
            raise ValueError("it has another kind of GPU, driver or processor")

    def _copy(self, peer: Peer, deadline: float) -> bool:
        entry = self._entry
        shutil.rmtree(entry.partial, ignore_errors=True)
        cache.create_open_folder(entry.partial)
        with calls.call(peer, calls.COMPILED, deadline - time.monotonic(), entry=entry.name) as response:
            size = archive.receive(response, peer.key, entry.partial, self._make_room)
        if not size:
            return False

        _sync(entry.partial)
        _add_folders(entry.partial, str(entry.folder), None)
        log.info("Copied a compile cache of %s from %s", amount(size), peer.url)
        return True

    def _make_room(self, size: int) -> None:
        eviction.reserve(self._entry, size, size, self._settings.max_bytes, disk.to_leave_free(self._entry.cache))


def _sync(folder: Path) -> None:
    """After a loss of power, a file that was only renamed can be empty."""
    for path in folder.rglob("*"):
        if path.is_dir():
            path.chmod(0o777)
        cache.sync_folder(path)


def _add_folders(copied: Path, name: str, parent: int | None) -> None:
    """Moves in each whole folder that the node lacks. One compilation's files are never mixed with another's."""
    target = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if parent is not None and (_holds_files(copied) or _holds_files(target)):
            return
        for folder in [path for path in copied.iterdir() if path.is_dir()]:
            try:
                os.rename(folder, folder.name, dst_dir_fd=target)
            except OSError:  # It is there, and not empty.
                with contextlib.suppress(OSError):
                    _add_folders(folder, folder.name, target)
    finally:
        os.close(target)


def _holds_files(folder: Path | int) -> bool:
    """Such a folder is one compilation's, with all that is below it."""
    with os.scandir(folder) as entries:
        return any(entry.is_file(follow_symlinks=False) for entry in entries)
