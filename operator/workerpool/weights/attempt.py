"""One run of the process that downloads: what it is told, what it reports, and its end if it stalls."""

import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import BinaryIO

import msgspec

from workerpool.api.downloads import Namespace, Source
from workerpool.weights import secret
from workerpool.weights.failure import CHECK_NETWORK, DOWNLOAD_FAILED, SECRET, UNAUTHORIZED, DownloadError

POLL_SECONDS = 0.1
IMPORT_SECONDS = 60


class CacheSettings(msgspec.Struct, frozen=True):
    cache: str
    namespace_name: str
    namespace: Namespace | None  # None on a claim, which only one namespace can mount
    max_bytes: int | None
    stall_seconds: float
    peer_seconds: float  # how long a peer that is silent or slow is waited for
    peers_due: float  # the time of day until which the operator's first list of peers is waited for

    @property
    def folder(self) -> str:
        """The namespace's, within the cache."""
        return self.namespace.folder if self.namespace else self.namespace_name


class Task(msgspec.Struct, frozen=True):
    settings: CacheSettings
    kind: str
    source: Source  # Without a revision, that is only looked up.


class Report(msgspec.Struct, frozen=True):
    """One line of the process's output. It writes one only when it has got further, so silence is a stall."""

    revision: str = ""
    done_bytes: int = 0
    total_bytes: int = 0
    checked_bytes: int = 0
    reason: str = ""
    message: str = ""
    from_source: bool = False
    from_peers: int = 0


class Released(Exception):
    """The pod no longer wants the source."""


def run(task: Task, locks: Sequence[BinaryIO], released: threading.Event, tell: Callable[[Report], None]) -> Report:
    """Returns the last report, or raises DownloadError. The process shares the locks, so they last while it writes."""
    if (variables := secret.variables()) is None:
        raise DownloadError(
            UNAUTHORIZED, f"{SECRET} does not exist or sets no variable; create it in the pool's namespace"
        )
    command = [sys.executable, "-m", "workerpool.weights.fetch", msgspec.json.encode(task).decode()]
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[lock.fileno() for lock in locks],
        env=os.environ | variables,
    ) as process:
        try:
            last = _follow(process, task.settings.stall_seconds, released, tell)
            code = process.wait()
        finally:
            process.kill()
    if code:
        cause = f"the download's process ended with {code}"
        raise DownloadError(DOWNLOAD_FAILED, f"{cause}; see the log of the weights container, and its memory limit")
    return last


def _follow(
    process: subprocess.Popen[bytes], stall_seconds: float, released: threading.Event, tell: Callable[[Report], None]
) -> Report:
    assert process.stdout
    last = Report()
    # The first line says that the clients are imported, which is slow on a busy node but is no stall.
    deadline = time.monotonic() + stall_seconds + IMPORT_SECONDS
    while not released.is_set():
        if select.select([process.stdout], [], [], POLL_SECONDS)[0]:
            if not (line := process.stdout.readline()):
                return last
            last = msgspec.json.decode(line, type=Report)
            if last.reason:
                raise DownloadError(last.reason, last.message)
            if last.total_bytes:
                tell(last)
            deadline = time.monotonic() + stall_seconds
        elif time.monotonic() > deadline:
            raise DownloadError(
                DOWNLOAD_FAILED, f"the download stalled: nothing came for {stall_seconds:g} s; {CHECK_NETWORK}"
            )
    raise Released
