"""Tells the parent process how far the download is."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workerpool.weights.attempt import Report

REPORT_SECONDS = 0.2
ORIGIN_SECONDS = 5
READ_BYTES = 2**20


class ProgressReporter:
    def __init__(self) -> None:
        self.revision, self.total_bytes = "", 0
        self._done: dict[str, int] = {}
        self._checked_bytes = 0
        self._received_bytes = 0
        self._origins: dict[str, float] = {}  # when each last brought bytes
        self._received_at = 0.0
        self._last = b""
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def begin(self, done: dict[str, int], total_bytes: int) -> None:
        with self._lock:
            self._done, self.total_bytes = done, total_bytes
        self.report()

    @property
    def work(self) -> int:
        return self._received_bytes + self._checked_bytes

    def reach(self, name: str, size: int, peer: str) -> None:
        """`peer` is empty for the source."""
        with self._lock:
            self._received_bytes += max(size - self._done.get(name, 0), 0)
            self._done[name] = size
            self._origins[peer] = self._received_at = time.monotonic()

    def forget(self, name: str) -> None:
        with self._lock:
            self._done[name] = 0

    def read(self, path: Path, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        """Reading a large file to check it is progress too."""
        left = path.stat().st_size if length is None else length
        with path.open("rb") as file:
            file.seek(offset)
            while chunk := file.read(min(READ_BYTES, left)):
                left -= len(chunk)
                self._checked_bytes += len(chunk)
                yield chunk

    def report(self, reason: str = "", message: str = "") -> None:
        with self._lock:
            done = sum(self._done.values())
            origins = {origin for origin, at in self._origins.items() if self._received_at - at < ORIGIN_SECONDS}
            report = Report(
                self.revision,
                done,
                self.total_bytes,
                self._checked_bytes,
                reason,
                message,
                "" in origins,
                len(origins - {""}),
            )
            if (line := msgspec.json.encode(report) + b"\n") != self._last:
                self._last = line
                os.write(1, line)

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(REPORT_SECONDS)
            if self._last:
                self.report()
